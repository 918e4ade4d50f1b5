"""Which cycle, sources and encoder a forecast takes, through the Python API and the command."""

import subprocess
import sys
from datetime import datetime, timedelta

import pytest
import xarray as xr

from latentcast import Client, Forecaster
from latentcast.contract.pipeline import Record, Source
from latentcast.contract.routes import Check, all_routes
from latentcast.contract.space import Channel
from latentcast.errors import InputError, LimitError, UnavailableError
from latentcast.live import live_name
from tests.live.endpoints import FIELDS, HOUR
from tests.support import tiny

T = datetime(2026, 6, 10, 6)
BEFORE = T - 6 * HOUR
MINUTE = timedelta(minutes=1)
BOTH = ["gfs:latest", "ifs:latest"]
Q850 = Channel(variable="q", level=850, units="kg kg-1", mean=0.005, std=0.002)


def publish(store, name, **sources):
    """A pipeline whose sources have an encoder for each tuple of fields, like `gfs-0`."""
    base = tiny.publish_pipeline(store)
    (first,) = base.encoders("analysis")

    def encoder(name, fields, seed):
        blueprint = first.model_copy(update={"fields": fields})
        return tiny.publish_part(store, name, blueprint, first.training.run, seed=seed).part

    parts = {
        source: Source(encoders=[encoder(f"{source}-{i}", f, seed) for i, f in enumerate(choices)])
        for seed, (source, choices) in enumerate(sources.items())
    }
    pipeline = store.publish_pipeline(name, Record(**dict(base.record) | {"sources": parts}))
    for route in all_routes(pipeline):
        store.save_check(Check(route=route, margin=0, data="", period=(T, T), scores=()))
    return Forecaster(name)


@pytest.fixture
def single(store):
    tiny.publish_pipeline(store)
    return Forecaster("tiny")


@pytest.fixture
def blend(store):
    return publish(store, "blend", gfs=[(tiny.MSL, tiny.T850)], ifs=[(tiny.MSL, tiny.T850)])


def starts(forecast):
    return forecast.init_time.values.astype("M8[s]").tolist()


def saved(server, path, folder):
    (file := folder / "whole.grib2").write_bytes(server.files[path])
    return file


def test_the_command_gives_the_forecast_of_the_whole_file(server, single, cli, tmp_path, caplog):
    server.gfs(BEFORE)
    file, out = saved(server, server.gfs(T), tmp_path), tmp_path / "out.zarr"
    status, said, _ = cli("forecast", "gfs:latest", "--lead=12h", "--pipeline=tiny", "-o", out)
    assert status == 0
    assert "from 2026-06-10T06:00" in said
    assert not caplog.messages
    xr.testing.assert_equal(xr.open_dataset(out).msl, single.forecast(file, "12h").msl)
    assert {path for path, _ in server.downloads()} == {server.gfs(T)}


@pytest.mark.parametrize(
    "text", ["gfs:2026-06-10T06", "GFS:2026061006", " gfs: 10 June 2026 06Z", "gfs:20260610/06"]
)
def test_names_as_people_type_them(text):
    assert live_name(text) == ("gfs", (T,))


def test_a_file_with_such_a_name_is_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert live_name("gfs:Latest") == ("gfs", None)
    (tmp_path / "gfs:Latest").touch()
    assert live_name("gfs:Latest") is None


@pytest.mark.parametrize("fault", ["absent", "no index", "cut short", "field absent"])
def test_latest_passes_over_an_incomplete_cycle_and_says_so(server, single, caplog, fault):
    server.gfs(BEFORE)
    if fault != "absent":
        path = server.gfs(T, ["msl"] if fault == "field absent" else FIELDS)
    if fault == "no index":
        del server.files[f"{path}.idx"]
    if fault == "cut short":
        server.files[path] = server.files[path][:-9]
    forecast = single.forecast("gfs:latest", "6h")
    assert starts(forecast) == [BEFORE]
    assert "no complete analysis at 2026-06-10T06:00" in forecast.passed_over
    assert "older cycle 2026-06-10T00:00" in caplog.text
    with pytest.raises(UnavailableError, match="no complete analysis at 2026-06-10T06:00"):
        single.forecast("gfs:2026-06-10T06", "6h")


def test_latest_is_never_days_old_nor_older_for_a_failing_endpoint(server, single):
    server.gfs(T - 30 * HOUR)
    with pytest.raises(UnavailableError, match="No cycle since 2026-06-09T06:00 is complete"):
        single.forecast("gfs:latest", "6h")
    server.gfs(BEFORE)
    server.faults[server.gfs(T) + ".idx"] = [503] * 7
    with pytest.raises(UnavailableError, match="HTTP 503"):
        single.forecast("gfs:latest", "6h")


def test_the_encoder_is_the_first_with_stored_fields_and_no_partial_cycle_decides(server, store):
    forecaster = publish(store, "two", analysis=[(tiny.MSL, Q850), (tiny.MSL, tiny.T850)])
    dry = ["msl", "t@850", "r@850"]
    server.gfs(T, dry)
    assert forecaster.forecast("gfs:latest", "6h").encoder == "analysis-1@1"
    named = forecaster.forecast("gfs:latest", "6h", encoder="analysis-0")
    assert "q derived from r and t" in named.conversions
    server.gfs(BEFORE)
    forecast = forecaster.forecast("gfs:latest", "6h")
    assert (forecast.encoder, starts(forecast)) == ("analysis-0@1", [BEFORE])


def test_waiting_ends_when_the_cycle_arrives(server, single, clock):
    server.gfs(BEFORE)
    arrival = clock.now + 20 * MINUTE
    clock.events[arrival] = lambda: server.gfs(T)
    server.faults[server.gfs(BEFORE) + ".idx"] = [503] * 7
    forecast = single.forecast("gfs:latest", "6h", wait="1h")
    assert starts(forecast) == [T]
    assert "passed_over" not in forecast.attrs
    assert arrival <= clock.now <= arrival + MINUTE


def test_a_wait_is_for_a_cycle_that_falls_due_in_it_and_for_no_other(server, single, clock):
    server.gfs(T)
    assert starts(single.forecast("gfs:latest", "6h", wait="1h")) == [T]
    assert not clock.slept
    clock.events[datetime(2026, 6, 10, 15, 40)] = lambda: server.gfs(T + 6 * HOUR)
    assert starts(single.forecast("gfs:latest", "6h", wait="24h")) == [T + 6 * HOUR]
    assert clock.now == datetime(2026, 6, 10, 15, 40)


def test_after_the_wait_latest_falls_back_and_a_named_cycle_fails(server, single, clock):
    server.gfs(BEFORE)
    assert starts(single.forecast("gfs:latest", "6h", wait="150s")) == [BEFORE]
    assert clock.slept == [60, 60, 30]
    with pytest.raises(UnavailableError, match="not published"):
        single.forecast("gfs:2026-06-10T06", "6h", wait="2min")
    assert sum(clock.slept) == 270


@pytest.mark.parametrize(
    ("inputs", "options", "error", "cause"),
    [
        ("gfs:2026-06-10T03", {}, InputError, "00, 06, 12 and 18 UTC"),
        ("gfs:2026-01-01", {}, UnavailableError, "not published"),
        ("gfs:2027-01-01", {}, UnavailableError, "in the future"),
        ("ifs:2026-06-10T06", {}, InputError, "tiny-encoder@1 needs t@850"),
        ("ifs:latest", {}, InputError, "tiny-encoder@1 needs t@850"),
        ("gfs:newest", {}, InputError, "write gfs:latest"),
        ("gfs:2026-06-10T06", {"init": BEFORE}, InputError, "Different start times"),
        (BOTH, {}, InputError, "whole analysis"),
        ("gfs:latest", {"allow_missing": "ifs"}, InputError, "sources are: analysis"),
        ("gfs:latest", {"wait": "30d"}, LimitError, "longest wait"),
        ("file.nc", {}, InputError, "--wait is for live sources"),
    ],
)
def test_what_waiting_cannot_mend_is_refused_at_once(
    server, single, clock, inputs, options, error, cause
):
    for time in (BEFORE, T):
        server.ifs(time, ["msl"])
    with pytest.raises(error, match=cause):
        single.forecast(inputs, "6h", **{"wait": "1h"} | options)
    assert not clock.slept


def test_a_blend_takes_one_cycle_that_all_its_sources_have(server, blend, tmp_path):
    server.gfs(T), server.gfs(BEFORE)
    file = saved(server, server.ifs(BEFORE), tmp_path)
    forecast = blend.forecast(BOTH, "6h")
    assert (starts(forecast), forecast.encoder) == ([BEFORE], "gfs-0@1, ifs-0@1")
    assert forecast.passed_over.startswith("ifs has no complete analysis at 2026-06-10T06:00")
    mixed = blend.forecast(["gfs=gfs:latest", f"ifs={file}"], "6h")
    xr.testing.assert_equal(mixed.msl, forecast.msl)
    with pytest.raises(UnavailableError, match="ifs has no complete"):
        blend.forecast(BOTH, "6h", init=T)


@pytest.mark.parametrize("fault", ["late", "down", "file"])
def test_a_source_is_left_out_only_if_allowed_and_it_is_recorded(
    server, blend, cli, tmp_path, caplog, fault
):
    server.gfs(T), server.gfs(BEFORE)
    file, out = saved(server, server.ifs(BEFORE), tmp_path), tmp_path / "out.nc"
    if fault == "down":
        server.faults[server.ifs(T)] = [503] * 7
    inputs = ["gfs:latest", f"ifs={file}" if fault == "file" else "ifs:latest"]
    options = ["--lead=6h", "--pipeline=blend", "--allow-missing", "IFS", "-o", out]
    assert cli("forecast", *inputs, *options)[0] == 0
    forecast = xr.load_dataset(out)
    xr.testing.assert_equal(forecast.msl, blend.forecast("gfs:2026-06-10T06", "6h").msl)
    assert forecast.encoder == "gfs-0@1"
    assert forecast.left_out.startswith("ifs has no complete analysis at 2026-06-10T06:00")
    assert "Going on without ifs" in caplog.text


def test_a_source_that_may_be_missing_is_still_waited_for(server, blend, clock):
    server.gfs(T)
    clock.events[clock.now + 10 * MINUTE] = lambda: server.ifs(T)
    assert "left_out" in blend.forecast(BOTH, "6h", wait="5min", allow_missing="ifs").attrs
    assert "left_out" not in blend.forecast(BOTH, "6h", wait="1h", allow_missing="ifs").attrs
    assert sum(clock.slept) == 600
    with pytest.raises(UnavailableError, match="no complete analysis"):
        blend.forecast(BOTH, "6h", init=BEFORE, allow_missing="gfs, ifs")


def test_a_back_test_fetches_as_it_goes_lists_gaps_and_resumes(
    server, single, cli, tmp_path, monkeypatch
):
    monkeypatch.setenv("LATENTCAST_CACHE_GB", "0")
    times = [datetime(2026, 3, 1) + hours * HOUR for hours in (0, 6, 18, 24)]
    paths = [server.gfs(time) for time in times]
    stale = server.gfs(datetime(2026, 3, 1, 12))
    server.files[stale] = bytes(8) + server.files[stale]
    init, out = "2026-03-01/2026-03-02T06/6h", tmp_path / "out.zarr"

    def fetched():
        return list(dict.fromkeys(path for path, _ in server.downloads()))

    next(single.stream("gfs:", "6h", init=init))
    assert fetched() == paths[:1]
    command = ["forecast", "gfs:", "--init", init, "--lead=6h", "--pipeline=tiny", "-o", out]
    server.faults[paths[2]] = [None, None, 403, 403]
    assert cli(*command)[0] == 1
    server.log.clear()
    status, _, errors = cli(*command)
    assert (status, fetched()) == (0, paths[2:])
    assert "(2): 2026-03-01T12:00 2026-03-02T06:00" in errors
    resumed = xr.open_dataset(out)
    assert starts(resumed) == times
    xr.testing.assert_equal(resumed.msl, single.forecast(f"gfs:{init}", "6h").msl)
    server.faults[f"{paths[1]}.idx"] = [503] * 7
    with pytest.raises(UnavailableError, match="HTTP 503"):
        single.forecast("gfs:", "6h", init=init)


def test_era5_latest_is_the_last_cycle_written_and_is_marked_preliminary(server, single, clock):
    server.era5(final=2, preliminary=4, blank=[datetime(2026, 6, 2, 6)])
    forecast = single.forecast("era5:latest", "6h")
    assert starts(forecast) == [datetime(2026, 6, 4, 18)]
    assert "ERA5T" in forecast.conversions
    final = single.forecast("era5:", "6h", init="2026-06-02T05/2026-06-02T07/1h")
    assert final.missing_cycles == "2026-06-02T06:00"
    assert "ERA5T" not in final.conversions
    clock.events[clock.now + MINUTE] = lambda: server.era5(final=2, preliminary=5)
    assert starts(single.forecast("era5:2026-06-05", "6h", wait="1h")) == [datetime(2026, 6, 5)]


def test_a_client_fetches_on_its_own_side_and_sources_may_differ_by_start(server, store, blend):
    from tests.serving import stacks

    server.gfs(T), server.gfs(BEFORE), server.ifs(BEFORE)
    options = {"init": [BEFORE, T], "allow_missing": ["ifs"]}
    with stacks.threaded(store, blend.describe()) as served, Client(served.address) as client:
        remote = client.forecast(["gfs:", "ifs:"], "6h", **options)
    alone = [blend.forecast(BOTH, "6h"), blend.forecast("gfs:latest", "6h")]
    xr.testing.assert_equal(remote.msl, xr.concat([each.msl for each in alone], "init_time"))
    assert remote.inputs.endswith("without ifs at 2026-06-10T06:00")


def test_the_real_command_warns_on_standard_error(server, blend, tmp_path):
    server.gfs(datetime(2025, 6, 10))
    inputs = ["gfs:2025-06-10", "ifs:", "--allow-missing=ifs", "--wait=0", "--pipeline=blend"]
    command = ["-m", "latentcast_cli", "forecast", *inputs, "--lead=6h", "-o", tmp_path / "a.nc"]
    done = subprocess.run([sys.executable, *command], capture_output=True, text=True, check=True)
    assert done.stderr.startswith("Going on without ifs. ifs has no complete analysis at")


def test_files_alone_import_no_http_library():
    script = "import sys, latentcast.job; sys.exit('requests' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
