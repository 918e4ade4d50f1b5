"""Make simulated weather with SPEEDY, the general circulation model in the `jcm` package.

    python -m venv jcm-env && jcm-env/bin/pip install -r studies/requirements-simulate.txt
    jcm-env/bin/python studies/simulate.py OUT

One run from 2001-01-01 writes, under ERA5's names and units, one NetCDF file a month:

    OUT/years/     6-hourly `msl` and 850 hPa `vo`, 2.5 degrees
    OUT/hourly/    the first days again, hourly: `z t u v q` on four levels, `msl t2m tp`, 5 degrees
    OUT/static.nc  `lsm` and surface `z`, 2.5 degrees

SPEEDY has seasons, but its sunshine is a daily mean: there is no day and night, and no tide.
Arrays on the model's grid are `(..., longitude, latitude)`, south to north, top level first.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from importlib import metadata, resources
from pathlib import Path

import numpy as np
import xarray as xr
from dinosaur.spherical_harmonic import uv_nodal_to_vor_div_modal
from jcm.forcing import ForcingData
from jcm.model import Model
from jcm.physics.speedy.speedy_coords import get_speedy_coords
from jcm.physics.speedy.speedy_terms import speedy_physics
from jcm.terrain import TerrainData
from numpy.typing import NDArray
from scipy.interpolate import make_interp_spline

Array = NDArray[np.floating]

START = datetime(2001, 1, 1)
SPIN_UP_DAYS = 180
STEP = timedelta(minutes=30)
LEVELS = (250.0, 500.0, 700.0, 850.0)

GAS_CONSTANT = 287.05
GRAVITY = 9.80665
EARTH_RADIUS = 6.371e6
REFERENCE_PRESSURE = 1e5
LAPSE_RATE = 0.0065
LAPSE_EXPONENT = LAPSE_RATE * GAS_CONSTANT / GRAVITY

COORDS = get_speedy_coords()
SIGMA = np.asarray(COORDS.vertical.centers)

ATTRIBUTES = {
    "z": {"units": "m2 s-2", "standard_name": "geopotential"},
    "t": {"units": "K", "standard_name": "air_temperature"},
    "u": {"units": "m s-1", "standard_name": "eastward_wind"},
    "v": {"units": "m s-1", "standard_name": "northward_wind"},
    "q": {"units": "kg kg-1", "standard_name": "specific_humidity"},
    "vo": {"units": "s-1", "standard_name": "atmosphere_relative_vorticity"},
    "msl": {"units": "Pa", "standard_name": "air_pressure_at_mean_sea_level"},
    "lsm": {"units": "1", "standard_name": "land_binary_mask"},
    "t2m": {
        "units": "K",
        "long_name": "2 metre temperature",
        "comment": "SPEEDY's near-surface air temperature, which its surface fluxes use: "
        "extrapolated down from the lowest model levels. It has no daily cycle.",
    },
    "tp": {"units": "m", "long_name": "Total precipitation", "cell_methods": "valid_time: sum"},
    "level": {"units": "hPa", "standard_name": "air_pressure", "positive": "down"},
    "latitude": {"units": "degrees_north", "standard_name": "latitude"},
    "longitude": {"units": "degrees_east", "standard_name": "longitude"},
    "valid_time": {"standard_name": "time"},
}


class RegularGrid:
    """A global grid, north to south, and interpolation to it from the model's Gaussian grid."""

    def __init__(self, step: float) -> None:
        self.latitudes = np.linspace(90, -90, round(180 / step) + 1)
        self.longitudes = np.arange(0.0, 360, step)
        longitudes = np.rad2deg(np.asarray(COORDS.horizontal.longitudes, float))
        latitudes = np.rad2deg(np.asarray(COORDS.horizontal.latitudes, float))
        # A meridian and its opposite make one circle, so the poles need no extrapolation.
        circle = np.concatenate([latitudes, 180 - latitudes[::-1]])
        self._weights = {
            degree: (
                _spline_weights(circle, self.latitudes, degree),
                _spline_weights(longitudes, self.longitudes, degree).T,
            )
            for degree in (1, 3)
        }

    def interpolate(self, name: str, values: Array) -> Array:
        """Returns `(..., latitude, longitude)`."""
        is_wind = name in ("u", "v")
        opposite = np.roll(values, values.shape[-2] // 2, axis=-2)[..., ::-1]
        circles = np.concatenate([values, -opposite if is_wind else opposite], axis=-1)
        # Cubic splines would overshoot the bounds of these fields.
        rows, columns = self._weights[1 if name in ("tp", "q", "lsm") else 3]
        result = rows @ circles.swapaxes(-1, -2) @ columns
        if not is_wind:
            result[..., [0, -1], :] = result[..., [0, -1], :].mean(-1, keepdims=True)
        return result.astype(np.float32)

    def dataset(self, fields: dict[str, Array], **coords: object) -> xr.Dataset:
        """`coords` are the leading dimensions, in order; a field may lack the last of them."""
        variables = {
            name: (
                [*list(coords)[: values.ndim - 2], "latitude", "longitude"],
                self.interpolate(name, values),
            )
            for name, values in fields.items()
        }
        return xr.Dataset(
            variables, {**coords, "latitude": self.latitudes, "longitude": self.longitudes}
        )


def _spline_weights(known: Array, wanted: Array, degree: int) -> Array:
    """The `(wanted, known)` matrix of a spline round a circle, in degrees."""
    identity = np.eye(len(known))
    spline = make_interp_spline(
        np.append(known, known[0] + 360), np.vstack([identity, identity[0]]), degree,
        bc_type="periodic",
    )  # fmt: skip
    return spline((wanted - known[0]) % 360 + known[0])


@dataclass(frozen=True)
class States:
    """The model's fields at some times, in SI units."""

    times: NDArray[np.datetime64]
    upper: dict[str, Array]
    """`z t u v q`, each `(time, sigma, longitude, latitude)`."""
    surface_pressure: Array
    near_surface_temperature: Array
    precipitation: Array
    """Metres in the model step that ends at each time."""

    def every(self, count: int) -> "States":
        """The last of each run of `count` times, with the precipitation of the whole run."""
        pick = slice(count - 1, None, count)
        return States(
            self.times[pick],
            {name: values[pick] for name, values in self.upper.items()},
            self.surface_pressure[pick],
            self.near_surface_temperature[pick],
            self.precipitation.reshape(-1, count, *self.precipitation.shape[1:]).sum(1),
        )

    def at_pressure(self, level: float) -> dict[str, Array]:
        """Interpolate in log-pressure to `level` hPa.

        Below the lowest model level, temperature follows the standard lapse rate, geopotential
        follows from it, and the other fields are constant.
        """
        wanted = np.log(100 * level / self.surface_pressure)
        known = np.log(SIGMA)
        below = np.searchsorted(known, wanted).clip(1, len(known) - 1)
        depth = known[below] - known[below - 1]
        weight = ((wanted - known[below - 1]) / depth).clip(0, 1)

        def pick(name: str, index: NDArray[np.intp]) -> Array:
            return np.take_along_axis(self.upper[name], index[:, None], axis=1)[:, 0]

        fields = {
            name: (1 - weight) * pick(name, below - 1) + weight * pick(name, below)
            for name in self.upper
        }
        # Hydrostatic balance bends geopotential between levels; a line would print the terrain.
        warming = pick("t", below) - pick("t", below - 1)
        fields["z"] += GAS_CONSTANT * warming * depth * weight * (1 - weight) / 2
        extra = fields["t"] * np.expm1(LAPSE_EXPONENT * (wanted - known[-1]).clip(0))
        fields["t"] += extra
        fields["z"] -= GAS_CONSTANT * extra / LAPSE_EXPONENT
        return fields

    def sea_level_pressure(self, surface_geopotential: Array) -> Array:
        """Reduce through a standard atmosphere below ground, in the manner of ECMWF's model.

        That imagined air is kept from extremes, which would put false lows under hot plateaus and
        false highs under cold ones.
        """
        surface = self.upper["t"][:, -1] * SIGMA[-1] ** -LAPSE_EXPONENT
        sea = surface + LAPSE_RATE * surface_geopotential / GRAVITY
        surface = (surface + surface.clip(255, 290.5)) / 2
        sea = np.minimum(sea.clip(surface), surface.clip(290.5))
        mean = (surface + sea) / 2
        reduced = self.surface_pressure * np.exp(surface_geopotential / (GAS_CONSTANT * mean))
        # The model resolves nothing finer than its spectral truncation; the rest is terrain noise.
        grid, anomaly = COORDS.horizontal, reduced - REFERENCE_PRESSURE
        smooth = grid.to_nodal(grid.clip_wavenumbers(grid.to_modal(anomaly)))
        return REFERENCE_PRESSURE + np.asarray(smooth)


def vorticity(u: Array, v: Array) -> Array:
    grid = COORDS.horizontal
    modal, _ = uv_nodal_to_vor_div_modal(grid, u, v)
    return np.asarray(grid.to_nodal(modal)) * grid.radius / EARTH_RADIUS


class Simulation:
    """SPEEDY at T31 on 8 levels, over climatological sea temperatures, spun up to `START`."""

    def __init__(self) -> None:
        files = resources.files("jcm") / "data/bc/t30/clim"
        terrain = TerrainData.from_file(files / "terrain.nc", COORDS)
        self._forcing = ForcingData.from_file(files / "forcing.nc", COORDS)
        self._now = START - timedelta(days=SPIN_UP_DAYS)
        self._model = Model(
            coords=COORDS,
            terrain=terrain,
            physics=speedy_physics(checkpoint_terms=False),
            time_step=STEP / timedelta(minutes=1),
            start_time=self._now.isoformat(),
        )
        # This is the ground that the dynamics feels; `terrain.phis0` is smoothed differently.
        grid = COORDS.horizontal
        height = grid.to_nodal(grid.clip_wavenumbers(grid.to_modal(terrain.orog), n=2))
        self.static = {"lsm": np.asarray(terrain.fmask), "z": GRAVITY * np.asarray(height)}
        # The default start, at rest and 288 K, has 1000 hPa on every mountain. The model would keep
        # that mass, and its sea-level pressure would stay 15 hPa too high.
        state = self._model.initial_state()
        balanced = np.log(101_200 / REFERENCE_PRESSURE) - self.static["z"] / (GAS_CONSTANT * 288)
        state.log_surface_pressure += grid.to_modal(balanced)
        self._model.bootstrap_state(state)
        self._fine, self._coarse = RegularGrid(2.5), RegularGrid(5)

    def _advance_day(self, interval: timedelta) -> States:
        day = timedelta(days=1)
        saved = self._model.resume(
            self._forcing, save_interval=f"{interval.seconds} seconds", total_time="1 day"
        )
        times = [self._now + interval * (index + 1) for index in range(day // interval)]
        self._now += day
        state, physics = saved.dynamics, saved.physics
        upper = {
            "z": state.geopotential,
            "t": state.temperature,
            "u": state.u_wind,
            "v": state.v_wind,
            "q": state.specific_humidity,
        }
        grams_a_second = physics["_convection"].precnv + physics["_condensation"].precls
        if not np.isfinite(state.temperature).all():
            raise SystemExit(f"The model blew up before {self._now}.")
        return States(
            np.array(times, "datetime64[s]"),
            {name: np.asarray(values) for name, values in upper.items()},
            np.asarray(state.normalized_surface_pressure) * REFERENCE_PRESSURE,
            np.asarray(physics["_surface_flux"].t0),
            np.asarray(grams_a_second).clip(0) * 1e-6 * STEP.seconds,
        )

    def days(self, count: int, hourly_count: int) -> Iterator[dict[str, xr.Dataset]]:
        """Each day's products, by folder, from 01:00 to the next midnight.

        The spin-up's last day comes first, as it holds the state at `START`.
        """
        for day in range(-SPIN_UP_DAYS, count):
            if -1 <= day < hourly_count:
                hours = self._advance_day(STEP).every(timedelta(hours=1) // STEP)
                yield {"hourly": self._hourly(hours), "years": self._six_hourly(hours.every(6))}
            else:
                states = self._advance_day(timedelta(hours=6))
                if day >= -1:
                    yield {"years": self._six_hourly(states)}

    def static_fields(self) -> xr.Dataset:
        return self._fine.dataset(self.static)

    def _six_hourly(self, states: States) -> xr.Dataset:
        fields = states.at_pressure(850)
        return self._fine.dataset(
            {
                "msl": states.sea_level_pressure(self.static["z"]),
                "vo": vorticity(fields["u"], fields["v"])[:, None],
            },
            valid_time=states.times,
            level=[850.0],
        )

    def _hourly(self, states: States) -> xr.Dataset:
        levels = [states.at_pressure(level) for level in LEVELS]
        fields = {name: np.stack([at[name] for at in levels], axis=1) for name in states.upper}
        fields["msl"] = states.sea_level_pressure(self.static["z"])
        fields["t2m"] = states.near_surface_temperature
        fields["tp"] = states.precipitation
        dataset = self._coarse.dataset(fields, valid_time=states.times, level=list(LEVELS))
        bounds = states.times[:, None] - np.array([1, 0], "timedelta64[h]")
        return dataset.assign_coords(time_bounds=(("valid_time", "bounds"), bounds))


def write(dataset: xr.Dataset, path: Path) -> None:
    """A reader never sees a file that is half written."""
    for name, variable in dataset.variables.items():
        variable.attrs = dict(ATTRIBUTES.get(str(name), {}))
    if "valid_time" in dataset.coords:
        dataset["valid_time"].encoding = {"units": f"hours since {START}", "dtype": "int32"}
    if "time_bounds" in dataset.coords:
        dataset["valid_time"].attrs["bounds"] = "time_bounds"
    dataset.attrs = {
        "Conventions": "CF-1.11",
        "title": "SIMULATED weather: not an analysis of the real atmosphere",
        "source": f"SPEEDY (jcm {metadata.version('jcm')}) at T31 on 8 levels, with no daily cycle",
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    dataset.to_netcdf(partial, engine="netcdf4")
    partial.replace(path)
    print(path, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Make simulated weather with SPEEDY.")
    parser.add_argument("out", type=Path, help="the folder to write in")
    parser.add_argument("--days", type=int, default=1095, help="length of the run")
    parser.add_argument("--hourly-days", type=int, default=240, help="days with hourly output")
    args = parser.parse_args()

    simulation = Simulation()
    write(simulation.static_fields(), args.out / "static.nc")
    lengths = {"years": args.days, "hourly": min(args.hourly_days, args.days)}
    pending: dict[str, list[xr.Dataset]] = {folder: [] for folder in lengths}
    for day, products in enumerate(simulation.days(args.days, lengths["hourly"])):
        midnight = START + timedelta(days=day)
        for folder, dataset in products.items():
            pending[folder].append(dataset)
            if midnight.day == 1 or day == lengths[folder]:
                month = xr.concat(pending[folder], "valid_time")
                # The closing midnight belongs to the next file.
                pending[folder] = [month.isel(valid_time=[-1])]
                if day:
                    name = f"{midnight - timedelta(days=1):%Y-%m}.nc"
                    write(month.isel(valid_time=slice(-1)), args.out / folder / name)


if __name__ == "__main__":
    main()
