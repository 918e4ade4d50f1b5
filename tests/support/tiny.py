"""Tiny pipelines with random weights, and analyses that they can read."""

import uuid
from datetime import datetime, timedelta

import numpy as np
import torch
import xarray as xr

from latentcast.contract.manifest import Blueprint, Training
from latentcast.contract.pipeline import Record, Source
from latentcast.contract.space import Channel
from latentcast.grids import LatLonGrid
from latentcast.models import build, family
from latentcast.runtime.loading import dump_weights

GRID = LatLonGrid.globe(13, 24)
START = datetime(2024, 1, 1)
MSL = Channel(variable="msl", units="Pa", mean=101_000, std=1000)
T850 = Channel(variable="t", level=850, units="K", mean=275, std=10)
SETTINGS = {
    "width": 16,
    "heads": 2,
    "window": (3, 3, 3),
    "encoder_layers": 1,
    "processor_layers": 1,
    "decoder_layers": 1,
    "conv_widths": (8, 8),
    "conv_blocks": 1,
    "slabs": (1000,),
    "anchor": True,
}


def blueprints(grid=GRID, fields=(MSL, T850), outputs=None, hours=(6, 1), **settings):
    """An encoder, a processor for each of `hours` and a decoder, in a new space."""
    mesh = family("weathermesh")
    settings = mesh.complete(SETTINGS | settings)
    space = mesh.space(f"tiny-{uuid.uuid4().hex[:8]}", settings, grid, fields)
    common = {"architecture": "weathermesh", "settings": settings, "space": space, "grid": grid}
    return {
        "encoder": Blueprint(role="encoder", fields=fields, **common),
        **{
            f"processor-{h}h": Blueprint(role="processor", step=timedelta(hours=h), **common)
            for h in hours
        },
        "decoder": Blueprint(role="decoder", fields=outputs or fields, **common),
    }


def random_network(blueprint, seed=0):
    """No weight is left at zero, where it would hide a difference."""
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        network = build(blueprint)
        for weight in network.parameters():
            weight.data += 0.3 * torch.randn_like(weight) / max(weight[0].numel(), 100) ** 0.5
    return network


def publish_part(store, name, blueprint, run, frozen=(), seed=0):
    training = Training(run=run, frozen=tuple(part.digest for part in frozen))
    return store.publish(name, blueprint, training, dump_weights(random_network(blueprint, seed)))


def publish_pipeline(store, name="tiny", seed=0, **options):
    """Publish parts as if one run had trained them, and return the resolved pipeline."""
    run = uuid.uuid4().hex
    parts = {
        key: publish_part(store, f"{name}-{key}", blueprint, run, seed=seed + index).part
        for index, (key, blueprint) in enumerate(blueprints(**options).items())
    }
    record = Record(
        name=name,
        sources={"analysis": Source(encoders=(parts.pop("encoder"),))},
        decoders=(parts.pop("decoder"),),
        processors=tuple(parts.values()),
    )
    return store.publish_pipeline(name, record)


def analysis(grid=GRID, times=1, hours=6, start=START):
    """`msl` and 850 hPa `t` in waves that travel east, so that there is something to learn."""
    elapsed = np.arange(times) * hours
    time = elapsed[:, None, None] / 24
    lat, lon = np.deg2rad(grid.latitudes)[:, None], np.deg2rad(grid.longitudes)
    wave = np.cos(lat) * (
        np.sin(2 * lon - 1.9 * time) + 0.6 * np.sin(3 * lon + 2 * lat - 3.1 * time)
    )
    axes = ("latitude", "longitude")
    warmth = (260 + 25 * np.cos(lat) + 5 * np.roll(wave, 2, -1))[:, None]
    return xr.Dataset(
        {
            "msl": (("valid_time", *axes), np.float32(101_000 + 1200 * wave), {"units": "Pa"}),
            "t": (("valid_time", "pressure_level", *axes), np.float32(warmth), {"units": "K"}),
        },
        {
            "valid_time": np.datetime64(start, "ns") + elapsed * np.timedelta64(1, "h"),
            "pressure_level": ("pressure_level", [850.0], {"units": "hPa"}),
            "latitude": ("latitude", grid.latitudes, {"units": "degrees_north"}),
            "longitude": ("longitude", grid.longitudes, {"units": "degrees_east"}),
        },
    )
