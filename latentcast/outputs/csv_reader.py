"""The table that `CsvWriter` writes, read back."""

import re
from pathlib import Path

import pandas as pd
import xarray as xr

from latentcast.fields import Field
from latentcast.outputs.cf import CELL_METHODS
from latentcast.outputs.csv_writer import unquoted

_HEADING = re.compile(r"(\S+) \((.*?)(?:, (\S+) (sum|mean|min|max))?\)")


def read_csv(path: str | Path) -> list[xr.DataArray]:
    """An array for each field, as in our NetCDF. Any other table is a KeyError or a ValueError."""
    # A station may be called NA.
    table = pd.read_csv(path, dtype={"station": str}, keep_default_na=False, na_values="")
    table["station"] = table["station"].map(unquoted, na_action="ignore")
    table["init_time"] = pd.to_datetime(table["init_time"], format="%Y-%m-%dT%H:%M:%SZ")
    table["lead_time"] = pd.to_timedelta(table["lead_hours"], unit="h").dt.round("min")
    places = table.groupby("station", sort=False)[["latitude", "longitude"]].first().to_xarray()
    axes = [axis for axis in ("init_time", "lead_time", "member", "station") if axis in table]
    headings = {name: match for name in table if (match := _HEADING.fullmatch(unquoted(name)))}
    if not headings:
        raise ValueError("it has no column of values")
    columns = table.set_index(axes)[list(headings)].astype("float32").to_xarray()
    columns = columns.sel(station=places.station).assign_coords(places.data_vars)
    arrays = []
    for name, match in headings.items():
        field, array = Field.parse(match[1]), columns[name].assign_attrs(units=match[2])
        if match[3]:
            method = f"lead_time: {CELL_METHODS[match[4]]}"
            array.attrs |= {"window": match[3], "cell_methods": method}
        if field.level is not None:
            array = array.expand_dims(level=[field.level])
        arrays.append(array.rename(field.variable))
    return arrays
