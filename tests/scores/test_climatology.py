from datetime import datetime

import numpy as np
import pytest
import scores.continuous
import xarray as xr

from latentcast.errors import InputError
from latentcast.scores.verification import verify
from tests.scores.builders import (
    HOUR,
    MSL,
    T2M,
    aligned,
    analyses,
    area_weights,
    forecast,
    score_of,
)

TRUTH = analyses()


def table(days=366):
    """WeatherBench 2's coarse layout, with its names, but in Celsius."""
    coordinates = {
        "hour": [0, 6, 12, 18],
        "dayofyear": np.arange(1, days + 1),
        "longitude": TRUTH.longitude.values,
        "latitude": TRUTH.latitude.values[::-1],
    }
    values = np.random.default_rng(2).normal(12, 2, [len(axis) for axis in coordinates.values()])
    array = xr.DataArray(values.astype(np.float32), coordinates, attrs={"units": "degC"})
    return xr.Dataset({"2m_temperature": array})


@pytest.mark.parametrize("stored", ["memory", "netcdf", "zarr"])
def test_acc_and_the_climatologys_rmse_from_a_table_in_other_units(stored, tmp_path):
    predicted, given = forecast(TRUTH, quantities=(MSL, T2M)), table()
    if stored == "netcdf":
        given.to_netcdf(given := tmp_path / "normals.nc")
    if stored == "zarr":
        given.to_zarr(given := tmp_path / "normals.zarr", zarr_format=2)
    result = verify(predicted, TRUTH, climatology=given)

    times = predicted.valid_time.isel(lead_time=1).dt
    normal = table()["2m_temperature"].sel(dayofyear=times.dayofyear, hour=times.hour) + 273.15
    normal = normal.sel(latitude=TRUTH.latitude).astype(float)
    observed, weights = aligned(TRUTH, predicted).t2m.isel(lead_time=1), area_weights(TRUTH)
    ours, theirs = predicted.t2m.isel(lead_time=1) - normal, observed - normal

    def mean(values):
        return values.weighted(weights).mean(["latitude", "longitude"])

    acc = (mean(ours * theirs) / np.sqrt(mean(ours**2) * mean(theirs**2))).mean()
    rmse = scores.continuous.rmse(normal, observed, weights=weights)
    score = score_of(result, "t2m")
    assert score.acc == pytest.approx(float(acc), rel=1e-6)
    assert score.climatology.rmse == pytest.approx(float(rmse), rel=1e-6)
    assert score.climatology.skill == pytest.approx(1 - score.rmse / float(rmse), rel=1e-6)
    assert score_of(result).acc is None
    assert "The climatology has nothing to compare for: msl." in result.notes


def test_a_daily_table_of_365_days_serves_every_hour_of_a_leap_year():
    truth = analyses(first=datetime(2024, 12, 30))
    daily = table(365).isel(hour=0, drop=True)
    result = verify(forecast(truth, quantities=(T2M,)), truth, climatology=daily)
    assert score_of(result, "t2m").climatology.coverage == 1


def seasons(first, steps):
    """A yearly and a daily cycle, and nothing else."""
    weather = analyses(steps=steps, first=first)[["t2m"]]
    time = weather.valid_time.dt
    cycles = 285 + 10 * np.sin(2 * np.pi * time.dayofyear / 365.25) + time.hour / 3
    return weather.assign(t2m=(0 * weather.t2m + cycles).assign_attrs(units="K"))


def test_an_averaged_climatology_follows_the_season_and_the_hour():
    truth = seasons(datetime(2024, 1, 2), 24)
    archive = seasons(datetime(2021, 11, 15), 4 * 100)
    result = verify(forecast(truth, quantities=(T2M,)), truth, climatology=archive)
    # January's mean would be 2 K out, and so would a mean over the hours.
    assert score_of(result, "t2m").climatology.rmse < 0.15


def test_an_averaged_climatology_never_sees_the_dates_being_scored():
    truth = analyses(steps=60)
    predicted = forecast(truth)
    rest = truth.sel(valid_time=truth.valid_time > predicted.valid_time.max())
    assert verify(predicted, truth, climatology=truth) == verify(predicted, truth, climatology=rest)


@pytest.mark.parametrize("archive", [analyses(10), analyses(first=datetime(2020, 7, 1))])
def test_an_archive_with_no_other_dates_of_the_season_is_refused(archive):
    with pytest.raises(InputError, match="no analyses of this season"):
        verify(forecast(TRUTH), TRUTH, climatology=archive)


def test_an_hour_that_the_climatology_lacks_is_not_filled_in():
    midnights = analyses(first=datetime(2020, 3, 1), every=24 * HOUR)
    result = verify(forecast(TRUTH, starts=4), TRUTH, climatology=midnights)
    assert score_of(result).climatology.coverage == pytest.approx(1 / 4)
