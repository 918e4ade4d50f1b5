"""Device memory that is flat in the horizon: recompute blocks, park their inputs on the host."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from latentcast.nn.roles import Network

_PREFETCH = 2


def recompute_blocks(networks: Iterable[Network]) -> None:
    """From now on each block keeps only its inputs for the backward pass."""
    for network in networks:
        for block in network.blocks():
            block.forward = partial(checkpoint, block.forward, use_reentrant=False)


@dataclass
class _Parked:
    host: Tensor
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    device: torch.device
    earlier: "_Parked | None"
    back: Tensor | None = None
    arrived: torch.cuda.Event | None = None
    used: bool = False


class Offload(torch.autograd.graph.saved_tensors_hooks):
    """Inside, what autograd saves goes to host memory. Use a new one for each forward pass.

    Under CUDA the copies run on a side stream. The backward pass wants tensors in reverse, so
    asking for one starts the return of those that were parked just before it.
    """

    def __init__(self, stream: torch.cuda.Stream | None, least_bytes: int = 1 << 20) -> None:
        super().__init__(self._park, self._fetch)
        self._stream, self._least_bytes = stream, least_bytes
        self._latest: _Parked | None = None
        self._leaving: deque[torch.cuda.Event] = deque()

    def _park(self, tensor: Tensor) -> Tensor | _Parked:
        is_weight = isinstance(tensor._base if tensor._is_view() else tensor, torch.nn.Parameter)
        if is_weight or tensor.nbytes <= self._least_bytes:
            return tensor.detach()
        # A view comes back with the strides that it had, or recomputing could take another path.
        span = 1 + sum(
            (n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True)
        )
        host = torch.empty(span, dtype=tensor.dtype, pin_memory=tensor.is_cuda)
        if self._stream:
            self._stream.wait_stream(torch.cuda.current_stream())
            tensor.record_stream(self._stream)
        with torch.cuda.stream(self._stream):
            host.copy_(tensor.detach().as_strided((span,), (1,)), non_blocking=True)
        if self._stream:
            # A tensor holds device memory until its copy ends, so compute may not run far ahead.
            self._leaving.append(self._stream.record_event())
            if len(self._leaving) > _PREFETCH:
                self._leaving.popleft().synchronize()
        self._latest = _Parked(host, tensor.shape, tensor.stride(), tensor.device, self._latest)
        return self._latest

    def _fetch(self, parked: Tensor | _Parked) -> Tensor:
        if isinstance(parked, Tensor):
            return parked
        self._start_return(parked)
        upcoming = parked.earlier
        for _ in range(_PREFETCH):
            if upcoming is not None and not upcoming.used:
                self._start_return(upcoming)
            upcoming = upcoming and upcoming.earlier
        tensor, parked.back, parked.used, self._latest = parked.back, None, True, None
        assert tensor is not None
        if parked.arrived:
            torch.cuda.current_stream().wait_event(parked.arrived)
            tensor.record_stream(torch.cuda.current_stream())
        return tensor.as_strided(parked.shape, parked.strides)

    def _start_return(self, parked: _Parked) -> None:
        if parked.back is None:
            with torch.cuda.stream(self._stream):
                parked.back = parked.host.to(parked.device, non_blocking=True)
            parked.arrived = self._stream.record_event() if self._stream else None
