"""What is measured on the training dates before a run: normalisation, means and static fields."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

import numpy as np

from latentcast.contract.space import Channel
from latentcast.errors import InputError
from latentcast.fields import Field, Quantity
from latentcast.grids import Grid
from latentcast.inputs import Archive
from latentcast.variables import variable
from latentcast_trainer.datasets import Array
from latentcast_trainer.splits import Period

_SAMPLES = 256


def moments(
    archive: Archive, quantities: Sequence[Quantity], grid: Grid, period: Period
) -> tuple[Array, Array]:
    """The mean and variance in time at each point, `(F, rows, columns)`; NaN where never valid."""
    times = period.within(archive.times(quantities))
    if not times:
        raise InputError(f"{archive.describe()} has nothing on the training dates ({period}).")
    # A random sample: an even stride could meet the same hour of every day.
    picks = np.sort(np.random.default_rng(0).permutation(len(times))[:_SAMPLES])
    count, total, squares = np.zeros((3, len(quantities), *grid.shape))
    for index in picks:
        values = archive.read(quantities, times[index], grid, allow_missing=True)
        valid = ~np.isnan(values)
        values = np.where(valid, values, np.float64(0))
        count, total, squares = count + valid, total + values, squares + values**2
    count[count == 0] = np.nan
    mean = total / count
    return mean.astype(np.float32), (squares / count - mean**2).clip(0).astype(np.float32)


class Survey:
    """One archive on one grid over the training dates. Each field is measured once."""

    def __init__(self, archive: Archive, grid: Grid, period: Period) -> None:
        self.archive, self.grid, self._period = archive, grid, period
        self._measured: dict[Field, tuple[Array, Array]] = {}

    def moments(self, quantities: Sequence[Quantity]) -> tuple[list[Array], list[Array]]:
        if new := [quantity for quantity in quantities if quantity.field not in self._measured]:
            pairs = zip(*moments(self.archive, new, self.grid, self._period), strict=True)
            self._measured |= zip((quantity.field for quantity in new), pairs, strict=True)
        measured = [self._measured[quantity.field] for quantity in quantities]
        return [mean for mean, _ in measured], [variance for _, variance in measured]

    def always_holed(self, fields: Sequence[Field]) -> list[Field]:
        """Those with NaN at each of a few times, as one that is masked over land has."""
        times = self._period.within(self.archive.times(fields))
        holed = list(fields) if times else []
        for time in times[:: max(len(times) // 4, 1)]:
            if holed:
                values = self.archive.read(holed, time, self.grid, allow_missing=True)
                holed = [f for f, plane in zip(holed, values, strict=True) if np.isnan(plane).any()]
        return holed


def channels_for(
    survey: Survey,
    fields: Sequence[Field],
    window: timedelta,
    known: Mapping[Field, Channel],
) -> tuple[Channel, ...]:
    """Channels in one fixed order. A field that is `known` keeps the statistics that it has."""
    archive, grid = survey.archive, survey.grid
    ordered = sorted(set(fields), key=lambda f: (f.level is not None, f.variable, f.level))
    quantities, floors = [], []
    for field in (field for field in ordered if field not in known):
        about = variable(field.variable, archive.units(field) if field in archive.fields else None)
        floors.append(about.non_negative)
        quantities.append(
            Quantity(
                variable=field.variable,
                level=field.level,
                units=about.units,
                window=window if about.reduction else None,
                reduction=about.reduction,
            )
        )
    channels = dict(known)
    if quantities:
        means, variances = survey.moments(quantities)
        for quantity, floor, mean, variance in zip(
            quantities, floors, means, variances, strict=True
        ):
            centre, spread = _centre_and_spread(mean, variance, grid)
            if not spread > 0:
                raise InputError(
                    f"{quantity.field} is missing or constant throughout the training dates. "
                    "Leave it out, with data.fields and data.outputs."
                )
            channels[quantity.field] = Channel(
                **dict(quantity), mean=centre, std=spread, non_negative=floor
            )
    return tuple(channels[field] for field in ordered)


def read_static(archive: Archive, grid: Grid) -> dict[str, Array]:
    """Every field of the file, normalised. One with holes is refused, never filled."""
    planes = {}
    for field in archive.fields:
        time = next(iter(archive.times([field])), datetime(2000, 1, 1))
        planes[str(field)] = normalised(archive.read([field], time, grid)[0], grid, str(field))
    return dict(sorted(planes.items()))


def normalised(plane: Array, grid: Grid, name: str) -> Array:
    if np.isnan(plane).any():
        raise InputError(f"The static field {name} has holes. Static fields are never filled in.")
    centre, spread = _centre_and_spread(plane, np.zeros_like(plane), grid)
    return (plane - centre) / (spread or 1)


def _centre_and_spread(mean: Array, variance: Array, grid: Grid) -> tuple[float, float]:
    valid = ~np.isnan(mean)
    if not valid.any():
        return np.nan, np.nan
    weights = np.broadcast_to(grid.cell_weights(), mean.shape)[valid]
    centre = np.average(mean[valid], weights=weights)
    spread = np.sqrt(np.average(variance[valid] + (mean[valid] - centre) ** 2, weights=weights))
    return float(centre), float(spread) if spread > 1e-6 * abs(centre) else 0.0
