"""Replicas and gateways that die or hang, and callers who stall, leave or come all at once."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
import xarray as xr

from latentcast import Client, Forecaster
from latentcast.errors import LimitError, UnavailableError
from latentcast.wire.status import DeadlineError
from tests.serving import calls, stacks
from tests.support import tiny

ANALYSIS = tiny.analysis(times=4)
STARTS = "2024-01-01T00/2024-01-01T18/6h"


def local(stack, name, *arguments, **options):
    return Forecaster(name, store=stack.store.url).forecast(*arguments, **options)


@pytest.mark.parametrize(
    ("role", "fused"),
    [("encoder", False), ("processor", False), ("decoder", False), ("processor", True)],
)
def test_a_death_in_mid_rollout_changes_nothing(store, monkeypatch, role, fused):
    pipeline, steps = store.named("rain"), itertools.count(1)
    with stacks.threaded(store, pipeline, fused, 2, metrics_port=stacks.free_port()) as stack:
        busy = []
        for _, server in stack.replicas[role]:
            monkeypatch.setattr(server, "_on_call", lambda _, server=server: busy.append(server))
        if role == "encoder":
            for engine, _ in stack.replicas[role]:

                def encode(*arguments, real=engine.encode):
                    if next(steps) == 1:
                        busy[0]._server.stop(0)
                    return real(*arguments)

                monkeypatch.setattr(engine, "encode", encode)
        else:
            # The seventh step lies inside a day's total.
            stacks.on_step(
                monkeypatch,
                stack,
                pipeline,
                lambda _: next(steps) == 7 and stacks.eventually(lambda: busy)[0]._server.stop(0),
            )
        with Client(stack.address, resume=0) as client:
            actual = client.forecast(ANALYSIS, "4d", every="24h")
        assert stacks.metric(stack, "replays_total", cause="failure") >= 1
    xr.testing.assert_identical(actual, local(stack, "rain", ANALYSIS, "4d", every="24h"))


def test_a_death_in_the_middle_of_a_frame_changes_nothing(split, wide, monkeypatch):
    from latentcast.services import roles

    frames, real, analysis = itertools.count(1), roles.send_frame, tiny.analysis(calls.WIDE)

    def send_frame(frame):
        first, *rest = real(frame)
        yield first
        if next(frames) == 2:
            raise UnavailableError("The decoder is gone.")
        yield from rest

    monkeypatch.setattr(roles, "send_frame", send_frame)
    with Client(split.address, "wide", resume=0) as client:
        actual = client.forecast(analysis, "18h")
    assert next(frames) == 5, "Only the broken lead is decoded twice."
    xr.testing.assert_identical(actual, local(split, "wide", analysis, "18h"))


def test_a_replica_that_hangs_is_left_and_then_avoided(store, monkeypatch):
    pipeline, steps, freed, hung = store.named("tiny"), itertools.count(1), threading.Event(), []

    def step(server):
        if next(steps) == 3:
            hung.append(server)
            freed.wait()

    with stacks.threaded(store, pipeline, replicas=2, limits={"hang_seconds": 1}) as stack:
        stacks.on_step(monkeypatch, stack, pipeline, step)
        try:
            with Client(stack.address, resume=0) as client:
                answers = [client.forecast(ANALYSIS, "36h") for _ in range(3)]
            assert hung[0].turns.hangs, "Serve's health check would fail, and replace it."
        finally:
            freed.set()
    for actual in answers:
        xr.testing.assert_identical(actual, local(stack, "tiny", ANALYSIS, "36h"))


@pytest.mark.parametrize("named", [False, True])
def test_a_client_resumes_on_a_new_gateway(split, monkeypatch, tmp_path, named):
    ANALYSIS.to_netcdf(tmp_path / "in.nc")
    pipeline, steps, gone = split.store.named("tiny"), itertools.count(1), threading.Event()
    settings = {"port": stacks.free_port(), "sources": {"era": str(tmp_path / "in.nc")}}
    stacks.on_step(monkeypatch, split, pipeline, lambda _: next(steps) < 7 or gone.wait(60))
    with ExitStack() as stack:
        with stacks.gateway(split, pipeline, limits={"starts": 1}, **settings) as first:
            client = stack.enter_context(Client(first.address))
            leads = client.stream("server:era" if named else ANALYSIS, "24h", init=STARTS)
            actual = [next(leads) for _ in range(6)]
        gone.set()
        stack.enter_context(stacks.gateway(split, pipeline, **settings))
        actual += leads
    expected = Forecaster("tiny", store=split.store.url).stream(ANALYSIS, "24h", init=STARTS)
    for one, wanted in zip(actual, expected, strict=True):
        xr.testing.assert_equal(one, wanted)


def test_a_client_gives_up_on_a_gateway_that_stays_away(split, monkeypatch):
    pipeline, steps, gone = split.store.named("tiny"), itertools.count(1), threading.Event()
    stacks.on_step(monkeypatch, split, pipeline, lambda _: next(steps) < 2 or gone.wait(60))
    with stacks.gateway(split, pipeline) as stack:
        leads = Client(stack.address, resume=0.3).stream(ANALYSIS, "24h")
        next(leads)
    gone.set()
    with pytest.raises(UnavailableError, match="Cannot reach the Latentcast server"):
        next(leads)


def test_stopping_lets_running_forecasts_finish_and_takes_no_more(split, monkeypatch):
    pipeline, steps, closed = split.store.named("tiny"), itertools.count(1), threading.Event()
    stacks.on_step(monkeypatch, split, pipeline, lambda _: next(steps) < 2 or closed.wait(60))

    def refused():
        with Client(stack.address) as other:
            try:
                other.describe()
            except UnavailableError:
                return True

    with ExitStack() as running, ThreadPoolExecutor(1) as pool:
        stack = running.enter_context(stacks.gateway(split, pipeline, drain_seconds=60))
        leads = Client(stack.address, resume=0).stream(ANALYSIS, "24h")
        next(leads)
        stopped = pool.submit(running.pop_all().close)
        stacks.eventually(refused)
        closed.set()
        assert len(list(leads)) == 3
        stopped.result()


def test_a_deadline_frees_the_compute_within_a_step(split, monkeypatch):
    steps, late, seen = [], threading.Event(), []
    stacks.on_step(
        monkeypatch, split, split.store.named("tiny"), lambda _: steps.append(1) or late.wait(60)
    )
    monkeypatch.setattr(split.servers["processor"], "_on_call", seen.append)
    try:
        with Client(split.address, timeout=1.5) as client, pytest.raises(DeadlineError):
            client.forecast(ANALYSIS, "100d", every="100d")
        stacks.eventually(lambda: not any(call.is_active() for call in seen))
    finally:
        late.set()
    with Client(split.address, "twin") as client:
        client.forecast(ANALYSIS, "6h")
    assert len(steps) <= 1


def test_overload_is_refused_at_once_and_passes(split, monkeypatch):
    pipeline, free = split.store.named("tiny"), threading.Event()
    stacks.on_step(monkeypatch, split, pipeline, lambda _: free.wait(60))
    for limits, text in ({"requests": 1}, "busy with 1"), ({"memory": "250KB"}, "memory is taken"):
        free.clear()
        with (
            stacks.gateway(
                split, pipeline, limits=limits, metrics_port=stacks.free_port()
            ) as stack,
            Client(stack.address) as client,
            ThreadPoolExecutor(1) as pool,
        ):
            first = pool.submit(client.forecast, ANALYSIS, "60h")
            try:
                stacks.eventually(lambda: stacks.metric(stack, "reserved_bytes"))
                with pytest.raises(LimitError, match=text):
                    client.forecast(ANALYSIS, "60h")
            finally:
                free.set()
            first.result()
            stacks.eventually(lambda: not stacks.metric(stack, "requests_in_flight"))
            # The starts of one request wait for room, where other requests would be refused.
            assert client.forecast(ANALYSIS, "60h", init=STARTS).sizes["init_time"] == 4
            assert stacks.metric(stack, "reserved_bytes") == 0


@pytest.mark.parametrize(
    ("limits", "text"),
    [
        ({"lead": "24h"}, "On this server the lead may be at most"),
        ({"memory": "20KB"}, "whole budget"),
        ({"message": "2KB"}, "larger than max"),
    ],
)
def test_an_operators_limit_is_checked_before_any_compute(split, monkeypatch, limits, text):
    seen = []
    with stacks.gateway(split, split.store.named("tiny"), limits=limits) as stack:
        monkeypatch.setattr(split.servers["encoder"], "_on_call", seen.append)
        with Client(stack.address) as client, pytest.raises(LimitError, match=text):
            client.forecast(ANALYSIS, "48h")
    assert not seen


def test_a_grid_past_the_limit_is_refused(split, wide):
    with (
        stacks.gateway(split, split.store.named("tiny"), limits={"grid_points": 1000}) as stack,
        Client(stack.address, "wide") as client,
        pytest.raises(LimitError, match="a grid of 259,920 points"),
    ):
        client.forecast(tiny.analysis(calls.WIDE), "6h")


@pytest.mark.parametrize("idle", [600, 1], ids=["waited for", "dropped"])
def test_a_stalled_client_gives_up_its_replicas_and_goes_on_later(split, wide, monkeypatch, idle):
    analysis, seen = tiny.analysis(calls.WIDE), []
    limits = {"stall_seconds": 0.2, "idle_seconds": idle}
    monkeypatch.setattr(split.servers["processor"], "_on_call", seen.append)
    with (
        stacks.gateway(split, wide, limits=limits, metrics_port=stacks.free_port()) as stack,
        Client(stack.address) as client,
    ):
        leads = client.stream(analysis, "108h")
        actual = [next(leads)]
        stacks.eventually(lambda: stacks.metric(stack, "replays_total", cause="stall"))
        stacks.eventually(lambda: not any(call.is_active() for call in seen))
        stacks.eventually(
            lambda: stacks.metric(stack, "reserved_bytes") <= (5e6 if idle > 1 else 0)
        )
        actual += leads
    expected = Forecaster("wide", store=split.store.url).stream(analysis, "108h")
    for one, wanted in zip(actual, expected, strict=True):
        xr.testing.assert_equal(one, wanted)
