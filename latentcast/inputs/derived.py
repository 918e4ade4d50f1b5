"""Fields that standard formulas give from other fields."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from latentcast.fields import Field
from latentcast.inputs.series import Slab
from latentcast.regrid import SourceGrid
from latentcast.regrid.axes import Values
from latentcast.regrid.kinematics import divergence, vorticity
from latentcast.variables import GRAVITY, WINDS

# The constants of the IFS documentation, part IV, chapter 12.
_DRY_AIR, _VAPOUR = 287.0597, 461.5250
_EPSILON = _DRY_AIR / _VAPOUR
_TRIPLE_POINT, _ALL_ICE = 273.16, 250.16
_EARTH_ROTATION = 7.292115e-5


class Recipe(NamedTuple):
    """Either `formula(*values)` at each point, or `on_grid(grid, *values)` for a whole map."""

    inputs: tuple[Field, ...]
    formula: Callable[..., Values] | None = None
    on_grid: Callable[..., tuple[SourceGrid, Values]] | None = None
    after_regridding: bool = False
    """A speed or a direction is that of the regridded wind, so that the four agree."""

    def apply(self, grid: SourceGrid, *values: Values) -> Slab:
        if self.on_grid:
            return Slab(*self.on_grid(grid, *values))
        assert self.formula
        return Slab(grid, self.formula(*values))


def _over_water(t: Values) -> Values:
    """Saturation vapour pressure in Pa, by Tetens' formula."""
    return 611.21 * np.exp(17.502 * (t - _TRIPLE_POINT) / (t - 32.19))


def _saturation(t: Values) -> Values:
    """Over water above freezing, over ice below -23 °C, and mixed between, as ERA5's `r` is."""
    ice = 611.21 * np.exp(22.587 * (t - _TRIPLE_POINT) / (t + 0.7))
    water_share = ((t - _ALL_ICE) / (_TRIPLE_POINT - _ALL_ICE)).clip(0, 1) ** 2
    return ice + water_share * (_over_water(t) - ice)


def specific_humidity(r: Values, t: Values, pressure: float) -> Values:
    vapour = np.minimum(r.clip(0) / 100 * _saturation(t), pressure)
    return _EPSILON * vapour / (pressure - (1 - _EPSILON) * vapour)


def relative_humidity(q: Values, t: Values, pressure: float) -> Values:
    return 100 * q * pressure / (_EPSILON + (1 - _EPSILON) * q) / _saturation(t)


def dewpoint(r: Values, t: Values) -> Values:
    log = np.log(r.clip(0.01) / 100 * _over_water(t) / 611.21)
    return (17.502 * _TRIPLE_POINT - 32.19 * log) / (17.502 - log)


def wind_direction(u: Values, v: Values) -> Values:
    """Degrees clockwise from north that the wind blows from."""
    return (np.rad2deg(np.arctan2(u, v)) + 180) % 360


def wind_parts(direction: Values, speed: Values) -> tuple[Values, Values]:
    return -speed * np.sin(np.deg2rad(direction)), -speed * np.cos(np.deg2rad(direction))


def _less_planetary(grid: SourceGrid, absolute: Values) -> tuple[SourceGrid, Values]:
    coriolis = 2 * _EARTH_ROTATION * np.sin(np.deg2rad(grid.coordinates()[0]))
    return grid, (absolute - coriolis).astype(np.float32)


@lru_cache(maxsize=4096)
def recipes(field: Field) -> tuple[Recipe, ...]:
    """The ways to derive `field` from stored fields, the best first."""

    def of(*names: str) -> tuple[Field, ...]:
        return tuple(Field(name, field.level) for name in names)

    for wind in WINDS:
        parts, polar = of(wind.u, wind.v), of(wind.direction, wind.speed)
        if field in polar:
            formula = np.hypot if field.variable == wind.speed else wind_direction
            return (Recipe(parts, formula, after_regridding=True),)
        if field in parts:
            side = parts.index(field)
            return (Recipe(polar, lambda *values, side=side: wind_parts(*values)[side]),)
    if field.level is None:
        return {
            "d2m": (Recipe(of("r2", "t2m"), dewpoint),),
            "r2": (Recipe(of("d2m", "t2m"), lambda d, t: 100 * _over_water(d) / _over_water(t)),),
        }.get(field.variable, ())
    pressure = field.level * 100
    return {
        "q": (Recipe(of("r", "t"), lambda r, t: specific_humidity(r, t, pressure)),),
        "r": (Recipe(of("q", "t"), lambda q, t: relative_humidity(q, t, pressure)),),
        # Hydrostatic: ω = −ρ g w.
        "w": (Recipe(of("wz", "t"), lambda w, t: -GRAVITY * pressure / (_DRY_AIR * t) * w),),
        "vo": (
            Recipe(of("absv"), on_grid=_less_planetary),
            Recipe(of("u", "v"), on_grid=vorticity),
        ),
        "d": (Recipe(of("u", "v"), on_grid=divergence),),
    }.get(field.variable, ())
