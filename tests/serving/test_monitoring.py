"""Metrics and logs."""

import json
from datetime import UTC, datetime, timedelta

import grpc
import pytest

from latentcast import Client
from latentcast.errors import InputError
from latentcast.v1.gateway_pb2 import ForecastRequest
from latentcast.wire.transport import CHANNEL_OPTIONS, FORECAST
from tests.serving import calls, stacks
from tests.support import tiny


@pytest.fixture
def stack(split):
    with stacks.gateway(split, split.store.named("tiny"), metrics_port=stacks.free_port()) as stack:
        yield stack


def test_each_stage_and_each_outcome_is_counted(stack):
    with Client(stack.address) as client:
        for _ in range(2):
            client.forecast(tiny.analysis(start=datetime(2013, 1, 1)), "12h")
    with Client(stack.address, "a/b") as client, pytest.raises(InputError):
        client.describe()
    assert stacks.metric(stack, "requests_total", call="Forecast", status="OK") == 2
    assert stacks.metric(stack, "requests_total", status="INVALID_ARGUMENT") == 1
    assert stacks.metric(stack, "encodings_total", shared="true") == 1
    for role in "encoder", "processor", "decoder":
        # Warming queued too.
        for stage, count in (role, 2), (f"{role} queue", 3):
            assert stacks.metric(stack, "stage_seconds_count", stage=stage) == count
            assert stacks.metric(stack, "stage_seconds_sum", stage=stage) > 0


def test_the_age_is_that_of_the_newest_whole_forecast(stack):
    today = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0, tzinfo=None)
    with Client(stack.address) as client:
        for days in 5, 3, 9, -9:
            client.forecast(tiny.analysis(start=today - timedelta(days)), "6h")
        leads = client.stream(tiny.analysis(start=today), "400d")
        next(leads)
        leads.close()
    assert 3 <= stacks.metric(stack, "last_cycle_age_seconds", pipeline="tiny") / 86400 < 4.1


def test_drift_is_in_training_deviations(stack):
    analysis = tiny.analysis()
    analysis["t"].values[:] = tiny.T850.mean + 2 * tiny.T850.std
    with Client(stack.address) as client:
        client.forecast(analysis, "6h")

    def drift(field):
        labels = {"source": "analysis", "field": field}
        return [stacks.metric(stack, f"input_{kind}", **labels) for kind in ("shift", "spread")]

    assert drift("t@850") == pytest.approx([2, 0], abs=1e-5)
    # Waves of 1.2 and 0.72 deviations, times the cosine of latitude, whose square averages 2/3.
    assert drift("msl") == pytest.approx([0, ((1.2**2 + 0.72**2) / 3) ** 0.5], abs=0.01)


@pytest.mark.parametrize("given", ["cycle-06", 'a"\\b'])
def test_one_request_id_runs_through_every_service(split, caplog, given):
    fields = calls.start_fields(calls.start_of(split.store.named("tiny")))
    request = ForecastRequest(request=calls.REQUEST, **fields).SerializeToString()
    with grpc.insecure_channel(split.address, CHANNEL_OPTIONS) as channel:
        call = channel.unary_stream(FORECAST)(request, metadata=[("x-request-id", given)])
        assert len(list(call)) == 2
        used = dict(call.trailing_metadata())["x-request-id"]
    assert (used == given) == (given == "cycle-06")
    lines = [json.loads(r.getMessage()) for r in caplog.records if r.name == "latentcast.serving"]
    assert {(x["service"], x["event"], x["status"]) for x in lines if x["request_id"] == used} == {
        ("gateway", "Forecast", "OK"),
        ("encoder", "Encode", "OK"),
        ("processor", "Advance", "OK"),
        ("decoder", "Decode", "OK"),
    }
