"""Weather forecasts from separately versioned encoders, processors and decoders."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from latentcast.errors import LatentcastError

if TYPE_CHECKING:
    from latentcast.async_client import AsyncClient
    from latentcast.client import Client
    from latentcast.forecaster import Forecaster
    from latentcast.inputs import open_analysis
    from latentcast.kept import KeptLatent

__all__ = ["AsyncClient", "Client", "Forecaster", "KeptLatent", "LatentcastError", "open_analysis"]

# By default torch's idle threads spin for so long that a forecast on a busy machine takes dozens of
# times longer. This counts only if torch has not been imported yet.
os.environ.setdefault("GOMP_SPINCOUNT", "10000")

# Imported on first use: a client has no torch, and a GPU host may have no ecCodes.
_MODULES = {
    "AsyncClient": "async_client",
    "KeptLatent": "kept",
    "Client": "client",
    "Forecaster": "forecaster",
    "open_analysis": "inputs",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'latentcast' has no attribute {name!r}")
    return getattr(import_module(f"latentcast.{_MODULES[name]}"), name)
