"""NOAA's GFS at 0.25°, with wgrib2's `.idx` inventories."""

import re
from datetime import datetime

from latentcast.fields import Field
from latentcast.inputs.naming import field_of
from latentcast.live.indexed import IndexedSource, Line
from latentcast.times import HOUR

_ATMOS_FOLDER_FROM = datetime(2021, 3, 22, 12)
_NAMES = {"TCDC": "tcc"}
_SURFACES = {
    "surface": "surface",
    "mean sea level": "meanSea",
    "entire atmosphere": "atmosphere",
    "entire atmosphere (considered as a single layer)": "atmosphere",
}


class Gfs(IndexedSource):
    name = "gfs"
    credit = "NOAA GFS"
    default_root = "https://noaa-gfs-bdp-pds.s3.amazonaws.com"
    delay = 3.5 * HOUR
    output_hours = 1

    def paths(self, init: datetime, step: int) -> tuple[str, str]:
        folder = "atmos/" if init >= _ATMOS_FOLDER_FROM else ""
        path = f"gfs.{init:%Y%m%d/%H}/{folder}gfs.t{init:%H}z.pgrb2.0p25.f{step:03}"
        return path, f"{path}.idx"

    def parse(self, text: str, step: int) -> Line:
        """Read `5.1:1203:d=2026030106:UGRD:850 mb:anl:`."""
        _, offset, start, name, level, period, _ = text.split(":", 6)
        wanted = period == (f"0-{step} hour acc fcst" if step else "anl")
        field = _field(_NAMES.get(name, name), level) if wanted else None
        return Line(datetime.strptime(start, "d=%Y%m%d%H"), field, int(offset), None)


def _field(name: str, level: str) -> Field | None:
    if pressure := re.fullmatch(r"([\d.]+) mb", level):
        return field_of(name, None, float(pressure[1]), None)
    height = re.fullmatch(r"(\d+) m above ground", level)
    surface = f"{height[1]}m" if height else _SURFACES.get(level)
    return field_of(name, None, None, surface) if surface else None
