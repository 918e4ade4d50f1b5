"""The usual weather for a date and hour: from a file of it, or averaged from analyses."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import lru_cache

import numpy as np
import xarray as xr

from latentcast.errors import InputError
from latentcast.fields import Quantity
from latentcast.inputs import Archive
from latentcast.scores.sources import Analyses, Domain, Input, Source, listed, peek
from latentcast.scores.tally import Values
from latentcast.times import format_time

# A table by day of the year is read as if it were this leap year's analyses.
_NEW_YEAR = datetime(2000, 1, 1)
# Enough for a fortnight's leads to pass over without a month being averaged twice.
_KEPT_MONTHS = 4


def open_climatology(
    inputs: Input | Sequence[Input], domain: Domain, period: tuple[datetime, datetime]
) -> "Tabulated | Averaged":
    """`period` spans the times that are being scored."""
    parts = listed(inputs)
    first = peek(parts[0])
    if first is not None and "dayofyear" in first.dims:
        return Tabulated(parts, domain)
    return Averaged(Archive.open(parts), domain, period)


class Tabulated(Source):
    """WeatherBench 2's layout: the dimensions `dayofyear` and, unless it is daily, `hour`."""

    def __init__(self, parts: Sequence[Input], domain: Domain) -> None:
        self.name = ", ".join("a dataset" if isinstance(p, xr.Dataset) else str(p) for p in parts)
        tables = [self._dated(peek(part)) for part in parts]
        self._hourly = "hour" in tables[0].dims
        self._has_leap_day = 366 in tables[0].dayofyear
        self._analyses = Analyses(Archive.open(tables), domain)

    def _dated(self, table: xr.Dataset | None) -> xr.Dataset:
        if table is None or "dayofyear" not in table.coords or table.dayofyear.min() < 1:
            raise InputError(f"{self.name} needs a coordinate dayofyear that counts from 1.")
        times = np.datetime64(_NEW_YEAR, "s") + (table.dayofyear.variable - 1) * np.timedelta64(
            1, "D"
        )
        if "hour" in table.dims:
            hours = table.hour.variable
            times = times + (hours if hours.dtype.kind == "m" else hours * np.timedelta64(1, "h"))
        return table.assign_coords(valid_time=(times.dims, times.values))

    def stores(self, quantity: Quantity) -> bool:
        return self._analyses.stores(quantity)

    def field(self, quantity: Quantity, time: datetime) -> Values | None:
        day = min(time.timetuple().tm_yday, 366 if self._has_leap_day else 365)
        stamp = _NEW_YEAR + timedelta(days=day - 1, hours=time.hour if self._hourly else 0)
        return self._analyses.field(quantity, stamp)


class Averaged(Source):
    """Means by calendar month and hour of the day, weighted linearly between mid-months.

    Analyses from the scored `period` are left out, or the climatology would know the answers.
    """

    def __init__(self, archive: Archive, domain: Domain, period: tuple[datetime, datetime]) -> None:
        self._analyses, self._period = Analyses(archive, domain), period
        self._points = int(np.prod(domain.shape))
        self._months = lru_cache(_KEPT_MONTHS)(lambda quantities, month: {})
        first, last = map(format_time, period)
        self.name = f"monthly means by hour of {archive.describe()}, outside {first} to {last}"
        months = {month for day in _days(*period) for month, _ in _neighbours(day)}
        times = (time for field in archive.fields for time in archive.times([field]))
        if not any(time.month in months and self._is_fair(time) for time in times):
            raise InputError(
                f"{archive.describe()} has no analyses of this season outside the dates being "
                f"scored ({first} to {last}). Give --climatology other dates or years."
            )

    def _is_fair(self, time: datetime) -> bool:
        return not self._period[0] <= time <= self._period[1]

    def stores(self, quantity: Quantity) -> bool:
        return self._analyses.holds(quantity)

    def field(self, quantity: Quantity, time: datetime) -> Values:
        return self.read([quantity], time, self._points)[0]

    def read(self, quantities: Sequence[Quantity], time: datetime, points: int) -> Values:
        # Weighting sums, not means, gives a month with few analyses little say.
        total, count = sum(
            weight * self._sums(tuple(quantities), month, time.hour)
            for month, weight in _neighbours(time)
        )  # type: ignore[misc]
        return np.divide(total, count, out=np.full_like(total, np.nan), where=count > 0)

    def _sums(self, quantities: tuple[Quantity, ...], month: int, hour: int) -> Values:
        """The sum and the count of the values, `(2, field, point)`."""
        hours = self._months(quantities, month)
        if hour not in hours:
            sums = np.zeros((2, len(quantities), self._points))
            for time in sorted(self._analyses.times(quantities)):
                if (time.month, time.hour) == (month, hour) and self._is_fair(time):
                    values = self._analyses.read(quantities, time, self._points)
                    sums[0] += np.nan_to_num(values)
                    sums[1] += np.isfinite(values)
            hours[hour] = sums
        return hours[hour]


def _days(first: datetime, last: datetime) -> list[datetime]:
    return [first + timedelta(days=day) for day in range((last - first).days + 1)] + [last]


def _neighbours(time: datetime) -> list[tuple[int, float]]:
    """The two months whose middles `time` lies between, and the weight of each."""
    months = np.datetime64(time, "M") + np.arange(-1, 3)
    firsts = months.astype("M8[s]").astype(np.int64)
    now = np.datetime64(time, "s").astype(np.int64)
    position = np.interp(now, (firsts[:-1] + firsts[1:]) / 2, np.arange(3))
    before = int(position)
    weights = {before: 1 - position + before, before + 1: position - before}
    return [(months[at].item().month, float(weight)) for at, weight in weights.items()]
