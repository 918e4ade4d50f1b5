"""Which point of a forecast each row of observations belongs to."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from latentcast.errors import InputError
from latentcast.frames import Stations
from latentcast.grids import LatLonGrid
from latentcast.places import STATION_COLUMNS, format_point, parse_angle

SITE_COLUMNS: dict[str, tuple[str, ...]] = dict(STATION_COLUMNS)

# In degrees. A shared name excuses coordinates that were rounded more roughly.
_SAME_PLACE, _SAME_PLACE_AND_NAME = 0.01, 0.1


class Sites:
    """Numbers the stations: as the forecast does or, on a grid, as they first appear."""

    def __init__(self, forecast: LatLonGrid | Stations) -> None:
        self._forecast = forecast
        self._latitudes = np.asarray(forecast.latitudes)
        self._longitudes = np.asarray(forecast.longitudes)
        names = forecast.names if isinstance(forecast, Stations) else ()
        self._by_name = {name.casefold(): index for index, name in enumerate(names)}
        self._known: dict[tuple[str, ...], int | None] = {}
        self._on_grid: dict[tuple[str, str, float, float], int] = {}
        self._unmatched: dict[str, None] = {}

    def find(self, row: Mapping[str, str], where: str) -> int | None:
        """The row's station, or None if the forecast has nothing there."""
        key = tuple(row.get(column, "") for column in ("station", "id", "latitude", "longitude"))
        if key not in self._known:
            name, code = (" ".join(text.split()) for text in key[:2])
            try:
                has_place = any(key[2:]) or not (self._by_name and (name or code))
                place = None
                if has_place:
                    place = parse_angle(key[2], "latitude"), parse_angle(key[3], "longitude")
            except ValueError as error:
                raise InputError(f"{where}: {error}. Correct or remove the row.") from None
            index = (
                self._match(name, code, place) if self._by_name else self._add(name, code, place)
            )
            if index is None:
                self._unmatched[name or code or " ".join(key[2:])] = None
            self._known[key] = index
        return self._known[key]

    def positions(self, others: Stations) -> list[int]:
        """Where each of `others` is among the forecast's points, or -1."""
        places = zip(others.latitudes, others.longitudes, strict=True)
        found = (self._match(name, "", at) for name, at in zip(others.names, places, strict=True))
        return [-1 if index is None else index for index in found]

    def _match(self, name: str, code: str, place: tuple[float, float] | None) -> int | None:
        named = self._by_name.get(code.casefold(), self._by_name.get(name.casefold()))
        if place is None:
            return named
        eastward = (self._longitudes - place[1] + 180) % 360 - 180
        distances = np.hypot(self._latitudes - place[0], eastward * np.cos(np.deg2rad(place[0])))
        if named is not None and distances[named] <= _SAME_PLACE_AND_NAME:
            return named
        return int(distances.argmin()) if distances.min() <= _SAME_PLACE else None

    def _add(self, name: str, code: str, place: tuple[float, float] | None) -> int | None:
        assert place and isinstance(self._forecast, LatLonGrid)
        (latitude, longitude), west = place, self._forecast.west
        spans = (
            self._forecast.wraps or (longitude - west) % 360 <= self._longitudes[-1] - west + 1e-9
        )
        if not (spans and self._latitudes[-1] <= latitude <= self._latitudes[0]):
            return None
        key = (name, code, latitude, round(longitude % 360, 9))
        return self._on_grid.setdefault(key, len(self._on_grid))

    def stations(self, source: str) -> Stations:
        if all(index is None for index in self._known.values()):
            raise InputError(
                f"{source} has no observations where the forecast has values. "
                "Check the stations' names, and that latitude and longitude are not swapped."
            )
        if isinstance(self._forecast, Stations):
            return self._forecast
        counts = Counter(name or code for name, code, _, _ in self._on_grid)
        names = [
            label
            if (label := name or code) and counts[label] == 1
            else " ".join(filter(None, (name, code, format_point(*place))))
            for name, code, *place in self._on_grid
        ]
        _, _, latitudes, longitudes = zip(*self._on_grid, strict=True)
        return Stations(names=tuple(names), latitudes=latitudes, longitudes=longitudes)

    def notes(self) -> list[str]:
        if not self._unmatched:
            return []
        names = list(self._unmatched)
        some = ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
        return [f"Stations left out, as the forecast has no values there: {some}."]
