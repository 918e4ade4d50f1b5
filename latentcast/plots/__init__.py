"""Maps, animations and meteograms of a forecast. They need no download and no display."""

from latentcast.plots.request import plot

__all__ = ["plot"]
