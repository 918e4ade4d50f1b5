"""Small states whose values encode their own place, level and time, and ways to save them."""

from datetime import datetime, timedelta

import eccodes
import numpy as np
import xarray as xr

from latentcast.fields import Field
from latentcast.grids import LatLonGrid
from latentcast.inputs import Archive
from latentcast.times import HOUR
from latentcast.variables import GRAVITY

T0 = datetime(2024, 6, 3, 12)
GRID = LatLonGrid.globe(13, 24)
LEVELS = (50, 500, 850, 1000)
MSL, T2M = Field("msl"), Field("t2m")
FIELDS = (MSL, T2M, *(Field(name, level) for name in "zt" for level in LEVELS))
UNITS = {"msl": "Pa", "t2m": "K", "z": "m**2 s**-2", "t": "K"}


def pattern(latitudes, longitudes):
    """Smooth over the whole sphere, within ±2, and changed by any flip or shift."""
    north, east = np.deg2rad(latitudes), np.deg2rad(longitudes)
    return np.sin(north) + np.cos(north) * np.cos(east - 0.4)


def truth(field, time=T0, grid=GRID):
    shape = pattern(grid.latitudes[:, None], grid.longitudes) + (time - T0) / (60 * HOUR)
    if field.variable == "z":
        return GRAVITY * (7200 * np.log(1000 / field.level) + 100 * shape)
    if field.variable == "t":
        return 220 + field.level / 20 + 10 * shape
    return {"msl": 101_000 + 1000 * shape, "t2m": 280 + 10 * shape}[field.variable]


def expected(fields=FIELDS, time=T0, grid=GRID):
    return np.stack([truth(field, time, grid) for field in fields])


def state(times=(T0,), grid=GRID):
    """FIELDS as the new CDS would name them."""
    plane = ("latitude", "longitude")
    variables = {}
    for name, units in UNITS.items():
        fields = [field for field in FIELDS if field.variable == name]
        values = np.stack([expected(fields, time, grid) for time in times]).astype(np.float32)
        dims = ("time", "level", *plane) if len(fields) > 1 else ("time", *plane)
        variables[name] = (dims, values if len(fields) > 1 else values[:, 0], {"units": units})
    return xr.Dataset(variables, coordinates(times, grid) | {"level": list(LEVELS)})


def coordinates(times=(T0,), grid=GRID):
    return {"time": list(times), "latitude": grid.latitudes, "longitude": grid.longitudes}


def single(name, values, times=(T0,), grid=GRID, **attrs):
    """One variable with no level; `values` broadcast to `(times, rows, columns)`."""
    values = np.broadcast_to(values, (len(times), *grid.shape)).astype(np.float32)
    variables = {name: (("time", "latitude", "longitude"), values, attrs)}
    return xr.Dataset(variables, coordinates(times, grid))


def read(inputs, fields=FIELDS, time=T0, grid=GRID, **options):
    with Archive.open(inputs if isinstance(inputs, list) else [inputs]) as archive:
        return archive.read(fields, time, grid, **options)


def regular_keys(latitudes, longitudes):
    return {
        "Ni": len(longitudes),
        "Nj": len(latitudes),
        "jScansPositively": int(latitudes[1] > latitudes[0]),
        "iScansNegatively": int((longitudes[1] - longitudes[0]) % 360 > 180),
        "latitudeOfFirstGridPointInDegrees": float(latitudes[0]),
        "latitudeOfLastGridPointInDegrees": float(latitudes[-1]),
        "longitudeOfFirstGridPointInDegrees": float(longitudes[0] % 360),
        "longitudeOfLastGridPointInDegrees": float(longitudes[-1] % 360),
        "iDirectionIncrementInDegrees": float(
            abs((longitudes[1] - longitudes[0] + 180) % 360 - 180)
        ),
        "jDirectionIncrementInDegrees": float(abs(latitudes[1] - latitudes[0])),
    }


def message(name, values, level=None, *, start=T0, sample="GRIB2", grid=None, **keys):
    """One GRIB message. `values` may be a function of the points' latitudes and longitudes."""
    handle = eccodes.codes_grib_new_from_samples(sample)
    grid = regular_keys(GRID.latitudes, GRID.longitudes) if grid is None else grid
    when = {"dataDate": int(f"{start:%Y%m%d}"), "dataTime": start.hour * 100}
    where = {} if level is None else {"typeOfLevel": "isobaricInhPa", "level": level}
    what = {"shortName": name} if name else {}
    try:
        for key, value in (grid | when | where | what | {"bitsPerValue": 24} | keys).items():
            eccodes.codes_set(handle, key, value)
        size = grid["Ni"] * grid["Nj"] if grid else eccodes.codes_get(handle, "numberOfDataPoints")
        if callable(values):
            eccodes.codes_set_values(handle, np.arange(size, dtype=float))
            values = values(
                *(eccodes.codes_get_array(handle, k) for k in ("latitudes", "longitudes"))
            )
        values = np.broadcast_to(np.ravel(values), size).astype(float)
        if np.isnan(values).any():
            eccodes.codes_set(handle, "bitmapPresent", 1)
            eccodes.codes_set(handle, "missingValue", 1e20)
        eccodes.codes_set_values(handle, np.nan_to_num(values, nan=1e20))
        return eccodes.codes_get_message(handle)
    finally:
        eccodes.codes_release(handle)


def messages(fields=FIELDS, start=T0, lead=timedelta(), **keys):
    return [
        message(
            {"t2m": "2t"}.get(field.variable, field.variable),
            truth(field, start + lead),
            field.level,
            start=start,
            step=lead // HOUR,
            **keys,
        )
        for field in fields
    ]


def rain(first, last, start=T0, millimetres=None):
    """A GFS-like total between two forecast hours, of 1 mm an hour unless given."""
    return message(
        None,
        last - first if millimetres is None else millimetres,
        start=start,
        centre="kwbc",
        productDefinitionTemplateNumber=8,
        parameterCategory=1,
        parameterNumber=8,
        typeOfStatisticalProcessing=1,
        stepRange=f"{first}-{last}",
    )


def saved(path, *parts):
    path.write_bytes(b"".join(parts))
    return path


LAMBERT = {
    "gridDefinitionTemplateNumber": 30,
    "shapeOfTheEarth": 6,
    "Ni": 60,
    "Nj": 40,
    "jScansPositively": 1,
    "latitudeOfFirstGridPointInDegrees": 20.0,
    "longitudeOfFirstGridPointInDegrees": 235.0,
    "LoVInDegrees": 265.0,
    "LaDInDegrees": 40.0,
    "Latin1InDegrees": 40.0,
    "Latin2InDegrees": 40.0,
    "DxInMetres": 100_000,
    "DyInMetres": 100_000,
    "uvRelativeToGrid": 1,
}


def area(north, west, rows, columns, step):
    return LatLonGrid(
        north=north, west=west, latitude_step=step, longitude_step=step, rows=rows, columns=columns
    )
