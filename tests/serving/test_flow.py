"""Back-pressure and cancellation, seen by counting the processor's steps."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from latentcast import Client
from latentcast.errors import UnavailableError
from latentcast.wire.transport import WINDOW_BYTES
from tests.serving import stacks
from tests.serving.calls import WIDE as GRID
from tests.support import tiny

FRAME_BYTES = 2 * 4 * GRID.rows * GRID.columns


@pytest.fixture(params=["split", "fused"])
def stack(request):
    return request.getfixturevalue(request.param)


def on_step(monkeypatch, stack, pipeline, action):
    """Replace the long step's arithmetic with `action`."""
    network = stack.engines["processor"].networks.get(next(iter(pipeline.processors.values())))
    monkeypatch.setattr(network, "advance", lambda latent, _: action() or latent)


def test_a_stalled_client_stops_the_processor_and_holds_up_nobody(stack, wide, monkeypatch):
    steps = []
    on_step(monkeypatch, stack, wide, lambda: steps.append(1))
    # A window on each of three hops, a lead or two in hand at each stop, and one buffered.
    bound = 3 * WINDOW_BYTES // FRAME_BYTES + 10

    def settled():
        before = len(steps)
        time.sleep(1)
        return len(steps) == before or len(steps) > bound

    with Client(stack.address, "wide") as client, Client(stack.address) as other:
        leads = client.stream(tiny.analysis(GRID), "400d")
        next(leads)
        stacks.eventually(settled)
        assert len(steps) <= bound
        assert other.forecast(tiny.analysis(), "12h").sizes["lead_time"] == 2
        for _ in range(bound):
            next(leads)
        assert len(steps) > bound


def test_cancelling_stops_the_processor_even_far_from_the_next_lead(stack, monkeypatch):
    steps, stepping, cancelled = [], threading.Event(), threading.Event()

    def step():
        steps.append(1)
        stepping.set()
        cancelled.wait()

    on_step(monkeypatch, stack, stack.store.named("tiny"), step)
    calls = []
    monkeypatch.setattr(stack.servers["processor"], "_on_call", calls.append)
    with ThreadPoolExecutor(1) as pool:
        try:
            with Client(stack.address) as client:
                forecast = pool.submit(client.forecast, tiny.analysis(), "100d", every="100d")
                assert stepping.wait(60)
            with pytest.raises(UnavailableError):
                forecast.result()
            stacks.eventually(lambda: not any(call.is_active() for call in calls))
        finally:
            cancelled.set()
    with Client(stack.address, "twin") as client:
        client.forecast(tiny.analysis(), "6h")
    assert len(steps) == 1
