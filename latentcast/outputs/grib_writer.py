"""GRIB2: a message per field, lead and member, in the WMO's own tables and templates."""

from datetime import datetime, timedelta
from pathlib import Path

import eccodes
import numpy as np
from numpy.typing import NDArray

from latentcast.errors import InputError
from latentcast.fields import Quantity
from latentcast.frames import Layout
from latentcast.grids import Grid
from latentcast.outputs.grib_grids import Keys, grid_keys, runs_upward
from latentcast.outputs.writer import StreamWriter
from latentcast.times import HOUR
from latentcast.variables import GribCode, variable

# The member's number is one byte, and 255 means that it is missing.
MAX_MEMBER = 254

_MISSING = 255
_STATISTICS = {"mean": 0, "sum": 1, "max": 2, "min": 3}  # Code table 4.10.
_MASKED = 1e30


class GribWriter(StreamWriter):
    threaded = "ECCODES_THREADS" in eccodes.codes_get_features(eccodes.CODES_FEATURES_ENABLED)

    @classmethod
    def check(cls, layout: Layout) -> None:
        if not isinstance(layout.domain, Grid):
            raise InputError("GRIB2 holds grids, not points. Write .csv, .nc or .zarr.")
        if max(layout.members or (0,)) > MAX_MEMBER:
            raise InputError(f"GRIB2 numbers members only up to {MAX_MEMBER}. Write .nc or .zarr.")
        for quantity in layout.quantities:
            _code(quantity)

    def __init__(self, path: Path, layout: Layout, cursor: int | None) -> None:
        super().__init__(path, layout, cursor)
        assert isinstance(layout.domain, Grid)
        self._layout = layout
        self._rows = slice(None, None, -1 if runs_upward(layout.domain) else 1)
        # Changing a template is slow, so each is set up once and cloned for its messages.
        self._templates = {
            windowed: _template(layout.domain, windowed, layout.members is not None)
            for windowed in {bool(quantity.window) for quantity in layout.quantities}
        }

    def write(self, start: int, lead: int, values: NDArray[np.float32]) -> None:
        time, step = self._layout.init_times[start], self._layout.leads[lead]
        members = self._layout.members
        for index, fields in enumerate(values):
            member = {} if members is None else _member_keys(members[index], len(members))
            for quantity, field in zip(self._layout.quantities, fields, strict=True):
                keys = _field_keys(quantity) | _time_keys(quantity, time, step) | member
                self._message(quantity, keys, field[self._rows])

    def _message(self, quantity: Quantity, keys: Keys, field: NDArray[np.float32]) -> None:
        values = np.multiply(field, _code(quantity).factor, dtype=np.float64).ravel()
        if (masked := ~np.isfinite(values)).any():
            keys = keys | {"bitmapPresent": 1, "missingValue": _MASKED}
            values[masked] = _MASKED
        message = eccodes.codes_clone(self._templates[bool(quantity.window)])
        try:
            # 24 bits are as fine as float32 over the field's range.
            _set(message, keys | {"bitsPerValue": 24})
            eccodes.codes_set_values(message, values)
            self.file.write(eccodes.codes_get_message(message))
        finally:
            eccodes.codes_release(message)

    def close(self) -> None:
        while self._templates:
            eccodes.codes_release(self._templates.popitem()[1])
        super().close()


def _code(quantity: Quantity) -> GribCode:
    known = variable(quantity.variable, quantity.units)
    if known.grib is None or known.units != quantity.units:
        raise InputError(
            f"GRIB2 has no code for {quantity.variable} in {quantity.units}. "
            "Leave it out with --variables, or write .nc or .zarr."
        )
    return known.grib


def _set(message: int, keys: Keys) -> None:
    for key, value in keys.items():
        eccodes.codes_set(message, key, value)


def _template(grid: Grid, windowed: bool, ensemble: bool) -> int:
    message = eccodes.codes_grib_new_from_samples("GRIB2")
    _set(
        message,
        {
            "centre": _MISSING,
            "tablesVersion": 30,
            "significanceOfReferenceTime": 1,  # The start of the forecast.
            "productionStatusOfProcessedData": _MISSING,
            # Marking control and perturbed members apart makes cfgrib split them.
            "typeOfProcessedData": 5 if ensemble else 1,
            "productDefinitionTemplateNumber": 8 * windowed + (3 if windowed else 1) * ensemble,
            "typeOfGeneratingProcess": 4 if ensemble else 2,
            "generatingProcessIdentifier": _MISSING,
            **grid_keys(grid),
        },
    )
    return message


def _field_keys(quantity: Quantity) -> Keys:
    code = _code(quantity)
    surface, value = code.surface, code.height
    if quantity.level is not None:
        surface, value = 100, round(quantity.level * 100)
    keys: Keys = {
        "discipline": code.discipline,
        "parameterCategory": code.category,
        "parameterNumber": code.number,
        "typeOfFirstFixedSurface": surface,
        "typeOfSecondFixedSurface": code.top or _MISSING,
    }
    if value is not None:
        keys |= {"scaleFactorOfFirstFixedSurface": 0, "scaledValueOfFirstFixedSurface": value}
    return keys


def _time_keys(quantity: Quantity, time: datetime, lead: timedelta) -> Keys:
    window = quantity.window or timedelta(0)
    # Code table 4.4: hours, or else minutes.
    code, unit = (0, timedelta(minutes=1)) if lead % HOUR or window % HOUR else (1, HOUR)
    parts = ("year", "month", "day", "hour", "minute", "second")
    keys: Keys = {part: getattr(time, part) for part in parts}
    keys |= {"indicatorOfUnitOfTimeRange": code, "forecastTime": (lead - window) // unit}
    if quantity.window:
        keys |= {f"{part}OfEndOfOverallTimeInterval": getattr(time + lead, part) for part in parts}
        keys |= {
            "typeOfStatisticalProcessing": _STATISTICS.get(quantity.reduction or "", _MISSING),
            "typeOfTimeIncrement": 2,  # One start, and a growing lead.
            "indicatorOfUnitForTimeRange": code,
            "lengthOfTimeRange": window // unit,
        }
    return keys


def _member_keys(number: int, count: int) -> Keys:
    return {
        "typeOfEnsembleForecast": _MISSING,
        "perturbationNumber": number,
        "numberOfForecastsInEnsemble": count,
    }
