"""Reading analyses and forecasts, as they are delivered."""

from typing import TYPE_CHECKING, Any

from latentcast.inputs.archive import Archive

if TYPE_CHECKING:
    from latentcast.inputs.dataset import open_analysis

__all__ = ["Archive", "open_analysis"]


def __getattr__(name: str) -> Any:
    """`open_analysis` brings in xarray, which reading GRIB does not need."""
    if name != "open_analysis":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from latentcast.inputs.dataset import open_analysis

    return open_analysis
