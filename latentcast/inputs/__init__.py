"""Reading analyses and forecasts, as they are delivered."""

from latentcast.inputs.archive import Archive

__all__ = ["Archive"]
