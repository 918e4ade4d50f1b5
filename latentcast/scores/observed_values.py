"""What a column of observations holds, and its cells in our units."""

import math
import re
import unicodedata
from dataclasses import dataclass
from datetime import timedelta

from latentcast.errors import InputError
from latentcast.fields import Field, Quantity
from latentcast.tables import decimal
from latentcast.times import format_duration, parse_duration
from latentcast.variables import known_name, variable
from latentcast.variables.ranges import limits
from latentcast.variables.units import conversion

# At a station, a general name means the standard height.
_AT_STATIONS = {"t": "t2m", "u": "u10", "v": "v10", "ws": "si10", "r": "r2"}
_COMMON_NAMES = {
    **dict.fromkeys(("temp", "airtemp", "temperature2m", "temp2m"), "t2m"),
    **dict.fromkeys(("dewpoint", "dewpoint2m", "td"), "d2m"),
    **dict.fromkeys(("sealevelpressure", "pressuremsl", "qff"), "msl"),
    **dict.fromkeys(("windspeed10m", "wspd"), "si10"),
    **dict.fromkeys(("precipitation", "precip", "prcp", "rain", "rainfall"), "tp"),
}
_WINDOW = re.compile(r"[\s_,/]+(\d+) ?([hd])(?![a-z])(?: (?:sum|mean|min|max))?")
_ABSENT = {"", "na", "n/a", "#n/a", "nan", "null", "none", "missing", "m", "-", "--", "–", "—"}
_NINES = re.compile(r"(-99+|\+?999+)([.,](9*|0*))?")
_GROUPED = re.compile(
    r"-?\d{1,3}(?:([,.'’ \xa0\u202f])\d{3})+(?!\1)[.,]\d+|\d+(['’ \xa0\u202f])\d{3}"
)


@dataclass(frozen=True)
class Heading:
    """A heading such as `msl`, `Temperature (°C)`, `t2m_degC`, `t@850 [K]` or `tp (mm, 6h)`."""

    text: str
    field: Field
    units: str | None
    window: timedelta | None

    @classmethod
    def parse(cls, text: str) -> "Heading":
        text = unicodedata.normalize("NFKC", text)
        window = _WINDOW.search(text.replace("(", " ").replace("[", " "))
        rest = text
        if window:
            rest = text[: window.start()] + re.sub(r"[^(\[]", "", text[slice(*window.span())])
            rest += text[window.end() :]
        name, *brackets = re.split(r"[(\[]", rest)
        units = next(filter(None, (part.strip(" ,)]") for part in brackets)), None)
        field = _field(name)
        if not units and not known_name(field.variable):
            field, units = _with_suffix(name) or (field, None)
        return cls(text, field, units, parse_duration(window[1] + window[2]) if window else None)


def _field(text: str) -> Field:
    name, _, level = text.strip().partition("@")
    ours = known_name(name) or _COMMON_NAMES.get(re.sub(r"[\W_]", "", name.lower()))
    if not ours and (joined := re.fullmatch(r"([a-zA-Z]+)_?(\d{2,4})", name)):
        ours, level = known_name(joined[1]), joined[2]
    if ours and re.fullmatch(r"\d+(\.\d+)?", level.strip()):
        return Field(ours, float(level))
    return Field(_AT_STATIONS.get(ours, ours) if ours and not level else text.strip())


def _with_suffix(text: str) -> tuple[Field, str] | None:
    for gap in re.finditer(r"[\s_,]+", text):
        field, units = _field(text[: gap.start()]), text[gap.end() :].strip()
        units = {"ms": "m/s", "m_s": "m/s", "mps": "m/s", "kmh": "km/h"}.get(units.lower(), units)
        if known_name(field.variable) and conversion(units, variable(field.variable)):
            return field, units
    return None


class Cells:
    """Reads the cells under one heading as the forecast's `quantity`."""

    def __init__(self, heading: Heading, quantity: Quantity, where: str) -> None:
        self.heading, self.quantity = heading, quantity
        self._limits = limits(quantity.field)
        name = quantity.variable
        self._example = f"'{name} ({'mm' if name == 'tp' else quantity.units}"
        self._example += f", {format_duration(quantity.window)})'" if quantity.window else ")'"
        advice = f"Head it like {self._example}."
        if quantity.window and (not heading.window or quantity.window % heading.window):
            raise InputError(
                f"{where}: {heading.text!r} must name a period that divides the forecast's. "
                + advice
            )
        # A wrong temperature or pressure unit shows in the values. Knots or millimetres would not.
        is_plain = heading.text.strip() == str(quantity.field) and not quantity.window
        if not (heading.units or is_plain or quantity.units in ("K", "Pa")):
            raise InputError(f"{where}: {heading.text!r} has no units. {advice}")
        change = conversion(heading.units or quantity.units, variable(name, quantity.units))
        if change is None:
            raise InputError(
                f"{where}: cannot convert {heading.text!r} to {quantity.units}. {advice}"
            )
        self._change = change

    def read(self, text: str) -> float:
        """NaN for a cell that is marked as missing. Raises `ValueError` with the way out."""
        if text.lower() in _ABSENT:
            return math.nan
        if text.lower() in ("t", "trace") and self.quantity.variable == "tp":
            return 0.0
        if grouped := _GROUPED.fullmatch(text):
            text = text.replace(grouped[1] or grouped[2], "")
        try:
            value = decimal(text) * self._change.scale + self._change.offset
        except ValueError:
            raise ValueError("is not a number. Correct it, or leave the cell empty") from None
        low, high = self._limits
        is_pressure = self.quantity.units == "Pa"
        if is_pressure and not self.heading.units and low <= 100 * value <= high:
            value *= 100
        possible = low <= value <= high
        # A run of nines marks a gap, except that 999.9 hPa is ordinary weather.
        if _NINES.fullmatch(text) and not (possible and is_pressure):
            return math.nan
        if not possible:
            raise ValueError(
                f"would be {value:.6g} {self.quantity.units}, which no weather has. Correct it, or "
                f"put its true units in the heading, in the form {self._example}"
            )
        return value
