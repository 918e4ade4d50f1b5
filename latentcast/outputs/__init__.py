"""Forecasts on their way out: as an xarray dataset, or written to Zarr, NetCDF, GRIB2 or CSV."""

from latentcast.outputs.dataset import to_dataset
from latentcast.outputs.output import Output, open_output

__all__ = ["Output", "open_output", "to_dataset"]
