"""One start of a forecast, over the area or at the points that a picture shows."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

import numpy as np
from numpy.typing import NDArray

from latentcast.errors import InputError
from latentcast.fields import Quantity
from latentcast.grids import Grid
from latentcast.plots.source import Source
from latentcast.plots.styles import Style, style_of
from latentcast.selection import WIND_DIRECTIONS, BoundSelection, Selection
from latentcast.times import HOUR, format_time
from latentcast.variables import variable


class View:
    def __init__(
        self, source: Source, place: Selection, time: datetime | None, member: int | None
    ) -> None:
        self._source, self._place, self.layout = source, place, source.layout
        self.time = time or self.layout.init_times[-1]
        if self.time not in self.layout.init_times:
            first, last = (format_time(self.layout.init_times[index]) for index in (0, -1))
            raise InputError(
                f"The forecast has no start at {format_time(self.time)}. "
                f"Its starts run from {first} to {last}."
            )
        numbers = self.layout.members or ()
        if member is not None and member not in numbers:
            has = f"members {numbers[0]} to {numbers[-1]}" if numbers else "no members"
            raise InputError(f"There is no member {member}. The forecast has {has}.")
        self._member = member
        self._positions = range(len(numbers) or 1) if member is None else [numbers.index(member)]
        self.is_ensemble = len(self._positions) > 1
        self.domain = self._bind(None).domain

    def _bind(self, names: Sequence[str] | None) -> BoundSelection:
        selection = self._place.model_copy(update={"variables": names})
        return selection.bind(self.layout.quantities, self.layout.domain)

    def find(self, names: Sequence[str]) -> tuple[Quantity, ...]:
        """The fields that the names stand for, wind speed and direction included."""
        return self._bind(names).quantities

    def first_of(self, *names: str) -> Quantity | None:
        for name in names:
            try:
                return self.find([name])[-1]
            except InputError:
                continue
        return None

    def members(self, quantity: Quantity, lead: timedelta) -> Iterator[NDArray[np.float32]]:
        bound = self._bind([str(quantity.field)])
        for position in self._positions:
            fields = [self._source.read(each, self.time, lead, position) for each in bound.needed]
            yield bound.apply(np.stack(fields)[None])[0, 0]

    def mean(self, quantity: Quantity, lead: timedelta) -> NDArray[np.float64]:
        members = (field.astype(np.float64) for field in self.members(quantity, lead))
        if quantity.variable in WIND_DIRECTIONS:
            total = sum(np.exp(1j * np.radians(field)) for field in members)
            return np.asarray(np.angle(total, deg=True) % 360)
        return np.asarray(sum(members)) / len(self._positions)

    @property
    def grid(self) -> Grid:
        if not isinstance(self.domain, Grid):
            raise InputError("A map needs a grid, and this is a forecast at points.")
        if min(self.domain.shape) < 2:
            raise InputError("A map needs at least 2 x 2 grid points. Widen the area.")
        return self.domain

    def subtitle(self) -> str:
        parts = [f"Start {clock(self.time)}"]
        if self._member is not None:
            parts.append(f"member {self._member}")
        elif self.is_ensemble:
            parts.append(f"mean of {len(self._positions)} members")
        if pipeline := self.layout.provenance.get("pipeline"):
            parts.append(f"Latentcast {pipeline}")
        return "  ·  ".join(parts)


def style_for(quantity: Quantity) -> Style:
    return style_of(quantity.variable, quantity.units, quantity.reduction == "sum")


def label(quantity: Quantity) -> str:
    name = style_for(quantity).label or variable(quantity.variable, quantity.units).long_name
    level = "" if quantity.level is None else f" at {quantity.level:g} hPa"
    return name + level + (f" in {quantity.window / HOUR:g} h" if quantity.window else "")


def clock(time: datetime) -> str:
    return f"{time:%a} {time.day} {time:%b %Y, %H:%M} UTC"
