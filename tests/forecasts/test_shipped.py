"""The pipelines that ship in the package."""

import json

import numpy as np
import pytest
import xarray as xr

from examples.demo import SAMPLE
from latentcast import Forecaster
from latentcast.contract.routes import all_routes
from latentcast.store.store import SHIPPED
from latentcast.times import format_duration
from studies.errors import mean_squares

# RMSE of the linear baseline on the test dates, at 6, 24, 48 and 72 h.
LINEAR = {
    "starter": {"msl": (215, 455, 655, 723)},
    "europe": {"msl": (183, 559, 809, 915), "t2m": (1.39, 1.78, 2.34, 2.62)},
}


@pytest.mark.parametrize("name", LINEAR)
def test_every_part_is_whole_and_every_route_is_vouched_for(store, name):
    pipeline = store.named(name)
    for _, part in pipeline.record.parts():
        manifest, _ = store.weights(part)
        assert "Copernicus" in manifest.training.data
    assert all(store.vouches_for(pipeline, route) for route in all_routes(pipeline))


def test_they_stay_small():
    assert sum(path.stat().st_size for path in SHIPPED.rglob("*.*")) < 12e6


def test_two_weeks_stay_plausible_and_the_first_keeps_its_weather():
    forecast = Forecaster().forecast(SAMPLE, "14d", every="1d").isel(init_time=0)
    area = np.cos(np.deg2rad(forecast.latitude))
    assert forecast.attrs["encoder"] == "starter-encoder@1"
    assert 93_000 < forecast.msl.min() < forecast.msl.max() < 107_000
    assert abs(forecast.msl.weighted(area).mean(["latitude", "longitude"]) - 101_150).max() < 200
    # In the second week it fades toward the season's climate, as training for least error asks.
    assert forecast.msl[:7].diff("lead_time").std(["latitude", "longitude"]).min() > 100


def test_starter_can_drive_europe(tmp_path):
    start = xr.load_dataset(SAMPLE)[["msl"]]
    Forecaster().write(start, "72h", globe := tmp_path / "global.nc")
    start["t2m"] = xr.full_like(start.msl, 279).drop_attrs(deep=False).assign_attrs(units="K")
    driven, alone = (Forecaster("europe").forecast(start, "72h", boundary=b) for b in (globe, None))
    assert "europe-boundary-2@1" in driven.attrs["components"]
    driver = xr.load_dataset(globe).msl.interp(latitude=[42.5, 57.5], longitude=[2.5, 17.5])
    misfits = [
        abs(f.msl.interp_like(driver[0, 0]).values - driver.values).mean() for f in (driven, alone)
    ]
    assert misfits[0] < 0.5 * misfits[1]


@pytest.mark.parametrize(
    "name", ["gfs_2p5_2011011012_f120.grib2", "ifs_opendata_0p25_2025011518_f024_2t_msl.grib2"]
)
def test_a_real_file_needs_no_other_flag_and_its_southern_lows_move_east(
    real_data, cli, tmp_path, name
):
    assert (
        cli("forecast", real_data / "files" / name, "--lead", "72h", "-o", tmp_path / "f.zarr")[0]
        == 0
    )
    storms = xr.open_zarr(tmp_path / "f.zarr").msl[0].sel(latitude=slice(-45, -60)).values
    storms = storms - storms.mean(-1, keepdims=True)
    shifts = range(-8, 9)
    matches = [(np.roll(storms[:-4], shift, -1) * storms[4:]).sum() for shift in shifts]
    assert 2 <= shifts[np.argmax(matches)] <= 7, "5 to 17 degrees a day"


@pytest.mark.parametrize(
    ("name", "path", "starts"),
    [
        ("starter", "era5_global_2p5.nc", "2026-02-05T00/2026-02-11T18/6h"),
        pytest.param(
            "europe",
            "era5_europe_1deg/2023.nc",
            "2023-01-01T00/2023-12-28T18/6h",
            marks=pytest.mark.system,
        ),
    ],
)
def test_verify_gives_the_test_scores_of_the_manifest(
    real_data, store, cli, tmp_path, name, path, starts
):
    truth = real_data / "series" / path
    Forecaster(name).write(truth, "72h", tmp_path / "f.nc", init=starts)
    report = json.loads(cli("verify", tmp_path / "f.nc", "--truth", truth, "--json")[1])
    scores = {(s["variable"], s["lead"]): s for s in report["scores"]}
    for entry in store.named(name).decoders[0].training.test_scores:
        found = scores[entry.variable, format_duration(entry.lead)]
        assert found["rmse"] == pytest.approx(entry.rmse, rel=1e-3)
    for variable, bounds in LINEAR[name].items():
        for lead, bound in zip(("6h", "24h", "48h", "72h"), bounds, strict=True):
            assert scores[variable, lead]["rmse"] < bound


@pytest.mark.system
def test_bf16_costs_under_a_percent_of_rmse_at_every_lead(real_data):
    truth = xr.load_dataset(real_data / "series" / "era5_global_2p5.nc")[["msl"]]
    errors = []
    for precision in ("fp32", "bf16"):
        forecaster = Forecaster(precision=precision)
        forecast = forecaster.forecast(
            truth, "72h", init="2026-02-05/2026-02-11T18/6h", variables="msl"
        )
        errors.append(np.sqrt(mean_squares(forecast, truth).mean("init_time")))
    cost = float((errors[1] / errors[0] - 1).max())
    print(f"bf16 costs at most {cost:.3%} of RMSE")
    assert not errors[0].equals(errors[1])
    assert cost < 0.01
