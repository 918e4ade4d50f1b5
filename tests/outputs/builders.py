"""Small forecasts whose values say where, when and what they are."""

from datetime import datetime, timedelta

import numpy as np

from latentcast.fields import Quantity
from latentcast.frames import Frame, Layout, Stations
from latentcast.grids import LatLonGrid
from latentcast.outputs import open_output

START = datetime(2024, 2, 28, 12)
HOUR = timedelta(hours=1)
GLOBE = LatLonGrid.globe(19, 36)
EUROPE = LatLonGrid(north=60, west=-10, latitude_step=2, longitude_step=2, rows=11, columns=16)
STATIONS = Stations(
    names=("Zürich", "=1+1", 'Quay, "old"'),
    latitudes=(47.4, 50, -33.9),
    longitudes=(8.5, -3, 151.2),
)

MSL = Quantity(variable="msl", units="Pa")
T2M = Quantity(variable="t2m", units="K")
TP = Quantity(variable="tp", units="m", window="6h", reduction="sum")
MX2T = Quantity(variable="mx2t", units="K", window="3h", reduction="max")
WIND = tuple(Quantity(variable=name, units="m s-1") for name in ("u10", "v10"))
UPPER_AIR = (
    Quantity(variable="t", level=850, units="K"),
    Quantity(variable="vo", level=850, units="s-1"),
    Quantity(variable="t", level=500, units="K"),
)
EVERYTHING = (MSL, *UPPER_AIR, T2M, TP)

_TYPICAL = {"Pa": (1e5, 300), "K": (270, 2), "m": (0.01, 1e-3), "s-1": (0, 1e-5), "m s-1": (0, 3)}


def make_layout(starts=1, leads=3, quantities=EVERYTHING, domain=GLOBE, members=None, **provenance):
    return Layout(
        init_times=[START + 12 * HOUR * index for index in range(starts)],
        leads=[6 * HOUR * (index + 1) for index in range(leads)],
        members=members,
        quantities=quantities,
        domain=domain,
        provenance={"pipeline_digest": "sha256:a"} | provenance,
    )


def field(layout, quantity, time, lead, member=0):
    latitude = np.deg2rad(layout.domain.latitudes)
    longitude = np.deg2rad(layout.domain.longitudes)
    if isinstance(layout.domain, LatLonGrid):
        latitude = latitude[:, None]
    pattern = latitude + 3 * np.cos(latitude) * np.sin(longitude + len(quantity.variable))
    when = (time - START) / (50 * HOUR) + lead / (20 * HOUR)
    mean, spread = _TYPICAL[quantity.units]
    offset = when + member / 7 + (quantity.level or 0) / 1000
    return (mean + spread * (pattern + offset)).astype(np.float32)


def make_frames(layout, starts=None):
    for time in layout.init_times if starts is None else starts:
        for lead in layout.leads:
            values = [
                [field(layout, quantity, time, lead, member) for quantity in layout.quantities]
                for member in layout.members or (0,)
            ]
            yield Frame(time, lead, np.array(values))


def write(target, layout, **options):
    """Write what is pending, and return those starts."""
    with open_output(str(target), layout, **options) as output:
        for frame in make_frames(layout, output.pending):
            output.write(frame)
    return output.pending
