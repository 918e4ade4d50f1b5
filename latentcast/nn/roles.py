"""The three roles as networks. A family fills in the middle of each; the numerics are here.

Physical values, normalisation and blending are fp32, since bf16 steps by 512 Pa at sea-level
pressure. Every role rounds the latent to its space's dtype, so a hop over the network changes
nothing.
"""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from latentcast.contract.manifest import Blueprint
from latentcast.contract.space import Channel, Space
from latentcast.nn.forcings import Clock

Tensors = Mapping[str, Tensor]


def round_to(space: Space, tensors: Tensors) -> dict[str, Tensor]:
    return {
        name: tensor.to(getattr(torch, space.tensors[name].dtype)).contiguous()
        for name, tensor in tensors.items()
    }


def blend(space: Space, latents: Sequence[Tensors], weights: Sequence[float]) -> Tensors:
    """The mean of latents at one valid time, by `weights` that sum to one."""
    if len(latents) == 1:
        return latents[0]
    mean = {
        name: torch.stack([w * x[name].float() for w, x in zip(weights, latents, strict=True)])
        for name in space.tensors
    }
    return round_to(space, {name: terms.sum(0) for name, terms in mean.items()})


class Scaler(nn.Module):
    """Between SI units and z-scores, for `(B, F, rows, columns)`."""

    mean: Tensor
    std: Tensor

    def __init__(self, channels: Sequence[Channel]) -> None:
        super().__init__()
        for name in ("mean", "std"):
            values = torch.tensor([getattr(channel, name) for channel in channels])
            self.register_buffer(name, values.view(-1, 1, 1), persistent=False)

    def normalise(self, values: Tensor) -> Tensor:
        return (values - self.mean) / self.std

    def restore(self, scores: Tensor, chosen: list[int] | slice = slice(None)) -> Tensor:
        return torch.addcmul(self.mean[chosen], scores, self.std[chosen])


class Network(nn.Module):
    """A component in memory. Weights stay fp32, and `bf16` says how the matrices multiply."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.blueprint = blueprint
        self.bf16 = False

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def _precision(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, self.bf16)

    def static_fields(self) -> dict[str, Tensor]:
        """Views of the normalised `(rows, columns)` fields that `blueprint.static` names."""
        return {}

    def blocks(self) -> list[nn.Module]:
        """The modules whose activations training may drop and compute again."""
        return [self]

    def field_weights(self) -> dict[str, tuple[int, list[str]]]:
        """Weights that are laid out by input or output field: their axis and its labels.

        They let a network start from one that has other fields, or the same in another order.
        """
        return {}


class Encoder(Network):
    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.scaler = Scaler(blueprint.fields)

    def forward(self, values: Tensor, clock: Clock) -> Tensors:
        """From `(B, F, rows, columns)` in SI units to every tensor of the space."""
        scores = self.scaler.normalise(values)
        with self._precision():
            return round_to(self.blueprint.space, self.encode(scores, clock))

    def encode(self, scores: Tensor, clock: Clock) -> Tensors:
        raise NotImplementedError


class Processor(Network):
    def forward(self, latent: Tensors, clock: Clock) -> Tensors:
        """One step on from `clock`. Tensors that are not stepped pass through."""
        with self._precision():
            return {**latent, **round_to(self.blueprint.space, self.advance(latent, clock))}

    def advance(self, latent: Tensors, clock: Clock) -> Tensors:
        raise NotImplementedError

    def scale_step(self, ratio: float) -> None:
        """Make weights that were trained for one step a first guess for `ratio` times it."""


class Decoder(Network):
    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.scaler = Scaler(blueprint.fields)

    def forward(self, latent: Tensors, clock: Clock, chosen: Sequence[int] | None = None) -> Tensor:
        """The `chosen` fields, or all, as `(B, F, rows, columns)` in SI units."""
        channels = self.blueprint.fields
        chosen = list(range(len(channels)) if chosen is None else chosen)
        with self._precision():
            scores = self.decode(latent, clock, chosen)
        values = self.scaler.restore(scores, chosen)
        for position, index in enumerate(chosen):
            if channels[index].non_negative:
                # The gradient passes the floor, or a dry point could never learn to rain.
                values[:, position] -= values[:, position].detach().clamp(max=0)
        return values

    def decode(self, latent: Tensors, clock: Clock, chosen: list[int]) -> Tensor:
        """The chosen fields as z-scores, from a last projection in fp32."""
        raise NotImplementedError
