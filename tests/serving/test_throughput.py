"""Sharing encodings, spreading starts, and passing leases on."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import xarray as xr

from latentcast import Client, Forecaster
from latentcast.errors import UnavailableError
from latentcast.services import peers
from tests.serving import stacks
from tests.support import tiny


def test_requests_share_an_encoding_only_if_all_that_it_depends_on_is_equal(split, monkeypatch):
    engine, made = split.engines["encoder"], []
    monkeypatch.setattr(engine, "encode", lambda *x, real=engine.encode: made.append(1) or real(*x))
    analysis = tiny.analysis(start=tiny.START.replace(year=2011))
    changed = analysis.copy(deep=True)
    changed["msl"][0, 5, 5] += 1
    redated = analysis.assign_coords(
        valid_time=tiny.analysis(start=tiny.START.replace(year=2012)).valid_time
    )
    with Client(split.address) as client, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda lead: client.forecast(analysis, lead), ["6h", "12h", "1h", "6h"]))
    assert len(made) == 1
    for name, inputs in (
        ("tiny", analysis),
        ("tiny", changed),
        ("tiny", redated),
        ("twin", analysis),
    ):
        expected = Forecaster(name, store=split.store.url).forecast(inputs, "6h")
        with Client(split.address, name) as client:
            xr.testing.assert_identical(client.forecast(inputs, "6h"), expected)
    assert len(made) == 4


def test_the_starts_of_one_request_run_on_several_replicas_at_once(store, monkeypatch):
    pipeline, together = store.named("tiny"), threading.Barrier(2, timeout=30)
    arguments, init = (tiny.analysis(times=2), "12h"), "2024-01-01T00/2024-01-01T06/6h"
    with stacks.threaded(store, pipeline, replicas=2) as stack, Client(stack.address) as client:
        stacks.on_step(monkeypatch, stack, pipeline, lambda _: together.wait())
        actual = client.forecast(*arguments, init=init)
    xr.testing.assert_identical(
        actual, Forecaster("tiny", store=store.url).forecast(*arguments, init=init)
    )


class Application:
    """Stands in for a Serve handle whose one replica has `places` places."""

    def __init__(self, places):
        self.places, self.granted = asyncio.Semaphore(places), 0

    def options(self, **_):
        return SimpleNamespace(remote=lambda: Grant(self))


class Grant:
    def __init__(self, application):
        self.application, self.holds = application, False

    async def __anext__(self):
        await self.application.places.acquire()
        self.holds, self.application.granted = True, self.application.granted + 1
        return "127.0.0.1:1", "token"

    def cancel(self):
        if self.holds:
            self.application.places.release()


@pytest.mark.parametrize(("age", "grants"), [(0, 2), (3600, 10)])
def test_a_lease_passes_to_the_next_forecast_until_its_term_ends(age, grants):
    application = Application(2)
    pool, holding = peers.Peers({}, lambda _: application), set()

    async def forecast(index):
        lease = await pool.lease("processor")
        holding.add(index)
        assert len(holding) <= 2
        await asyncio.sleep(0)
        holding.remove(index)
        lease.granted -= age
        pool.release(lease)

    async def main():
        await asyncio.wait_for(asyncio.gather(*map(forecast, range(10))), 30)

    asyncio.run(main())
    assert application.granted == grants


def test_a_role_that_is_not_there_is_named():
    with pytest.raises(UnavailableError, match="No decoder"):
        asyncio.run(peers.Peers({}).lease("decoder"))
