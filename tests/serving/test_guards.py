"""What would otherwise end as a wrong forecast, a leak or a wait without end."""

import asyncio
import uuid
from pathlib import Path

import grpc
import pytest
import xarray as xr
from grpc_health.v1 import health_pb2, health_pb2_grpc

from latentcast import Client
from latentcast.errors import AlreadyExistsError, IncompatibleError, InputError, UnavailableError
from latentcast.services.peers import Peers
from latentcast.v1.gateway_pb2 import ForecastRequest
from latentcast.wire import transport
from latentcast.wire.status import LostError
from latentcast.wire.streams import receive_frame, send_start
from latentcast_gateway import replicas
from latentcast_gateway.metrics import Metrics
from latentcast_gateway.settings import Settings
from tests.serving import calls, stacks
from tests.serving.test_deploy import running, swapped
from tests.support import tiny


def test_data_out_of_order_is_refused(split):
    (raw,) = send_start(calls.start_of(split.store.named("tiny")))
    sent = ForecastRequest.FromString(raw)
    head = ForecastRequest(request=calls.REQUEST, start=sent.start)
    first, second = (ForecastRequest(data=x) for x in (sent.data[:400], sent.data[400:]))
    assert calls.call(split.address, transport.FORECAST, [head, first, second])[-1].data
    code, text = calls.refusal(split.address, transport.FORECAST, [head, second, first])
    assert (code, "crc32" in text) == ("INVALID_ARGUMENT", True)


def test_a_fault_of_grpc_towards_a_replica_never_ends_as_ok(split, monkeypatch):
    async def fail(*_):
        raise grpc.aio.InternalError

    monkeypatch.setattr(replicas.Attempt, "call", fail)
    fields = calls.start_fields(calls.start_of(split.store.named("tiny")))
    request = ForecastRequest(request=calls.REQUEST, **fields)
    assert "InternalError" in calls.refusal(split.address, transport.FORECAST, [request])[1]


def test_only_grpc_schemes_are_taken():
    with pytest.raises(InputError, match="does not speak http"):
        Client("http://127.0.0.1:1", token="secret")


def test_a_lease_is_awaited_only_while_a_replica_lives(store, monkeypatch):
    monkeypatch.setattr(replicas, "_PULSE_SECONDS", 0.05)
    monkeypatch.setattr(replicas, "_ANSWER_SECONDS", 1)

    async def main(stack):
        pool = replicas.Replicas(Peers(stack.peers()), Settings.load(limits=limits), Metrics())
        await pool.lease("decoder")
        pool.peers.lease = lambda _: asyncio.Future()
        watch, wait = asyncio.create_task(pool.watch()), asyncio.create_task(pool.lease("decoder"))
        try:
            assert not (await asyncio.wait([wait], timeout=2))[0]
            stack.servers["decoder"].stop(0)
            await wait
        finally:
            watch.cancel()

    limits = {"recovery_seconds": 0}
    with stacks.threaded(store, store.named("tiny")) as stack:
        waiting = asyncio.run_coroutine_threadsafe(main(stack), stacks._loop())
        with pytest.raises(UnavailableError, match="No decoder has been running"):
            waiting.result(60)


def test_a_deploy_that_no_longer_loads_can_be_rolled_back(store, cli, tmp_path, monkeypatch):
    def is_serving():
        with grpc.insecure_channel(stack.address, transport.CHANNEL_OPTIONS) as channel:
            reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
        return reply.status == reply.SERVING

    monkeypatch.setenv("LATENTCAST_DEPLOY_TOKEN", stacks.DEPLOY_TOKEN)
    name, tokens = f"p{uuid.uuid4().hex[:8]}", stacks.deploy_token_file(tmp_path)
    base = tiny.publish_pipeline(store, name, hours=(6,))
    path = swapped(store, base, "decoder", tmp_path)
    with stacks.threaded(store, base, deploy_token_file=tokens) as stack:
        assert cli("deploy", path, "--server", stack.address)[0] == 0
    Path(store.url, "components", f"{name}-decoder@2", "weights.safetensors").write_bytes(b"x")
    with stacks.threaded(store, base, deploy_token_file=tokens) as stack:
        status, _, errors = cli("deploy", "twin", "--rollback", "--server", stack.address)
        assert (status, "--as" in errors, is_serving()) == (1, True, False)
        assert cli("deploy", path, "--rollback", "--server", stack.address)[0] == 0
        stacks.eventually(is_serving)
        assert running(stack) == base.record


@pytest.fixture
def client(split, tmp_path):
    tiny.analysis(times=2).to_netcdf(tmp_path / "in.nc")
    settings = {"sources": {"era": str(tmp_path / "in.nc")}, "output": str(tmp_path)}
    with (
        stacks.gateway(split, split.store.named("tiny"), **settings) as stack,
        Client(stack.address) as client,
    ):
        yield client


def replace_source(folder):
    analysis = tiny.analysis(times=2)
    analysis["msl"].values += 100
    analysis.to_netcdf(folder / "new.nc")
    (folder / "new.nc").replace(folder / "in.nc")


def test_a_replaced_source_is_not_skipped(client, tmp_path):
    for _ in range(2):
        client.write("server:era", "6h", tmp_path / "out.csv", points="0,0", skip_existing=True)
    replace_source(tmp_path)
    with pytest.raises(AlreadyExistsError, match="not made by this job"):
        client.write("server:era", "6h", tmp_path / "out.csv", points="0,0", skip_existing=True)


def test_a_replaced_source_is_not_resumed(client, tmp_path, monkeypatch):
    received = []

    def break_off_in_the_second_start(*arguments):
        received.append(receive_frame(*arguments))
        if len(received) == 4:
            replace_source(tmp_path)
            raise LostError("The call broke off.")
        return received[-1]

    monkeypatch.setattr("latentcast.client.receive_frame", break_off_in_the_second_start)
    with pytest.raises(IncompatibleError, match="changed during the forecast"):
        client.forecast("server:era", "12h", every="6h", init="2024-01-01T00/2024-01-01T06/6h")


def test_an_output_on_the_server_keeps_what_the_client_knew(client, cli, tmp_path):
    analysis = tiny.analysis(times=2)
    analysis["msl"] = (analysis.msl / 100).assign_attrs(units="hPa")
    name = client.write_on_server(analysis, "6h", "nc", init="2024-01-01T00/2024-01-01T12/6h")
    attributes = xr.load_dataset(tmp_path / name).attrs
    assert "hPa" in attributes["conversions"]
    assert "2024-01-01T12" in attributes["missing_cycles"]
    words = "server:era", "--lead", "6h", "-o", "server:nc", "--server", client.address
    status, _, errors = cli("forecast", *words, "--skip-existing")
    assert (status, "cannot apply" in errors) == (1, True)
