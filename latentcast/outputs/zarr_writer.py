"""Zarr, in format 2, which every reader of weather archives opens.

Chunks go straight from the frame through Blosc to their files, and the metadata is written last.
The zarr library would copy each chunk, write the metadata first, and take longer to import than a
small forecast takes to make.
"""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numcodecs import Blosc
from numpy.typing import NDArray

from latentcast.frames import Layout
from latentcast.outputs.cf import DataVariable, Structure
from latentcast.outputs.destination import Destination
from latentcast.outputs.writer import JOB_ATTRIBUTE, Writer, sync

CHUNK_BYTES = 2 << 20

# Shuffling puts the slowly varying high bytes of each float together, where LZ4 finds them.
_CODEC = Blosc("lz4", clevel=5, shuffle=Blosc.SHUFFLE)


class ZarrWriter(Writer):
    threaded = True
    marker = ".zgroup"

    def __init__(self, path: Path, layout: Layout, cursor: int | None) -> None:
        self._path, self._structure = path, Structure(layout)
        self._field_axes = len(layout.domain.shape)
        self._start_chunks: list[Path] = []
        self._gathered: dict[str, NDArray[np.float32]] = {}
        for variable in self._structure.variables:
            if cursor is None:
                (path / variable.name).mkdir(parents=True)
            elif not (path / variable.name).is_dir():
                raise FileNotFoundError(path / variable.name)
            if self._split_axes(variable) == 1:
                self._gathered[variable.name] = np.empty(variable.shape[1:], np.float32)

    def _split_axes(self, variable: DataVariable) -> int:
        """How many leading axes have a chunk per index: more for large fields, one for small."""
        most = len(variable.shape) - self._field_axes
        fits = (n for n in range(1, most) if 4 * math.prod(variable.shape[n:]) <= CHUNK_BYTES)
        return next(fits, most)

    def write(self, start: int, lead: int, values: NDArray[np.float32]) -> None:
        if lead == 0:
            self._start_chunks.clear()
        for variable in self._structure.variables:
            block, axes = variable.take(values), len(variable.shape)
            if (gathered := self._gathered.get(variable.name)) is not None:
                gathered[lead] = block
                if lead == len(gathered) - 1:
                    self._chunk(variable.name, (start,), axes, gathered)
                continue
            for index in np.ndindex(variable.shape[2 : self._split_axes(variable)]):
                self._chunk(variable.name, (start, lead, *index), axes, block[index])

    def _chunk(self, name: str, index: tuple[int, ...], axes: int, values: Any) -> None:
        key = ".".join(map(str, index + (0,) * (axes - len(index)))) or "0"
        self._start_chunks.append(path := self._path / name / key)
        path.write_bytes(_CODEC.encode(np.ascontiguousarray(values)))

    def checkpoint(self) -> int:
        for path in (*self._start_chunks, *{path.parent for path in self._start_chunks}):
            sync(path)
        return 0

    def finish(self, attributes: Mapping[str, str]) -> None:
        metadata: dict[str, Any] = {
            ".zgroup": {"zarr_format": 2},
            ".zattrs": self._structure.file_attributes(attributes),
        }
        for name, coordinate in self._structure.encoded_coordinates():
            values, shape = coordinate.values, coordinate.values.shape
            array = _array(shape, shape, values.dtype.str, fill_value=None)
            (self._path / name).mkdir(exist_ok=True)
            self._chunk(name, (), len(shape), values)
            metadata[f"{name}/.zarray"] = array
            metadata[f"{name}/.zattrs"] = coordinate.attrs | {"_ARRAY_DIMENSIONS": coordinate.dims}
        for variable in self._structure.variables:
            split = self._split_axes(variable)
            chunks = (1,) * split + variable.shape[split:]
            dtype = np.dtype(np.float32).str
            metadata[f"{variable.name}/.zarray"] = _array(variable.shape, chunks, dtype, "NaN")
            metadata[f"{variable.name}/.zattrs"] = {
                **variable.attrs,
                "coordinates": " ".join(variable.coordinates),
                "_ARRAY_DIMENSIONS": variable.dims,
            }
        consolidated = {"zarr_consolidated_format": 1, "metadata": metadata}
        for key, document in (*metadata.items(), (".zmetadata", consolidated)):
            (self._path / key).write_text(json.dumps(document))

    def close(self) -> None:
        self._gathered.clear()

    @classmethod
    def job_at(cls, destination: Destination) -> str | None:
        metadata = json.loads(destination.read("/.zmetadata"))["metadata"]
        # A store that the user has put other files in is no longer only ours to replace.
        ours = {key.partition("/")[0] for key in metadata} | {".zmetadata", ".DS_Store"}
        return metadata[".zattrs"][JOB_ATTRIBUTE] if set(destination.entries()) <= ours else None


def _array(
    shape: tuple[int, ...], chunks: tuple[int, ...], dtype: str, fill_value: str | None
) -> dict[str, Any]:
    return {
        "zarr_format": 2,
        "shape": shape,
        "chunks": chunks,
        "dtype": dtype,
        "fill_value": fill_value,
        "order": "C",
        "filters": None,
        "compressor": _CODEC.get_config(),
    }
