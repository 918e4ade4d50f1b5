"""An empty map: a projection that suits the grid, with its frame, graticule and outlines."""

from functools import cache, cached_property
from importlib.resources import files

import numpy as np
import pyproj
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.patches import Polygon
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike, NDArray

from latentcast.grids import Grid, LatLonGrid, ProjectedGrid
from latentcast.plots.styles import INK, MUTED

_OUTLINE_STYLES = {
    "coasts": ("#5c5140", 0.5),
    "lakes": ("#5c5140", 0.4),
    "borders": ("#5c5140", 0.35),
}


class Canvas:
    """For a latitude-longitude grid."""

    _grid: Grid

    def __init__(self, grid: LatLonGrid) -> None:
        self.north, self.south = grid.north, float(grid.latitudes[-1])
        self.west, self.east = grid.west, float(grid.longitudes[-1])
        if grid.wraps:
            self.west, self.east = -180.0, 180.0
        self._grid, self._wraps = grid, grid.wraps
        self._polar = grid.wraps and (self.south >= 10 or self.north <= -10)
        self._whole = grid.wraps and self.north - self.south > 120
        self._projection = pyproj.Proj(f"{self._definition()} +R=1 +over")
        self.rim = self._rim()
        self.width, self.height = np.ptp(self.rim, axis=0)

    def _definition(self) -> str:
        latitude, longitude = (self.north + self.south) / 2, (self.west + self.east) / 2
        if self._polar:
            return f"+proj=stere +lat_0={np.sign(latitude) * 90}"
        if self._whole:
            return "+proj=robin"
        if abs(latitude) >= 25 and self.east - self.west <= 150 and self.north * self.south > 0:
            return f"+proj=lcc +lat_1={latitude} +lat_0={latitude} +lon_0={longitude}"
        return f"+proj=eqc +lat_ts={latitude} +lon_0={longitude}"

    def project(self, longitude: ArrayLike, latitude: ArrayLike) -> tuple[NDArray, NDArray]:
        longitude, latitude = np.broadcast_arrays(longitude, latitude)
        x, y = self._projection(longitude, latitude)
        return np.asarray(x), np.asarray(y)

    def mesh(self, zoom: int) -> tuple[tuple[NDArray, NDArray], NDArray]:
        """The x and y of the grid made `zoom` times finer, and the grid's column under each."""
        grid, step = self._grid, self._grid.spacing[1]
        longitudes = np.linspace(
            self.west, self.east, round((self.east - self.west) / step) * zoom + 1
        )
        latitudes = np.linspace(self.north, self.south, (grid.rows - 1) * zoom + 1)
        columns = (longitudes - grid.place(0, 0)[1]) / step
        return self.project(longitudes, latitudes[:, None]), columns

    def turned(self, longitude: NDArray) -> NDArray:
        """The same meridians, within half a turn of the map's middle."""
        middle = (self.west + self.east) / 2
        return (longitude - middle + 180) % 360 - 180 + middle

    def _line(self, longitude: ArrayLike, latitude: ArrayLike) -> NDArray:
        return np.column_stack(self.project(longitude, latitude))

    def _rim(self) -> NDArray:
        across = np.linspace(self.west, self.east, 181)
        up = np.linspace(self.south, self.north, 91)
        if self._polar:
            return self._line(across, min(self.north, self.south, key=abs))
        sides = (
            (across, self.south),
            (self.east, up),
            (across[::-1], self.north),
            (self.west, up[::-1]),
        )
        return np.concatenate([self._line(*side) for side in sides])

    def draw(self, axes: Axes, tint_land: bool) -> None:
        """Call after the fields are drawn, since it clips them to the frame."""
        frame = Polygon(self.rim, fill=False, edgecolor=INK, linewidth=0.8, zorder=6, clip_on=False)
        axes.add_patch(frame)
        self._graticule(axes)
        if tint_land:
            tint = PolyCollection(self._land, facecolors="#6b5d3f", alpha=0.16, linewidths=0)
            axes.add_collection(tint)
        for name, (colour, width) in _OUTLINE_STYLES.items():
            if name != "borders" or not self._whole:
                width *= 0.8 if self._whole else 1.4
                line = self._outline(name)
                axes.plot(*line, color=colour, linewidth=width, zorder=3)[0].set_clip_path(frame)
        for collection in axes.collections:
            collection.set_clip_path(frame)
        (left, bottom), (right, top) = self.rim.min(axis=0), self.rim.max(axis=0)
        axes.set(xlim=(left, right), ylim=(bottom, top), aspect="equal")
        axes.set_axis_off()

    @cached_property
    def _land(self) -> list[NDArray]:
        """Polygons, with the parts that lie outside the map pressed flat against its edges."""
        points = _outlines()["land"]
        low, high = np.array([[self.west], [self.south]]), np.array([[self.east], [self.north]])
        rings = [ring[:, 1:] for ring in np.split(points, np.flatnonzero(np.isnan(points[0])), 1)]
        turns = np.array([[[-360], [0]], [[0], [0]], [[360], [0]]])
        return [
            self._line(*moved.clip(low, high))
            for ring in rings
            for moved in ring + turns
            if (moved > low).any(axis=1).all() and (moved < high).any(axis=1).all()
        ]

    def _outline(self, name: str) -> tuple[NDArray, NDArray]:
        longitude, latitude = _outlines()[name]
        longitude, middle, margin = self.turned(longitude), (self.west + self.east) / 2, 3
        hidden = np.abs(longitude - middle) > (self.east - self.west) / 2 + margin
        hidden |= (latitude > self.north + margin) | (latitude < self.south - margin)
        hidden[1:] |= np.abs(np.diff(longitude)) > 180
        x, y = self.project(longitude, latitude)
        return np.where(hidden | ~np.isfinite(x), np.nan, x), y

    def _graticule(self, axes: Axes) -> None:
        parallels = _ticks(self.south, self.north)
        meridians = np.arange(-180, 181, 60) if self._wraps else _ticks(self.west, self.east)
        across, up = np.linspace(self.west, self.east, 181), np.linspace(self.south, self.north, 91)
        lines = [self._line(across, each) for each in parallels]
        lines += [self._line(each, up) for each in meridians]
        axes.add_collection(
            LineCollection(lines, colors=MUTED, linewidths=0.3, alpha=0.5, zorder=2)
        )
        self._label_lines(axes, parallels, meridians)

    def _label_lines(self, axes: Axes, parallels: NDArray, meridians: NDArray) -> None:
        for latitude in parallels[(np.abs(parallels) < 89) & (parallels > self.south)]:
            self._label(
                axes, self.west, latitude, _degrees(latitude, "N", "S"), (-5, 0), "right", "center"
            )
        if not self._whole and not self._polar:
            for longitude in meridians.tolist():
                text = _degrees((longitude + 180) % 360 - 180, "E", "W")
                self._label(axes, longitude, self.south, text, (0, -5), "center", "top")

    def _label(
        self,
        axes: Axes,
        longitude: float,
        latitude: float,
        text: str,
        offset: tuple[int, int],
        across: str,
        up: str,
    ) -> None:
        x, y = self.project(longitude, latitude)
        axes.annotate(
            text, (float(x), float(y)), offset, textcoords="offset points", ha=across, va=up,
            fontsize=7.5, color=MUTED, annotation_clip=False,
        )  # fmt: skip


class ProjectedCanvas(Canvas):
    """A projected grid is drawn on its own map, which it fills."""

    _grid: ProjectedGrid

    def __init__(self, grid: ProjectedGrid) -> None:
        self._grid, self._whole = grid, False
        self._aspect = grid.y_step / grid.x_step
        # The compass bounds, which say what is worth drawing, enclose the frame.
        middle = float(grid.place(grid.rows / 2, grid.columns / 2)[1])
        east = (grid.longitudes - middle + 180) % 360 - 180 + middle
        self.west, self.east = float(east.min()), float(east.max())
        self.south, self.north = float(grid.latitudes.min()), float(grid.latitudes.max())
        has_north, has_south = grid.contains(np.array([90.0, -90.0]), np.zeros(2))
        self._wraps = bool(has_north or has_south)
        if self._wraps:
            self.west, self.east = -180.0, 180.0
        self.north, self.south = (
            90.0 if has_north else self.north,
            -90.0 if has_south else self.south,
        )
        self.width, self.height = grid.columns - 1, (grid.rows - 1) * self._aspect
        self.rim = np.array([[0, 0], [1, 0], [1, -1], [0, -1]]) * [self.width, self.height]

    def project(self, longitude: ArrayLike, latitude: ArrayLike) -> tuple[NDArray, NDArray]:
        row, column = self._grid.locate(latitude, longitude)
        return column, -row * self._aspect

    def mesh(self, zoom: int) -> tuple[tuple[NDArray, NDArray], NDArray]:
        rows, columns = (np.arange((size - 1) * zoom + 1) / zoom for size in self._grid.shape)
        x, y = np.meshgrid(columns, -rows * self._aspect)
        return (x, y), columns

    def _label_lines(self, axes: Axes, parallels: NDArray, meridians: NDArray) -> None:
        """Where parallels cross the left edge, and meridians the bottom one."""
        grid, along = self._grid, np.linspace(0, 1, 1000)
        north, east = grid.place(along * (grid.rows - 1), 0)
        for latitude in parallels:
            for at in np.flatnonzero(np.diff(north > latitude)):
                text = _degrees(latitude, "N", "S")
                self._label(axes, east[at], north[at], text, (-5, 0), "right", "center")
        north, east = grid.place(grid.rows - 1, along * (grid.columns - 1))
        for longitude in np.unique((meridians + 180) % 360 - 180):
            off = (east - longitude + 180) % 360 - 180
            for at in np.flatnonzero(np.diff(off > 0) & (np.abs(off[1:]) < 90)):
                text = _degrees(longitude, "E", "W")
                self._label(axes, east[at], north[at], text, (0, -5), "center", "top")


def canvas_for(grid: Grid) -> Canvas:
    return Canvas(grid) if isinstance(grid, LatLonGrid) else ProjectedCanvas(grid)


def _ticks(low: float, high: float) -> NDArray:
    ticks = np.asarray(MaxNLocator(7, steps=[1, 2, 3, 5, 10]).tick_values(low, high))
    return ticks[(ticks >= low) & (ticks <= high)]


def _degrees(angle: float, positive: str, negative: str) -> str:
    letter = "" if angle % 180 == 0 else positive if angle > 0 else negative
    return f"{abs(angle):g}°{letter}"


@cache
def _outlines() -> dict[str, NDArray]:
    """Longitudes and latitudes, `(2, points)`, with NaN between lines. See outlines.md."""
    outlines = {}
    with (files(__package__) / "outlines.npz").open("rb") as file, np.load(file) as packed:
        for name in ("land", *_OUTLINE_STYLES):
            points = packed[name].cumsum(axis=1) / 100
            outlines[name] = np.insert(points, packed[f"{name}_lengths"].cumsum(), np.nan, axis=1)
    return outlines
