"""Forecasts at points, as `latentcast forecast --points` writes them."""

from pathlib import Path

import pandas as pd
import xarray as xr

from latentcast.errors import InputError
from latentcast.frames import Stations
from latentcast.scores.observed_values import Heading
from latentcast.times import format_duration


def read_points(path: Path) -> list[xr.Dataset]:
    """A CSV forecast, as a dataset for each column."""
    try:
        table = pd.read_csv(path, dtype={"station": str}, keep_default_na=False, na_values="")
        # The writer's apostrophe keeps a spreadsheet from taking a name for a formula.
        table["station"] = table["station"].str.replace(r"^'(?=\s*[-=+@])", "", regex=True)
        table["init_time"] = pd.to_datetime(table["init_time"], format="%Y-%m-%dT%H:%M:%SZ")
        table["lead_time"] = pd.to_timedelta(table.pop("lead_hours"), unit="h")
        places = table.groupby("station")[["latitude", "longitude"]].first()
        keys = [key for key in ("init_time", "lead_time", "member", "station") if key in table]
        fields = table.set_index(keys).drop(columns=["valid_time", *places]).astype("float32")
        columns = fields.to_xarray().assign_coords(places.to_xarray())
    except (KeyError, ValueError):
        raise InputError(
            f"{path} is not a forecast as `latentcast forecast` wrote it. Give the original file, "
            "and any observations after --truth."
        ) from None
    datasets = []
    for name, array in columns.data_vars.items():
        heading = Heading.parse(str(name))
        variable, level = heading.field
        window = f"_{format_duration(heading.window)}" if heading.window else ""
        array = array.assign_attrs(units=heading.units).rename(variable + window)
        datasets.append((array.expand_dims(level=[level]) if level else array).to_dataset())
    return datasets


def stations_of(dataset: xr.Dataset) -> Stations | None:
    """None for a dataset on a grid."""
    if not {"station", "latitude", "longitude"} <= set(dataset.variables):
        return None
    return Stations(
        names=tuple(map(str, dataset.station.values.ravel())),
        latitudes=dataset.latitude.values.ravel().tolist(),
        longitudes=dataset.longitude.values.ravel().tolist(),
    )
