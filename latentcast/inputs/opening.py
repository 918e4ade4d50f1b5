"""Index the metadata of whatever was given as input."""

import os
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from latentcast.errors import InputError
from latentcast.inputs.catalogue import Catalogue
from latentcast.inputs.files import File, Finder, short_name
from latentcast.inputs.refusals import listed
from latentcast.inputs.series import Series

if TYPE_CHECKING:
    import xarray as xr

Input: TypeAlias = "str | os.PathLike[str] | xr.Dataset"


class Opened(NamedTuple):
    """`release` closes files and drops caches. Temporary files last as long as `finder`."""

    catalogue: Catalogue
    finder: Finder
    release: Callable[[], None]
    only_grib: bool


def open_inputs(inputs: Sequence[Input]) -> Opened:
    if not inputs:
        raise InputError("There is no input. Give a file, a folder, a URL or a dataset.")
    finder, files, datasets, names = Finder(), [], [], []
    for one in inputs:
        if isinstance(one, str | os.PathLike):
            files += finder.find(os.fspath(one))
            names.append(short_name(os.fspath(one)))
        else:
            datasets.append(one)
            names.append("the dataset")
    series: list[Series] = []
    skipped: dict[str, str] = {}
    if gribs := [file for file in files if file.format == "grib"]:
        from latentcast.inputs.grib import GribReader

        reader = GribReader()
        for file in gribs:
            reader.add(file)
        series += reader.series()
        skipped |= reader.skipped
    others = [*(file for file in files if file.format != "grib"), *datasets]
    release = _index_datasets(others, series, skipped) if others else lambda: None
    catalogue = Catalogue(listed(names, most=3), series, skipped)
    weakref.finalize(catalogue, release)
    if not series:
        if skipped:
            raise InputError(f"Cannot read {next(iter(skipped.values()))}.")
        raise InputError(f"{catalogue.name} holds no field with latitudes and longitudes.")
    return Opened(catalogue, finder, release, only_grib=not others)


def _index_datasets(
    sources: list[Any], series: list[Series], skipped: dict[str, str]
) -> Callable[[], None]:
    import xarray as xr

    from latentcast.inputs.cf import DatasetReader
    from latentcast.inputs.cf_chunks import LOCK, ChunkCache
    from latentcast.inputs.cf_files import open_dataset

    cache = ChunkCache()
    for source in sources:
        if isinstance(source, xr.DataArray) and source.name is not None:
            source = source.to_dataset()
        if isinstance(source, File):
            with LOCK, open_dataset(source) as dataset:
                reader = DatasetReader(dataset, source.name, cache, owned=source.format == "netcdf")
                series += reader.series()
        elif isinstance(source, xr.Dataset):
            reader = DatasetReader(source, "the dataset", cache, owned=False)
            series += reader.series()
        else:
            kind = type(source).__name__
            raise InputError(f"Cannot read a {kind}. Give a path, a URL or an xarray dataset.")
        skipped |= reader.skipped
    return cache.close
