import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from latentcast import Forecaster
from latentcast.runtime.decoding import Decoding
from tests.support import tiny


@pytest.fixture
def forecast(store, cli, tmp_path):
    """Saves an analysis, and runs `latentcast forecast` on it with the output in `out/`."""
    tiny.publish_pipeline(store, hours=(6,))
    (tmp_path / "out").mkdir()

    def run(analysis, *words, output="f.nc", lead="12h"):
        if isinstance(analysis, xr.Dataset):
            analysis.to_netcdf(path := tmp_path / "in.nc")
            analysis = path
        target = tmp_path / "out" / output
        return cli("forecast", analysis, "--pipeline", "tiny", "--lead", lead, "-o", target, *words)

    return run


def assert_refused(result, tmp_path, *causes):
    status, _, errors = result
    assert status == 1
    assert 1 <= errors.count("\n") <= 2
    assert all(cause in errors for cause in causes), errors
    assert not list((tmp_path / "out").iterdir())


@pytest.mark.parametrize("output", ["f.nc", "f.zarr"])
def test_the_file_holds_the_forecast(forecast, tmp_path, output):
    status, message, _ = forecast(tiny.analysis(), output=output)
    assert status == 0
    assert "2024-01-01T00:00" in message
    written = xr.open_dataset(tmp_path / "out" / output, decode_timedelta=True)
    xr.testing.assert_equal(written.t, Forecaster("tiny").forecast(tiny.analysis(), "12h").t)
    assert written.attrs["inputs"] == "analysis=in.nc"


def scaled(state, factor):
    return state.assign(msl=state.msl.copy(data=state.msl.values * factor))


@pytest.mark.parametrize(
    ("spoil", "causes"),
    [
        (lambda s: s[["msl"]], ["t@850"]),
        (lambda s: s.assign(msl=s.msl.where(s.latitude != 30)), ["msl", "NaN"]),
        (lambda s: scaled(s, 0.01), ["msl", "hPa"]),
        (lambda s: s.isel(latitude=slice(2, 6), longitude=slice(0, 8)), ["60 to 15", "90 to -90"]),
    ],
)
def test_a_bad_analysis_is_refused_with_the_cause(forecast, tmp_path, spoil, causes):
    assert_refused(forecast(spoil(tiny.analysis())), tmp_path, *causes)


def test_an_unreachable_lead_is_refused(forecast, tmp_path):
    assert_refused(forecast(tiny.analysis(), lead="7h"), tmp_path, "7h", "multiple of 6h")


@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_a_truncated_file_is_refused(forecast, tmp_path, kind):
    path = tmp_path / "cut.nc"
    tiny.analysis(times=8).to_netcdf(path, format=kind)
    path.write_bytes(path.read_bytes()[:-3000])
    assert_refused(forecast(path), tmp_path, "cut.nc", "truncated")


def test_a_damaged_component_is_refused(forecast, store, tmp_path):
    path = Path(store.url, "components/tiny-decoder@1/weights.safetensors")
    path.write_bytes(path.read_bytes()[:-4] + b"\1\2\3\4")
    assert_refused(forecast(tiny.analysis()), tmp_path, "tiny-decoder@1 is damaged")


def test_an_output_is_replaced_only_when_asked(forecast, tmp_path):
    target = tmp_path / "out" / "f.nc"
    forecast(tiny.analysis())
    before = target.read_bytes()
    status, _, errors = forecast(tiny.analysis(), lead="6h")
    assert (status, "--overwrite" in errors, target.read_bytes()) == (1, True, before)
    assert forecast(scaled(tiny.analysis(), 0.01), "--overwrite")[0] == 1
    assert target.read_bytes() == before
    assert forecast(tiny.analysis(), "--overwrite", lead="6h")[0] == 0
    assert xr.load_dataset(target).sizes["lead_time"] == 1


@pytest.mark.parametrize("output", ["f.zarr", "f.nc", "{init}.nc"])
def test_a_back_test_resumes_and_lists_missing_cycles(forecast, tmp_path, monkeypatch, output):
    series, cycles = (
        tiny.analysis(times=5).drop_isel(valid_time=2),
        "2024-01-01T00/2024-01-02T00/6h",
    )
    take, taken = Decoding.take, []

    def interrupted(self, latent):
        taken.append(latent.header.init_time)
        if len(taken) == 6:
            raise KeyboardInterrupt
        return take(self, latent)

    monkeypatch.setattr(Decoding, "take", interrupted)
    assert forecast(series, "--init", cycles, output=output)[0] == 130
    status, _, errors = forecast(tmp_path / "in.nc", "--init", cycles, output=output)
    assert status == 0
    assert "missing from the input (1): 2024-01-01T12:00" in errors
    assert [time.hour for time in taken[6:]] == [18, 18, 0, 0]
    files = sorted((tmp_path / "out").iterdir())
    written = np.concatenate([xr.open_dataset(file).msl for file in files])
    np.testing.assert_array_equal(
        written, Forecaster("tiny").forecast(series, "12h", init=cycles).msl
    )


def without(packages, code):
    blocker = f"import sys; sys.modules.update(dict.fromkeys({packages.split()}))\n"
    return subprocess.run([sys.executable, "-c", blocker + code], capture_output=True, text=True)


def test_the_rollout_needs_no_service_or_file_library():
    result = without(
        "ray hydra zarr eccodes xarray grpc netCDF4",
        "import latentcast.runtime.engine, latentcast.models.weathermesh",
    )
    assert result.returncode == 0, result.stderr


def test_a_missing_extra_is_named():
    command = "['forecast', 'x', '--lead', '6h', '-o', 'x.nc']"
    result = without("torch", f"from latentcast_cli.main import main; sys.exit(main({command}))")
    assert result.returncode == 1
    assert "[torch]" in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("output", ["f.nc", "{init}.nc"])
def test_other_values_under_the_same_name_are_another_job(forecast, output):
    analysis, starts = tiny.analysis(times=2), "--init=2024-01-01T00/2024-01-01T06/6h"
    for _ in range(2):
        assert forecast(analysis, starts, output=output)[0] == 0
    analysis["msl"].values += 100
    assert "not made by this job" in forecast(analysis, starts, output=output)[2]


def test_a_forecast_step_does_not_stand_in_for_a_missing_cycle(store):
    tiny.publish_pipeline(store, hours=(6,))
    forecaster, series = Forecaster("tiny"), tiny.analysis(times=3)
    inputs = [series.drop_isel(valid_time=1), forecaster.forecast(series, "6h", init=tiny.START)]
    forecast = forecaster.forecast(inputs, "6h", init="2024-01-01T00/2024-01-01T12/6h")
    assert forecast.attrs["missing_cycles"] == "2024-01-01T06:00"
