"""Three-dimensional neighbourhood attention, and the choice of its back end."""

import math
import os
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

import torch
from torch import Tensor

from latentcast.errors import InputError
from latentcast.nn.attention.tiles import Triple, clip_window
from latentcast.nn.rotary import rotate

BACKEND_VARIABLE = "LATENTCAST_ATTENTION"

# Each back end's module, and the package that it needs.
_BACKENDS = {
    "numba": ("cpu", "numba"),
    "sdpa": ("sdpa", "torch"),
    "natten": ("natten", "natten"),
    "triton": ("gpu", "triton"),
}

# With fewer products of a query's and a key's channel than this in a call, a short forecast is
# over before Numba would have repaid its import.
_SMALL_JOB = 40_000_000


def neighborhood_attention(
    q: Tensor, k: Tensor, v: Tensor, window: Triple, wrap_longitude: bool = True
) -> Tensor:
    """Attend over a window round each token. All tensors are `(B, D, H, W, heads, head_dim)`.

    Scores are scaled by `head_dim ** -0.5`. The window shifts inward at the edges, except that
    it wraps in longitude if asked to. A window larger than an axis means the whole axis.
    """
    if q.ndim != 6 or not q.numel() or len({(x.shape, x.dtype, x.device) for x in (q, k, v)}) > 1:
        found = ", ".join(f"{tuple(x.shape)} {x.dtype} on {x.device}" for x in (q, k, v))
        raise InputError(
            "q, k and v must be non-empty (B, D, H, W, heads, head_dim) tensors of one shape, "
            f"dtype and device, but are {found}."
        )
    window = _fit_window(q, window)
    name = choose_backend(q, window, training=needs_gradient(q, k, v))
    return load_backend(name).attend(q, k, v, window, wrap_longitude)


def rotary_attention(
    qkv: Tensor, turns: Tensor, window: Triple, wrap_longitude: bool, overwrite: bool = False
) -> Tensor:
    """Attention over `(B, D, H, W, 3, heads, head_dim)`, with queries and keys turned first.

    With `overwrite`, which rules out gradients, the result may take the place of the queries.
    """
    q, k, v = qkv.unbind(-3)
    if turns.shape != (*q.shape[1:4], q.shape[-1] / 2):
        raise InputError(
            f"These layers were built for {tuple(turns.shape[:3])} tokens with heads of "
            f"{2 * turns.shape[-1]}, but got {tuple(q.shape[1:4])} with heads of {q.shape[-1]}."
        )
    window = _fit_window(q, window)
    name = choose_backend(q, window, training=needs_gradient(qkv))
    if name == "numba":
        return load_backend(name).attend_rotary(qkv, turns, window, wrap_longitude, overwrite)
    return load_backend(name).attend(rotate(q, turns), rotate(k, turns), v, window, wrap_longitude)


def needs_gradient(*tensors: Tensor) -> bool:
    return torch.is_grad_enabled() and any(x.requires_grad for x in tensors)


def choose_backend(q: Tensor, window: Triple, training: bool) -> str:
    """The back end for a job. It never depends on what has run or been compiled before."""
    if name := os.environ.get(BACKEND_VARIABLE):
        return name
    if q.is_cpu and q.dtype in (torch.float32, torch.bfloat16):
        large = q.numel() * math.prod(window) >= _SMALL_JOB
        if (training or large) and installed("numba"):
            return "numba"
    if q.is_cuda and installed("natten") and load_backend("natten").has_fused_kernel(q):
        return "natten"
    return "sdpa"


def load_backend(name: str) -> ModuleType:
    """A module with `attend(q, k, v, window, wrap_longitude)`."""
    if name not in _BACKENDS:
        raise InputError(
            f"{BACKEND_VARIABLE} is {name!r}. Set it to one of {', '.join(_BACKENDS)}, or unset it."
        )
    module, package = _BACKENDS[name]
    if not installed(package):
        raise InputError(
            f"{BACKEND_VARIABLE} is {name!r}, but {package} is not installed. "
            "Install it, or unset the variable."
        )
    return import_module(f"{__name__}.{module}")


@cache
def installed(package: str) -> bool:
    return find_spec(package) is not None


def _fit_window(q: Tensor, window: Triple) -> Triple:
    if len(window) != 3 or min(window) < 1:
        raise InputError(f"The window must be three positive sizes (D, H, W), not {window}.")
    return clip_window((q.shape[1], q.shape[2], q.shape[3]), window)
