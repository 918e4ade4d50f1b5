"""Writing a 0.25° forecast, beside xarray's `to_zarr`, and at ten times the leads or starts."""

import shutil
import tempfile
import tracemalloc
import warnings
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import partial
from pathlib import Path

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from scipy import fft

from benchmarks.timing import Row, seconds
from latentcast.fields import Quantity
from latentcast.frames import Frame, Layout
from latentcast.grids import LatLonGrid
from latentcast.outputs import open_output, to_dataset
from latentcast.times import HOUR

GRID = LatLonGrid.globe(721, 1440)

# Units, mean, standard deviation, and the slope of the power spectrum by wavenumber.
_SURFACE = {
    "msl": ("Pa", 101_100, 1300, 4),
    "t2m": ("K", 279, 20, 2.5),
    "u10": ("m s-1", 0, 5.5, 2),
    "v10": ("m s-1", 0, 4.7, 2),
}
_UPPER_AIR = {
    "z": ("m2 s-2", 54_000, 3300, 4),
    "t": ("K", 253, 13, 3),
    "u": ("m s-1", 6, 12, 2.5),
    "v": ("m s-1", 0, 9, 2.5),
}
_CLIMATE = _SURFACE | _UPPER_AIR
QUANTITIES = tuple(
    Quantity(variable=name, level=level, units=climate[0])
    for name, climate in _CLIMATE.items()
    for level in ((500, 850) if name in _UPPER_AIR else (None,))
)


def weather() -> NDArray[np.float32]:
    """One frame of smooth fields that use all of float32's digits, as a model's output does."""
    random = np.random.default_rng(0)
    wavenumber = np.hypot(2 * fft.fftfreq(GRID.rows, 1 / GRID.rows)[:, None], np.arange(721)) + 3
    fields = []
    for quantity in QUANTITIES:
        _, mean, spread, slope = _CLIMATE[quantity.variable]
        noise = fft.rfft2(random.standard_normal(GRID.shape))
        field = fft.irfft2(noise * wavenumber ** -((slope + 1) / 2), GRID.shape)
        fields.append(mean + spread * (field - field.mean()) / field.std())
    return np.array([fields], np.float32)


def layout_of(starts: int, leads: int, fields: int = len(QUANTITIES)) -> Layout:
    return Layout(
        init_times=tuple(datetime(2024, 1, 1) + 12 * HOUR * index for index in range(starts)),
        leads=tuple(6 * HOUR * (index + 1) for index in range(leads)),
        quantities=QUANTITIES[:fields],
        domain=GRID,
        provenance={},
    )


def write(frames: Iterable[Frame], layout: Layout, path: Path) -> None:
    with open_output(str(path), layout, resume=len(layout.init_times) > 1) as output:
        for frame in frames:
            output.write(frame)


def frames_of(layout: Layout, values: NDArray[np.float32]) -> Iterator[Frame]:
    """The weather moves east and changes, since a compressor would spot exact copies.

    Each frame is a new array, so keeping any shows in the memory.
    """
    fields = values[:, : len(layout.quantities)]
    for time in layout.init_times:
        for index, lead in enumerate(layout.leads):
            moved = np.roll(fields, 9 * (index + 1), -1)
            moved += (fields - moved) * 0.1
            yield Frame(time, lead, moved)


def _megabytes(path: Path) -> float:
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file()) / 1e6


def _against_xarray(values: NDArray[np.float32], folder: Path, quick: bool) -> Iterator[Row]:
    layout = layout_of(1, 2 if quick else 8)
    frames = list(frames_of(layout, values))
    dataset = to_dataset(layout, frames)
    ours, theirs = folder / "ours.zarr", folder / "theirs.zarr"
    times = []
    with warnings.catch_warnings(action="ignore"):
        for _ in range(4 if quick else 6):
            # Neither side is timed while it deletes its last output.
            for path in (ours, theirs):
                shutil.rmtree(path, ignore_errors=True)
            jobs = partial(write, frames, layout, ours), partial(dataset.to_zarr, theirs)
            times.append([seconds(job) for job in jobs])
    xr.testing.assert_equal(xr.open_dataset(ours), dataset)
    case = f"Zarr, {len(layout.leads)} leads of {len(QUANTITIES)} fields at 0.25°"
    ours_time, theirs_time = np.median(times[1:], axis=0).tolist()
    yield Row(case, ours_time, "s", theirs_time, "to_zarr", target=2, note="equal values")
    yield Row(f"{case}: size", _megabytes(ours), "MB", _megabytes(theirs), "to_zarr", target=1)


def _cost(values: NDArray[np.float32], layout: Layout, folder: Path, suffix: str) -> list[float]:
    """The least seconds of three runs, and the most megabytes that NumPy and Python held."""

    def once() -> float:
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            return seconds(
                partial(write, frames_of(layout, values), layout, Path(scratch, f"out{suffix}"))
            )

    time = min(once() for _ in range(3))
    tracemalloc.start()
    try:
        once()
        return [time, tracemalloc.get_traced_memory()[1] / 1e6]
    finally:
        tracemalloc.stop()


def _scaling(values: NDArray[np.float32], folder: Path, suffix: str) -> Iterator[Row]:
    time, memory = _cost(values, layout_of(2, 2, fields=2), folder, suffix)
    for what, layout in (("leads", layout_of(2, 20, 2)), ("starts", layout_of(20, 2, 2))):
        more_time, more_memory = _cost(values, layout, folder, suffix)
        case, against = f"{suffix}, ten times the {what}", "2 starts of 2 leads"
        yield Row(
            f"{case}: time",
            more_time,
            "s",
            time,
            against,
            more_time / time,
            11,
            True,
            "linear is 10; the rest allows for noise",
        )
        yield Row(
            f"{case}: memory", more_memory, "MB", memory, against, more_memory / memory, 1.1, True
        )


def run(quick: bool) -> Iterator[Row]:
    values = weather()
    with tempfile.TemporaryDirectory() as name:
        yield from _against_xarray(values, Path(name), quick)
        for suffix in (".zarr",) if quick else (".zarr", ".nc", ".grib2"):
            yield from _scaling(values, Path(name), suffix)
