"""Choosing a model for a grid, an amount of data and a time budget."""

import logging
import math
from collections.abc import Sequence
from typing import Any

import torch

from latentcast.contract.manifest import Blueprint
from latentcast.contract.space import Channel
from latentcast.grids import Grid
from latentcast.models import build, family
from latentcast.runtime.loading import pick_device
from latentcast_trainer.config import Config

log = logging.getLogger(__name__)

# Nominal, not measured, so that the same command picks the same size when it resumes.
_FLOPS = {"cuda": 1e14, "cpu": 5e10}
_LEAST_STEPS = 2000
_VALUES_PER_PARAMETER = 8


def pick_size(
    config: Config, grid: Grid, fields: tuple[Channel, ...], times: int
) -> dict[str, Any]:
    """The family's largest size that the data can support and the budget can train."""
    chosen = {key: value for key, value in config.model.items() if key != "size"}
    architecture = chosen.pop("architecture")
    device = pick_device(config.device).type
    rate = _FLOPS[device] * (torch.get_num_threads() if device == "cpu" else 1)
    seconds = 60 * config.minutes if config.minutes else math.inf
    values = times * len(fields) * math.prod(grid.shape)
    smallest, *larger = (size | chosen for size in family(architecture).sizes(grid, fields))
    for settings in larger:
        parameters, work = _cost(config, architecture, settings, grid, fields)
        if parameters * _VALUES_PER_PARAMETER > values or _LEAST_STEPS * work / rate > seconds:
            break
        smallest = settings
    log.info("For %s and %d times, the size is %s.", grid, times, smallest)
    return {"architecture": architecture, **smallest}


def _cost(
    config: Config,
    architecture: str,
    settings: dict[str, Any],
    grid: Grid,
    fields: Sequence[Channel],
) -> tuple[int, float]:
    """Parameters, and the FLOPs of an average step: six for each parameter at each token."""
    space = family(architecture).space("trial", settings, grid, fields)
    tokens = math.prod(space.tensors["state"].shape[:-1])
    horizon = config.horizon
    steps = 1 + (horizon.end / config.step - 1) / (1 + horizon.power)
    passes = {"encoder": 1, "processor": steps, "decoder": horizon.leads}
    common = {"architecture": architecture, "settings": settings, "space": space, "grid": grid}
    with torch.device("meta"):
        networks = (build(Blueprint(role=role, fields=fields, **common)) for role in passes)  # type: ignore[arg-type]
        sizes = [sum(weight.numel() for weight in network.parameters()) for network in networks]
    work = sum(
        6 * tokens * size * count for size, count in zip(sizes, passes.values(), strict=True)
    )
    return sum(sizes), work * config.batch * config.accumulate
