"""The loss of a latent rollout."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from latentcast.contract.space import ANCHOR, Channel
from latentcast.errors import InputError
from latentcast.grids import Grid
from latentcast.nn.roles import Scaler
from latentcast.runtime.chain import Chain
from latentcast.variables import canonical_name
from latentcast_trainer.batches import Batch
from latentcast_trainer.config import Loss

_ANCHOR_WEIGHT = 0.1


class FieldLoss(nn.Module):
    """The error in standard deviations, weighted by area, level and variable.

    Missing truth is masked, and each field's area weights are renormalised over what is left.
    Each start counts alone, so the loss does not depend on how a batch is split.
    """

    area: Tensor
    weights: Tensor

    def __init__(self, channels: Sequence[Channel], grid: Grid, config: Loss) -> None:
        super().__init__()
        self.kind, self.scaler = config.kind, Scaler(channels)
        by_variable = {canonical_name(name): weight for name, weight in config.weights.items()}
        weights = []
        for channel in channels:
            # A variable's levels share its weight in proportion to pressure, as mass does.
            levels = [c.level for c in channels if c.variable == channel.variable and c.level]
            share = channel.level / sum(levels) if channel.level else 1
            weights.append(by_variable.get(channel.variable, 1) * share)
        self.register_buffer("weights", torch.tensor(weights) / (sum(weights) or 1))
        self.register_buffer(
            "area", torch.tensor(grid.cell_weights(), dtype=torch.float32).squeeze(1)
        )

    def _over_area(self, values: Tensor) -> Tensor:
        """The weights are by row, unless they also vary along a row."""
        return (values.sum(-1) if self.area.ndim == 1 else values.flatten(-2)) @ self.area.flatten()

    def forward(self, forecast: Tensor, truth: Tensor) -> Tensor:
        valid = ~truth.isnan()
        error = torch.where(valid, forecast - truth, 0) / self.scaler.std
        cost = error.abs() if self.kind == "mae" else error.square()
        area = self._over_area(valid.float())
        per_field = self._over_area(cost) / area.clamp(min=1e-9)
        if self.kind == "rmse":
            # The root keeps the large errors of long leads from drowning out the short ones.
            per_field = (per_field + 1e-8).sqrt()
        return (per_field @ self.weights).mean()


class Objective(nn.Module):
    """Every network of a run in one module, so that DDP and checkpoints see them as one."""

    def __init__(self, chain: Chain, config: Loss) -> None:
        super().__init__()
        written = {channel.variable for channel in chain.outputs}
        if unknown := [name for name in config.weights if canonical_name(name) not in written]:
            listed = ", ".join(sorted(written))
            raise InputError(f"loss.weights names {unknown[0]}, but the outputs are: {listed}.")
        self.chain, space = chain, chain.space
        self.networks = nn.ModuleList(
            [
                *chain.encoders.values(),
                *chain.processors.values(),
                *chain.decoders,
                *chain.boundaries,
            ]
        )
        self.forecast_loss = FieldLoss(chain.outputs, chain.decoders[0].blueprint.grid, config)
        self.anchor_loss = FieldLoss(space.anchor, space.grid, config) if space.anchor else None

    def forward(self, batch: Batch) -> Tensor:
        def here(tensor: Tensor) -> Tensor:
            return tensor.to(self.forecast_loss.area.device, non_blocking=True)

        latent = self.chain.encode({s: here(x) for s, x in batch.inputs.items()}, batch.clock)
        boundary = batch.boundary and (batch.boundary[0], here(batch.boundary[1]))
        rollout = self.chain.rollout(latent, batch.clock, batch.leads, boundary)
        losses = [
            self.forecast_loss(torch.cat(decoded, 1), here(target))
            for decoded, target in zip(rollout, batch.targets, strict=True)
        ]
        loss = torch.stack(losses).mean()
        if self.anchor_loss is not None and batch.anchor is not None:
            loss = loss + _ANCHOR_WEIGHT * self.anchor_loss(latent[ANCHOR], here(batch.anchor))
        if torch.is_grad_enabled() and not loss.requires_grad:
            # A gap cost this batch its boundary, the only trained part. DDP still needs a pass.
            loss = loss + 0 * next(w for w in self.parameters() if w.requires_grad).sum()
        return loss
