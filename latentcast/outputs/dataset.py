"""A whole forecast in memory."""

import math
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from latentcast.errors import InputError, LimitError
from latentcast.frames import Frame, Layout
from latentcast.outputs.cf import Structure, check_frame, global_attributes, name_frame

if TYPE_CHECKING:
    import xarray as xr

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def to_dataset(layout: Layout, frames: Iterable[Frame]) -> "xr.Dataset":
    """Gather every frame of `layout` into a CF dataset. One too large is refused beforehand."""
    import xarray as xr

    structure = Structure(layout)
    _check_fits(4 * sum(math.prod(variable.shape) for variable in structure.variables))
    arrays = [np.empty(variable.shape, np.float32) for variable in structure.variables]
    awaited = {
        (time, lead): (row, column)
        for row, time in enumerate(layout.init_times)
        for column, lead in enumerate(layout.leads)
    }
    for frame in frames:
        check_frame(frame, layout)
        place = awaited.pop((frame.init_time, frame.lead), None)
        if place is None:
            raise InputError(f"{name_frame(frame)} came twice, or is not part of this forecast.")
        for variable, array in zip(structure.variables, arrays, strict=True):
            array[place] = variable.take(frame.values)
    if awaited:
        raise InputError(f"The forecast ended with {len(awaited)} of its leads still to come.")

    coordinates = {}
    for name, coordinate in structure.coordinates.items():
        encoding: dict[str, str | None] = {"_FillValue": None}
        if coordinate.values.dtype.kind in "mM":
            since = " since 1970-01-01" if coordinate.values.dtype.kind == "M" else ""
            encoding["units"] = structure.time_unit + since
        coordinates[name] = xr.Variable(
            coordinate.dims, coordinate.values, coordinate.attrs, encoding
        )
    return xr.Dataset(
        {
            variable.name: (variable.dims, array, variable.attrs)
            for variable, array in zip(structure.variables, arrays, strict=True)
        },
        coordinates,
        global_attributes(layout.provenance),
    )


def _check_fits(size: int) -> None:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if _CONTAINER_LIMIT.exists() and (limit := _CONTAINER_LIMIT.read_text().strip()).isdigit():
        memory = min(memory, int(limit))
    if size > 0.8 * memory:
        raise LimitError(
            f"This forecast takes {size / 2**30:,.1f} GiB, and this machine has "
            f"{memory / 2**30:,.1f} GiB. Write it to a file, take it lead by lead, or choose fewer "
            "variables, levels or points."
        )
