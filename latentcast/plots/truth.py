"""The analyses that a forecast is drawn against."""

from collections.abc import Sequence
from datetime import timedelta

import numpy as np
from numpy.typing import NDArray

from latentcast.errors import InputError
from latentcast.fields import Quantity
from latentcast.frames import Stations
from latentcast.inputs import Archive
from latentcast.inputs.opening import Input
from latentcast.plots.view import View
from latentcast.selection import BoundSelection, Selection
from latentcast.times import format_time


class Truth:
    def __init__(self, inputs: Sequence[str], view: View, forecast: Input) -> None:
        self._archive, self._view = Archive.open(inputs), view
        on_grid = not isinstance(view.layout.domain, Stations)
        if on_grid and self._archive.shares_files(Archive.open([forecast])):
            raise InputError(
                f"The truth, {self._archive.describe()}, holds the forecast itself. "
                "Move the forecast out of it, or name the analyses' files."
            )

    def covered(self, quantity: Quantity, leads: Sequence[timedelta]) -> list[timedelta]:
        """The leads at which the truth has `quantity`."""
        times = set(self._archive.times(self._bind(quantity).needed))
        return [lead for lead in leads if self._view.time + lead in times]

    def require(self, quantities: Sequence[Quantity], leads: Sequence[timedelta]) -> None:
        if not any(self.covered(quantity, leads) for quantity in quantities):
            first, last = (format_time(self._view.time + leads[index]) for index in (0, -1))
            raise InputError(
                f"The truth has no {', '.join(str(each.field) for each in quantities)} at the "
                f"forecast's times, {first} to {last}. `latentcast inspect` says what it holds."
            )

    def read(self, quantity: Quantity, lead: timedelta) -> NDArray[np.float32]:
        """On the view's grid or at its points."""
        bound, time = self._bind(quantity), self._view.time + lead
        if isinstance(domain := bound.domain, Stations):
            place = domain.latitudes, domain.longitudes
            fields = self._archive.sample(bound.needed, time, *place, allow_missing=True)
        else:
            fields = self._archive.read(bound.needed, time, domain, allow_missing=True)
        return bound.apply(fields[None])[0, 0]

    def _bind(self, quantity: Quantity) -> BoundSelection:
        """Wind speed is derived from the components here too, if the forecast's is."""
        selection = Selection(variables=(str(quantity.field),))
        return selection.bind(self._view.layout.quantities, self._view.domain)
