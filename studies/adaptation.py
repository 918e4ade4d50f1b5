"""Every training recipe on simulated hourly weather, each scored on dates that none has seen."""

from functools import partial
from pathlib import Path

import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter

from latentcast import Forecaster
from studies.errors import gain, mean_squares, persistence, rmse
from studies.runner import Study, arguments

LEVELS = [250.0, 500.0, 850.0]
FIELDS = ["msl", "t2m", *(f"{name}@{level:g}" for name in "ztuvq" for level in LEVELS)]
SPLITS = ("data.train_until=2001-07-15", "data.validate_until=2001-07-31")
TEST_STARTS = "2001-08-01T00/2001-08-23T00/1d"
HOUR = np.timedelta64(1, "h")


def pretraining(simulated: Path) -> list[str]:
    """SPEEDY has no day and night, and half a year cannot teach the seasons: so no clock."""
    return [
        f"data.path={simulated / 'hourly'}",
        f"data.fields=[{','.join(FIELDS)}]",
        f"data.static={simulated / 'static.nc'}",
        "data.mean_as_static=true",
        "model.slabs=[400,700,1000]",
        "model.window=[3,5,5]",
        "model.forcings=[latitude]",
        *SPLITS,
    ]


def write_sources(series: xr.Dataset, folder: Path) -> dict[str, Path]:
    """Two analyses with independent errors, one of them without humidity; and an upgraded one."""
    paths = {name: folder / f"{name}.nc" for name in ("a", "b", "b_upgraded")}
    if paths["b_upgraded"].exists():
        return paths
    rng = np.random.default_rng(0)

    def degraded(truth: xr.Dataset) -> xr.Dataset:
        """With smooth noise, half as large as a day's change."""
        noisy = truth.copy(deep=True)
        for name, values in truth.data_vars.items():
            noise = rng.standard_normal(values.shape, np.float32)
            noise = gaussian_filter(noise, 1, mode=["nearest", "wrap"], axes=(-2, -1))
            size = (values - values.shift(valid_time=4)).std(["valid_time", "longitude"]) / 2
            noisy[name].values += (values.copy(data=noise / noise.std()) * size).values
        return noisy.assign(q=noisy.q.clip(min=0)) if "q" in noisy else noisy

    degraded(series).to_netcdf(paths["a"])
    degraded(series.drop_vars("q")).to_netcdf(paths["b"])
    upgraded = degraded(series.drop_vars("q"))
    for name, offset in {"t": 1.5, "t2m": 1.5, "msl": -200, "z": 200, "u": 1}.items():
        upgraded[name].values += offset
    upgraded.to_netcdf(paths["b_upgraded"])
    return paths


def main() -> None:
    args = arguments(__doc__).parse_args()
    study, hourly = Study(args.work), args.simulated / "hourly"

    def month(path: Path, hours: int) -> xr.Dataset:
        data = xr.open_dataset(path).drop_vars("time_bounds").drop_encoding().sel(level=LEVELS)
        del data.valid_time.attrs["bounds"]
        data["tp"] = data.tp.rolling(valid_time=6).sum()
        return data.isel(valid_time=slice(None, None, hours)).load()

    series = xr.concat([month(path, 6) for path in sorted(hourly.glob("*.nc"))], "valid_time")
    sources = write_sources(series.drop_vars("tp"), study.work)
    truth = month(hourly / "2001-08.nc", 1)

    def forecast(pipeline: str, lead: str, inputs: object = hourly, **options: str) -> xr.Dataset:
        forecaster = Forecaster(pipeline, store=study.store.url)
        return forecaster.forecast(inputs, lead, init=TEST_STARTS, **options)  # type: ignore[arg-type]

    errors = partial(mean_squares, truth=truth)
    growth = ("horizon.end=5d", "horizon.power=5", "scoring.lead=5d")
    study.train("pretrain", "base", *pretraining(args.simulated), "steps=1500", *growth)
    base = forecast("base", "5d")
    ours, held = errors(base), errors(persistence(base, truth))
    rows = []
    for hours in (6, 24, 72, 120):
        one, other = (e.sel(lead_time=hours * HOUR) for e in (ours, held))
        wins = int((one.mean("init_time") < other.mean("init_time")).sum())
        z500 = (rmse(e.sel(field="z@500")) for e in (one, other))
        rows.append([f"{hours} h", *z500, gain(one, other), f"{wins} of {len(FIELDS)}"])
    header = ["lead", "z500 RMSE", "persistence", "gain over all fields", "fields won"]
    study.table("Pretraining against persistence", header, rows)

    on_base = ("base=base", *SPLITS, "scoring.lead=24h")
    short = ("horizon.end=12h", "horizon.leads=2", "optimizer.lr=0.001")
    study.train("processor", "hourly", *on_base, f"data.path={hourly}", *short, "steps=500")
    longer = ("horizon.start=18h", "horizon.end=24h", "horizon.leads=2", "optimizer.lr=0.0015")
    again = ("base=hourly", "parts=hourly-processor-1h", *on_base[1:], f"data.path={hourly}")
    study.train("finetune", "hourly-tuned", *again, *longer, "steps=750", "validations=2")
    stepped = forecast("hourly-tuned", "24h", every="1h")
    start = persistence(base, truth).isel(lead_time=[0]).assign_coords(lead_time=[0 * HOUR])
    states = xr.concat([start, base.drop_vars("valid_time")], "lead_time")
    between = stepped.lead_time[stepped.lead_time % (6 * HOUR) != 0 * HOUR].values
    ours, theirs = errors(stepped.sel(lead_time=between)), errors(states.interp(lead_time=between))
    spans = {"1 to 23 h": slice(None), "1 to 5 h": slice(5), "7 to 23 h": slice(5, None)}
    rows = [
        [f"1 h processor, {k}", "interpolation", gain(ours[:, s], theirs[:, s])]
        for k, s in spans.items()
    ]

    def blend(b: str) -> list[str]:
        paths = f"sources.a.path={sources['a']}", f"sources.b.path={sources[b]}"
        return [*paths, f"data.target={hourly}", *on_base[1:]]

    study.train("encoder", "blend", "base=base", *blend("b"), "steps=500")
    both = errors(forecast("blend", "24h", {name: sources[name] for name in "ab"}))
    for name in "ab":
        alone = errors(forecast("blend", "24h", {name: sources[name]}))
        rows.append(["blend of two sources, to 24 h", f"source {name} alone", gain(both, alone)])

    study.train("encoder", "replaced", "base=blend", "replace=b", *blend("b_upgraded"), "steps=250")
    for label, names in (("alone", "b"), ("in the blend", "ab")):
        inputs = {name: sources["b_upgraded" if name == "b" else name] for name in names}
        new, old = (errors(forecast(pipeline, "24h", inputs)) for pipeline in ("replaced", "blend"))
        rows.append([f"replaced encoder {label}, to 24 h", "the old encoder", gain(new, old)])

    study.train("decoder", "rain", *on_base, f"data.path={hourly}", "data.outputs=tp", "steps=400")
    rain = forecast("rain", "72h", variables="tp")[["tp"]]
    # The last training month is a harder rival than all of them, since the seasons move the rain.
    usual = series[["tp"]].sel(valid_time=slice("2001-06-15", "2001-07-15")).mean("valid_time")
    ours, theirs = errors(rain), errors(usual.broadcast_like(rain))
    for hours in (6, 24, 72):
        pair = (e.sel(lead_time=hours * HOUR) for e in (ours, theirs))
        rows.append([f"precipitation decoder, {hours} h", "climatology", gain(*pair)])
    study.table("Adapting one part", ["part", "against", "RMSE lower by"], rows)


if __name__ == "__main__":
    main()
