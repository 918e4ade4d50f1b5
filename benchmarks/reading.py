"""Reading a model's fields from a 0.25° GFS-sized GRIB file, beside cfgrib, and long archives."""

import tempfile
import tracemalloc
from collections.abc import Iterator
from datetime import datetime
from functools import partial
from pathlib import Path

import cfgrib
import eccodes
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from benchmarks.timing import Row, side_by_side
from benchmarks.writing import GRID, QUANTITIES, frames_of, layout_of, weather, write
from latentcast.fields import Field
from latentcast.inputs import Archive
from latentcast.times import HOUR
from latentcast.variables import GRAVITY

START = datetime(2024, 1, 1)
LEVELS = (50, 100, 150, 200, 250, 300, 400, 500, 600, 700, 850, 925, 1000)
_GFS_LEVELS = (1, 2, 3, 5, 7, 10, 15, 20, 30, 40, 50, 70, *range(100, 901, 50), 925, 950, 975, 1000)

# By ecCodes' name, the mean and the spread.
_UPPER_AIR = {"gh": (0, 100), "t": (250, 10), "u": (5, 12), "v": (0, 9), "q": (4e-3, 1e-3)}
_UNUSED = ("r", "w", "wz", "absv", "clwmr", "icmr", "rwmr", "snmr", "grle", "o3mr", "vo", "d")
_SURFACE = {"prmsl": (101_000, 1300), "2t": (280, 12), "10u": (0, 5), "10v": (0, 5)}

_AT_SURFACE = [Field(name) for name in ("msl", "t2m", "u10", "v10")]
_ALOFT = [Field(name, level) for name in "ztuvq" for level in LEVELS]


def make_gfs(path: Path, quick: bool) -> int:
    """A file laid out and packed as GFS's are, with made-up weather. Returns its message count."""
    smooth = weather()[0, 1]
    smooth = ((smooth - smooth.mean()) / smooth.std()).astype(np.float64).ravel()
    template = eccodes.codes_grib_new_from_samples("GRIB2")
    grid = {
        "Ni": GRID.columns,
        "Nj": GRID.rows,
        "latitudeOfFirstGridPointInDegrees": 90.0,
        "latitudeOfLastGridPointInDegrees": -90.0,
        "longitudeOfLastGridPointInDegrees": 359.75,
        "iDirectionIncrementInDegrees": 0.25,
        "jDirectionIncrementInDegrees": 0.25,
    }
    when = {"centre": "kwbc", "dataDate": int(f"{START:%Y%m%d}"), "dataTime": 0}
    eccodes.codes_set_key_vals(template, when | grid)
    eccodes.codes_set_values(template, smooth)
    eccodes.codes_set(template, "packingType", "grid_complex_spatial_differencing")
    eccodes.codes_set(template, "bitsPerValue", 13)
    count = 0
    with path.open("wb") as file:
        for name in (*_UPPER_AIR, *_UNUSED[: 2 if quick else None], *_SURFACE):
            message = eccodes.codes_clone(template)
            mean, spread = (_UPPER_AIR | _SURFACE).get(name, (0, 1))
            eccodes.codes_set_values(message, mean + spread * smooth)
            for level in (None,) if name in _SURFACE else _GFS_LEVELS:
                if level:
                    where = {"typeOfLevel": "isobaricInhPa", "level": level}
                    eccodes.codes_set_key_vals(message, where)
                eccodes.codes_set(message, "shortName", name)
                if name == "gh" and level:
                    eccodes.codes_set_values(message, 7200 * np.log(1000 / level) + spread * smooth)
                if name == "prmsl":
                    eccodes.codes_set(message, "typeOfLevel", "meanSea")
                file.write(eccodes.codes_get_message(message))
                count += 1
            eccodes.codes_release(message)
    eccodes.codes_release(template)
    return count


def ours(path: Path, fields: list[Field]) -> NDArray[np.float32]:
    with Archive.open([path]) as archive:
        return archive.read(fields, archive.default_start(fields), GRID)


def with_cfgrib(path: Path, fields: list[Field]) -> NDArray[np.float32]:
    """A new file, read with one filter a variable and one saved index for them all."""
    out = np.empty((len(fields), *GRID.shape), np.float32)
    surface = {"msl": "prmsl", "t2m": "2t", "u10": "10u", "v10": "10v"}
    with tempfile.TemporaryDirectory() as folder:
        opened: dict[str, xr.DataArray] = {}
        for index, (name, level) in enumerate(fields):
            if name not in opened:
                keys = {"shortName": (surface | {"z": "gh"}).get(name, name)}
                options = {"filter_by_keys": keys, "indexpath": f"{folder}/{{short_hash}}.idx"}
                (opened[name],) = cfgrib.open_dataset(path, backend_kwargs=options).values()
            out[index] = opened[name].sel(isobaricInhPa=level) if level else opened[name]
            if name == "z":
                out[index] *= np.float32(GRAVITY)
    return out


def _against_cfgrib(folder: Path, quick: bool) -> Iterator[Row]:
    path = folder / "gfs.grib2"
    count = make_gfs(path, quick)
    size = f"{count} messages, {path.stat().st_size / 1e6:.0f} MB"
    for fields in ([*_AT_SURFACE, *_ALOFT], [Field("msl"), Field("u", 850), Field("v", 850)]):
        np.testing.assert_array_equal(ours(path, fields), with_cfgrib(path, fields))
        jobs = (partial(job, path, fields) for job in (ours, with_cfgrib))
        time, theirs = side_by_side(*jobs, rounds=1 if quick else 3)
        case = f"{len(fields)} fields at 0.25° from {size}"
        yield Row(case, time, "s", theirs, "cfgrib", target=3, note="equal values")


def _read_every_start(folder: Path) -> None:
    fields = QUANTITIES[:2]
    with Archive.open([folder]) as archive:
        for start in archive.runs(fields):
            # One by one: on several threads, the peak would depend on how they happen to overlap.
            for field in fields:
                archive.read([field], start + 6 * HOUR, GRID)


def _peak_megabytes(folder: Path) -> float:
    tracemalloc.start()
    try:
        _read_every_start(folder)
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def _scaling(folder: Path, suffix: str) -> Iterator[Row]:
    values, archives = weather(), []
    values[:, 1] = values[:, 1].clip(200, 330)  # The tails of the made-up `t2m` would be refused.
    for starts in (4, 40):
        archives.append(folder / f"{starts}{suffix}.d")
        archives[-1].mkdir()
        layout = layout_of(starts, 1, fields=2)
        write(frames_of(layout, values), layout, archives[-1] / f"{{init}}{suffix}")
    case, against = f"{suffix}, a file a start, ten times the starts", "4 starts"
    few, many = side_by_side(*(partial(_read_every_start, each) for each in archives), rounds=3)
    note = "linear is 10; the rest allows for noise"
    yield Row(f"{case}: time", many, "s", few, against, many / few, 11, True, note)
    few, many = map(_peak_megabytes, archives)
    yield Row(f"{case}: memory", many, "MB", few, against, many / few, 1.1, True)


def run(quick: bool) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        yield from _against_cfgrib(Path(name), quick)
        for suffix in (".grib2",) if quick else (".grib2", ".nc", ".zarr"):
            yield from _scaling(Path(name), suffix)
