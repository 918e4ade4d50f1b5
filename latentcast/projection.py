"""Map projections that a model's grid can lie in."""

from functools import lru_cache
from typing import Any, Literal, Self

import numpy as np
import pydantic
from numpy.typing import ArrayLike, NDArray

from latentcast.errors import InputError
from latentcast.schema import Schema

Pair = tuple[NDArray[np.float64], NDArray[np.float64]]

GRID_MAPPING = "crs"
"""The variable that holds the projection in a CF dataset."""

# CF's names for the latitude and the longitude that place each projection.
_ORIGINS = {
    "lambert_conformal_conic": ("latitude_of_projection_origin", "longitude_of_central_meridian"),
    "polar_stereographic": (
        "latitude_of_projection_origin",
        "straight_vertical_longitude_from_pole",
    ),
    "rotated_latitude_longitude": ("grid_north_pole_latitude", "grid_north_pole_longitude"),
}


class Projection(Schema):
    """It holds only numbers, since PROJ's own text can name files and addresses to open."""

    name: Literal["lambert_conformal_conic", "polar_stereographic", "rotated_latitude_longitude"]
    latitude: float = pydantic.Field(ge=-90, le=90)
    longitude: float
    """With `latitude`, the origin; or a rotated grid's north pole."""
    parallels: tuple[float, ...] = ()
    """Where the scale is true: two for Lambert, and one for a polar map that has no `scale`."""
    scale: pydantic.PositiveFloat = 1.0
    """A polar map's scale at the pole."""
    false_easting: float = 0.0
    false_northing: float = 0.0
    semi_major_axis: pydantic.PositiveFloat = 6_371_229.0
    semi_minor_axis: pydantic.PositiveFloat = 6_371_229.0

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        counts = (2,) if self.is_conic else (0,) if self.is_rotated else (0, 1)
        if len(self.parallels) not in counts:
            raise ValueError(f"{self.name} cannot have {len(self.parallels)} standard parallels")
        return self

    @property
    def is_conic(self) -> bool:
        return self.name == "lambert_conformal_conic"

    @property
    def is_rotated(self) -> bool:
        """Whether x and y are in degrees. Otherwise they are in metres."""
        return self.name == "rotated_latitude_longitude"

    @classmethod
    def from_cf(cls, attrs: dict[str, Any]) -> Self | None:
        """From what `pyproj.CRS.to_cf` gives. None for any other kind of projection."""
        if (name := attrs.get("grid_mapping_name")) not in _ORIGINS:
            return None
        parallels = np.ravel(attrs.get("standard_parallel", ())).round(9).tolist()
        latitude, longitude = attrs.get(_ORIGINS[name][0]), attrs[_ORIGINS[name][1]]
        if name == "lambert_conformal_conic":
            parallels = [parallels[0], parallels[-1]]
            latitude = parallels[0] if latitude is None else latitude
        elif latitude is None:
            latitude = np.copysign(90, parallels[0])
        lengths = ("false_easting", "false_northing", "semi_major_axis", "semi_minor_axis")
        is_flat = name != "rotated_latitude_longitude"  # A rotation is the same on any earth.
        return cls(
            name=name,
            latitude=round(latitude, 9),
            longitude=round((longitude + 180) % 360 - 180, 9),
            parallels=parallels,
            scale=round(attrs.get("scale_factor_at_projection_origin", 1), 12),
            **{key: round(attrs[key], 6) for key in lengths if key in attrs and is_flat},
        )

    def to_cf(self) -> dict[str, Any]:
        """The attributes of a CF grid mapping."""
        attrs: dict[str, Any] = {"grid_mapping_name": self.name}
        attrs |= zip(_ORIGINS[self.name], (self.latitude, self.longitude), strict=True)
        if self.semi_major_axis == self.semi_minor_axis:
            attrs["earth_radius"] = self.semi_major_axis
        else:
            attrs |= self.model_dump(include={"semi_major_axis", "semi_minor_axis"})
        if self.is_rotated:
            return attrs
        if self.parallels:
            attrs["standard_parallel"] = [*self.parallels] if self.is_conic else self.parallels[0]
        else:
            attrs["scale_factor_at_projection_origin"] = self.scale
        return attrs | self.model_dump(include={"false_easting", "false_northing"})

    def cf_axis(self, axis: str) -> dict[str, str]:
        """The attributes of the coordinate `x` or `y`."""
        name, units = f"projection_{axis}_coordinate", "m"
        if self.is_rotated:
            name, units = "grid_longitude" if axis == "x" else "grid_latitude", "degrees"
        words = name.replace("_", " ")
        return {"standard_name": name, "long_name": words, "units": units, "axis": axis.upper()}

    def to_plane(self, latitudes: ArrayLike, longitudes: ArrayLike) -> Pair:
        """`y` and `x`, which are NaN where the map does not reach. The arrays broadcast."""
        return self._transform(latitudes, longitudes, "FORWARD")

    def to_earth(self, y: ArrayLike, x: ArrayLike) -> Pair:
        """Latitudes and longitudes. The arrays broadcast."""
        return self._transform(y, x, "INVERSE")

    def _transform(self, up: ArrayLike, across: ArrayLike, direction: str) -> Pair:
        both = np.array(np.broadcast_arrays(across, up), np.float64)
        flat = both.reshape(2, -1).tolist() if both.size == 2 else both.reshape(2, -1)
        moved = np.reshape(_transformer(self).transform(*flat, direction=direction), both.shape)
        moved[~np.isfinite(moved)] = np.nan
        return moved[1], moved[0]

    def __str__(self) -> str:
        return (
            "Lambert" if self.is_conic else "rotated" if self.is_rotated else "polar stereographic"
        )


@lru_cache(maxsize=16)
def _transformer(projection: Projection) -> Any:
    import pyproj

    latitude, longitude, parallels = projection.latitude, projection.longitude, projection.parallels
    terms: dict[str, Any] = {"a": projection.semi_major_axis, "b": projection.semi_minor_axis}
    if projection.is_rotated:
        terms |= {"o_proj": "longlat", "o_lat_p": latitude, "o_lon_p": 0, "lon_0": longitude + 180}
        name = "pipeline +step +proj=ob_tran"
    else:
        terms |= {"lat_0": latitude, "lon_0": longitude}
        terms |= {"x_0": projection.false_easting, "y_0": projection.false_northing}
        if projection.is_conic:
            name, terms = "lcc", terms | {"lat_1": parallels[0], "lat_2": parallels[1]}
        else:
            name = "stere"
            terms |= {"lat_ts": parallels[0]} if parallels else {"k_0": projection.scale}
    text = " ".join(f"+{key}={value}" for key, value in ({"proj": name} | terms).items())
    if projection.is_rotated:
        text += " +step +proj=unitconvert +xy_in=rad +xy_out=deg"
    try:
        return pyproj.Transformer.from_pipeline(text)
    except pyproj.exceptions.ProjError:
        raise InputError(f"The grid's projection ({text}) is not a map of the earth.") from None
