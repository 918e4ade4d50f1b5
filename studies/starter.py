"""Train the shipped `starter` pipeline, and show how it does in a simulated July."""

from pathlib import Path

import numpy as np
import xarray as xr

from examples.demo import SAMPLE
from latentcast import Forecaster
from studies.errors import mean_squares, persistence, rmse
from studies.runner import Study, arguments

TRAINING_DATES = slice("2025-12-01", "2026-01-28")


def shift_climate(simulated: Path, era5: Path, folder: Path) -> Path:
    """Give the simulation ERA5's December-January mean at each hour, and keep its own seasons.

    Otherwise the model could tell the two apart by their climate, and learn that real weather
    is always winter.
    """
    if folder.exists():
        return folder
    real = xr.load_dataset(era5).rename(pressure_level="level").sel(valid_time=TRAINING_DATES)
    months = sorted(simulated.glob("*.nc"))
    winters = [
        xr.load_dataset(path)
        for path in months
        if path.stem in ("2001-01", "2001-12", "2002-01", "2002-12", "2003-01")
    ]
    winter = xr.concat(winters, "valid_time").mean("valid_time")
    shift = real.groupby("valid_time.hour").mean() - winter
    draft = folder.with_suffix(".draft")
    draft.mkdir(exist_ok=True)
    for path in months:
        month = xr.load_dataset(path)
        for name in ("msl", "vo"):
            month[name] += (
                shift[name]
                .sel(hour=month.valid_time.dt.hour, drop=True)
                .drop_vars("hour")
                .drop_attrs()
            )
        month.drop_encoding().to_netcdf(draft / path.name)
    return draft.rename(folder)


def july(study: Study, forecaster: Forecaster, years: Path) -> None:
    """Forecasts from a simulated July that no run saw, beside the climates of earlier years."""

    def months(*names: str) -> xr.Dataset:
        return xr.concat([xr.load_dataset(years / f"{n}.nc")[["msl"]] for n in names], "valid_time")

    truth = months("2003-07", "2003-08")
    summer, winter = (months(f"2001-{m}", f"2002-{m}").mean("valid_time") for m in ("07", "01"))
    forecast = forecaster.forecast(truth, "14d", every="1d", init="2003-07-01/2003-07-24/1d")[
        ["msl"]
    ]
    rivals = (persistence(forecast, truth), *(x.broadcast_like(forecast) for x in (summer, winter)))
    errors = [mean_squares(rival, truth) for rival in (forecast, *rivals)]
    area = np.cos(np.deg2rad(truth.latitude))
    contrast = (winter - summer).msl
    rows = []
    for days in (1, 3, 7, 14):
        lead = np.timedelta64(days, "D")
        mean = forecast.msl.sel(lead_time=lead)
        bias = (mean - truth.msl.sel(valid_time=mean.valid_time)).mean("init_time")
        drift = float((bias * contrast * area).sum() / (contrast**2 * area).sum())
        rows.append([f"{days} d", *(rmse(e.sel(lead_time=lead)) for e in errors), f"{drift:.0%}"])
    header = ["lead", "starter", "persistence", "July's climate", "January's", "drift to January"]
    study.table("A simulated July, from msl alone: RMSE in Pa", header, rows)


def write_sample(forecaster: Forecaster, years: Path) -> None:
    """What `make demo` starts from: a day's forecast from a simulated state."""
    state = forecaster.forecast(years / "2003-12.nc", "24h", every="24h", init="2003-12-10T00")
    state = state.isel(init_time=0, lead_time=0).drop_vars(["init_time", "lead_time"])
    state.attrs = {"comment": "Made by the starter model from a simulated state. Not real weather."}
    packed = {name: {"zlib": True} for name in state.data_vars}
    state.expand_dims("valid_time").to_netcdf(SAMPLE, encoding=packed)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--era5", type=Path, required=True, help="the global 2.5 degree series")
    parser.add_argument("--ship", action="store_true", help="copy the result into the package")
    args = parser.parse_args()
    study = Study(args.work)
    years = shift_climate(args.simulated / "years", args.era5, study.work / "years")
    data = (f"data.path={args.era5}", f"data.replay.path={years}")
    study.train("starter_pretrain", "starter-pretrained", *data)
    study.train("starter_tune", "starter-tuned", *data)
    data += ("data.test_until=2026-02-14",)
    study.train("starter", "starter", *data)
    pipeline = study.train("starter_msl", "starter-msl", *data)
    for encoder in pipeline.encoders("analysis"):
        study.scores(f"From {encoder.ref}, on the test dates", encoder.training.test_scores)

    forecaster = Forecaster("starter-msl", store=study.store.url)
    july(study, forecaster, years)
    if args.ship:
        study.ship(pipeline, "starter")
        write_sample(forecaster, years)


if __name__ == "__main__":
    main()
