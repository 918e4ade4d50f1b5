"""NetCDF-4, uncompressed.

Each variable is one block, set aside when the first lead is written. After that no write changes
the file's own bookkeeping, so a killed run leaves a file that can be carried on.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import netCDF4
import numpy as np
from numpy.typing import NDArray

from latentcast.frames import Layout
from latentcast.outputs.cf import Structure
from latentcast.outputs.destination import Destination
from latentcast.outputs.writer import JOB_ATTRIBUTE, Writer


@contextmanager
def _as_os_errors() -> Iterator[None]:
    """The library reports a full disk as a RuntimeError that says only "HDF error"."""
    try:
        yield
    except RuntimeError as error:
        raise OSError(f"{error}, which usually means that the disk is full") from error


class NetcdfWriter(Writer):
    # Not threaded: HDF5 is not thread-safe, and the caller may be reading NetCDF.

    @_as_os_errors()
    def __init__(self, path: Path, layout: Layout, cursor: int | None) -> None:
        self._structure = Structure(layout)
        self._file = netCDF4.Dataset(path, "w" if cursor is None else "r+")
        if cursor is None:
            self._define()
        self._file.set_auto_maskandscale(False)

    def _define(self) -> None:
        self._file.set_fill_off()
        for dim, size in self._structure.sizes.items():
            self._file.createDimension(dim, size)
        for name, coordinate in self._structure.encoded_coordinates():
            values, dims, attrs = coordinate.values, coordinate.dims, coordinate.attrs
            if values.dtype.kind == "U":
                # CF's coordinate variables are numbers, and its labels are arrays of characters.
                values = np.char.encode(values, "utf-8")[:, None].view("S1")
                dims += (self._file.createDimension("name_length", values.shape[1]).name,)
                attrs = attrs | {"_Encoding": "utf-8"}
            stored = self._file.createVariable(name, values.dtype, dims)
            stored[:] = values
            stored.setncatts(attrs)
        for variable in self._structure.variables:
            # A fill value makes HDF5 write the whole block twice, so only gaps get one.
            gaps = np.float32("nan") if None in variable.slots else False
            stored = self._file.createVariable(
                variable.name, "f4", variable.dims, contiguous=True, fill_value=gaps
            )
            stored.setncatts(variable.attrs | {"coordinates": " ".join(variable.coordinates)})

    @_as_os_errors()
    def write(self, start: int, lead: int, values: NDArray[np.float32]) -> None:
        for variable in self._structure.variables:
            self._file[variable.name][start, lead] = variable.take(values)

    @_as_os_errors()
    def checkpoint(self) -> int:
        self._file.sync()
        return 0

    @_as_os_errors()
    def finish(self, attributes: Mapping[str, str]) -> None:
        self._file.setncatts(self._structure.file_attributes(attributes))
        self._file.close()

    @_as_os_errors()
    def close(self) -> None:
        if self._file.isopen():
            self._file.close()

    @classmethod
    def job_at(cls, destination: Destination) -> str | None:
        with destination.local_copy() as path, netCDF4.Dataset(path) as file:
            return vars(file).get(JOB_ATTRIBUTE)
