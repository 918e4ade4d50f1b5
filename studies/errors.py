"""Errors of in-memory forecasts, and how sure a difference between two of them is."""

from collections.abc import Iterator

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from latentcast.scores.bootstrap import block_bootstrap


def fields_of(data: xr.Dataset) -> Iterator[tuple[str, xr.DataArray]]:
    for name, values in data.data_vars.items():
        if "level" in values.dims:
            for level in values.level.values:
                yield f"{name}@{level:g}", values.sel(level=level, drop=True)
        elif "latitude" in values.dims:
            yield str(name), values


def mean_squares(forecast: xr.Dataset, truth: xr.Dataset) -> xr.DataArray:
    """Area-weighted, `(init_time, lead_time, field)`. `truth` is a series on the same grid."""
    actual = dict(fields_of(truth))
    valid = (forecast.init_time + forecast.lead_time).reset_coords(drop=True)
    half = abs(float(forecast.latitude[1] - forecast.latitude[0])) / 2
    north, south = (np.deg2rad((forecast.latitude + edge).clip(-90, 90)) for edge in (half, -half))
    errors = {
        name: ((values - actual[name].sel(valid_time=valid)).astype(float) ** 2)
        .weighted(np.sin(north) - np.sin(south))
        .mean(["latitude", "longitude"])
        .reset_coords(drop=True)
        for name, values in fields_of(forecast.reset_coords(drop=True))
    }
    return xr.Dataset(errors).to_dataarray("field").transpose("init_time", "lead_time", "field")


def rmse(squares: xr.DataArray) -> float:
    return float(np.sqrt(squares.mean()))


def gain(ours: xr.DataArray, theirs: xr.DataArray, block: int = 3) -> str:
    """How much lower our RMSE is, as a mean over fields, with its 95% block-bootstrap interval."""

    def statistic(pair: NDArray[np.float64]) -> NDArray[np.float64]:
        new, old = np.sqrt(pair.mean(0))
        return 1 - (new / old).mean()

    def by_start(squares: xr.DataArray) -> NDArray[np.float64]:
        if "lead_time" in squares.dims:
            squares = squares.mean("lead_time")
        return squares.values.reshape(len(squares), -1)

    pair = np.stack([by_start(ours), by_start(theirs)], 1)
    low, high = block_bootstrap(statistic, pair, block)
    return f"{statistic(pair):.1%} ({low:.1%} to {high:.1%})"


def persistence(forecast: xr.Dataset, truth: xr.Dataset) -> xr.Dataset:
    names = [name for name, values in forecast.data_vars.items() if "latitude" in values.dims]
    start = truth[names].sel(valid_time=forecast.init_time).drop_vars("valid_time")
    if "level" in forecast.dims:
        start = start.sel(level=forecast.level)
    return start.expand_dims(lead_time=forecast.lead_time.values)
