"""Refuse values that no weather has, and say what probably went wrong."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from latentcast.errors import InputError
from latentcast.variables.table import GRAVITY, VARIABLES

if TYPE_CHECKING:
    from latentcast.fields import Field

# By our units: what the values may really be, and the scale and offset that would mend them.
_MISLABELLED = {
    "Pa": (("hPa", 100.0, 0.0), ("kPa", 1000.0, 0.0), ("Pa converted twice", 0.01, 0.0)),
    "K": (("degrees Celsius", 1.0, 273.15), ("kelvin converted twice", 1.0, -273.15)),
    "m2 s-2": (
        ("geopotential height in metres", GRAVITY, 0.0),
        ("geopotential converted twice", 1 / GRAVITY, 0.0),
    ),
    "m": (("millimetres", 1e-3, 0.0),),
    "1": (("percent", 0.01, 0.0),),
    "kg kg-1": (("g kg-1", 1e-3, 0.0),),
    "s-1": (("units of 1e-5 s-1", 1e-5, 0.0),),
}


def limits(field: "Field") -> tuple[float, float]:
    """The lowest and highest value accepted, in the variable's units."""
    if field.variable not in VARIABLES:
        return -math.inf, math.inf
    if field.variable == "z" and field.level:
        # Scale heights of a very cold and a very warm column, under a deep low and a strong high.
        depth = math.log(1000 / field.level)
        return GRAVITY * (5000 * depth - 1400), GRAVITY * (9500 * depth + 900)
    return VARIABLES[field.variable].limits


def check_values(
    field: "Field", values: NDArray[np.floating], where: str, allow_missing: bool = False
) -> None:
    """Refuse NaN, infinity and values far outside `field`'s range. `where` names their source."""
    lowest, highest = float(values.min()), float(values.max())
    if math.isnan(lowest):
        missing = np.isnan(values)
        if not allow_missing:
            raise InputError(
                f"{field} in {where} is missing (NaN) at {missing.sum()} of {values.size} points. "
                "Give a complete field: nothing is filled in."
            )
        if missing.all():
            return
        lowest, highest = float(np.nanmin(values)), float(np.nanmax(values))
    if math.isinf(lowest) or math.isinf(highest):
        raise InputError(f"{field} in {where} has infinite values. Give a finite field.")
    low, high = limits(field)
    if not low <= lowest <= highest <= high:
        units = VARIABLES[field.variable].units
        raise InputError(
            f"{field} in {where} runs from {lowest:.6g} to {highest:.6g} {units}, outside the "
            f"physical range of {low:.6g} to {high:.6g}. {next(_causes(field, lowest, highest))}"
        )


def _causes(field: "Field", lowest: float, highest: float) -> Iterator[str]:
    """Explanations, the likeliest first."""
    low, high = limits(field)
    if lowest == highest == 0:
        yield "It is all zeros, so it was probably never written."
    if not {abs(lowest), abs(highest)}.isdisjoint((999, 9999, 99999, 32767)) or highest > 1e19:
        yield "It seems to hold a fill value that the file does not declare."
    for really, scale, offset in _MISLABELLED.get(VARIABLES[field.variable].units, ()):
        if low <= lowest * scale + offset and highest * scale + offset <= high:
            yield f"The values look like {really}: correct the units in the file."
    yield "Check the file's units, levels and fill value."
