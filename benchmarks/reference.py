"""The `reference` preset with random weights. Speed and memory do not depend on training."""

from datetime import datetime, timedelta
from typing import Any

import numpy as np
import torch

from latentcast.contract.manifest import Blueprint, Training
from latentcast.contract.pipeline import Pipeline, Record, Source
from latentcast.contract.space import Channel
from latentcast.contract.start import Start
from latentcast.fields import Field
from latentcast.grids import LatLonGrid
from latentcast.models import build, family
from latentcast.runtime.loading import dump_weights
from latentcast.store import Store
from latentcast.variables import variable
from latentcast_trainer.presets import preset, preset_fields

FULL_GRID = LatLonGrid.globe(721, 1440)


def _channel(field: Field) -> Channel:
    """With a typical value as its mean, so that made-up inputs pass the range checks."""
    about = variable(field.variable)
    mean = sum(about.limits) / 2
    if field.level:
        mean = {"z": 287 * 250 * np.log(1013 / field.level), "t": 250, "q": 1e-5}.get(about.name, 0)
    return Channel(
        variable=field.variable,
        level=field.level,
        units=about.units,
        window=timedelta(hours=6) if about.reduction else None,
        reduction=about.reduction,
        mean=mean,
        std=abs(mean) / 200 or 1,
        non_negative=about.non_negative,
    )


def reference_blueprints(grid: LatLonGrid = FULL_GRID) -> dict[str, Blueprint]:
    model = preset("model", "reference")
    name = model.pop("architecture")
    settings = family(name).complete(model)
    inputs, outputs = (tuple(map(_channel, preset_fields(p))) for p in ("era5", "reference"))
    space = family(name).space("reference-random", settings, grid, outputs)
    common: dict[str, Any] = {
        "architecture": name,
        "settings": settings,
        "space": space,
        "grid": grid,
    }
    static = ("lsm", "slt", "z")
    return {
        "encoder": Blueprint(role="encoder", fields=inputs, static=static, **common),
        "processor-6h": Blueprint(role="processor", step=timedelta(hours=6), **common),
        "processor-1h": Blueprint(role="processor", step=timedelta(hours=1), **common),
        "decoder": Blueprint(role="decoder", fields=outputs, static=static, **common),
    }


def publish_reference(store: Store, grid: LatLonGrid = FULL_GRID) -> Pipeline:
    torch.manual_seed(0)
    parts = {}
    for label, blueprint in reference_blueprints(grid).items():
        network = build(blueprint)
        for plane in network.static_fields().values():
            plane.normal_()
        for weight in network.parameters():
            # A layer that starts at zero would hide any difference from the baseline.
            if not weight.any():
                weight.data.normal_(std=0.005)
        weights = dump_weights(network)
        parts[label] = store.publish(
            f"reference-{label}", blueprint, Training(run="r"), weights
        ).part
    record = Record(
        name="reference",
        sources={"era5": Source(encoders=(parts["encoder"],))},
        processors=(parts["processor-6h"], parts["processor-1h"]),
        decoders=(parts["decoder"],),
    )
    return store.publish_pipeline("reference", record)


def random_start(pipeline: Pipeline) -> Start:
    (encoder,) = pipeline.encoders("era5")
    shape = (1, len(encoder.fields), *encoder.grid.shape)
    values = np.random.default_rng(0).standard_normal(shape, np.float32)
    for plane, channel in zip(values[0], encoder.fields, strict=True):
        plane *= channel.std
        plane += channel.mean
    return Start(datetime(2024, 1, 1), {encoder.digest: values})
