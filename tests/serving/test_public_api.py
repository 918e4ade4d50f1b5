"""Named sources, written outputs, the async client, and callers with no code of ours."""

import asyncio
import base64
import json
import shutil
import subprocess
import sys
import threading

import numpy as np
import pytest
import xarray as xr

from latentcast import AsyncClient, Client, Forecaster
from latentcast.errors import InputError, NotFoundError
from latentcast.wire.status import ForbiddenError
from tests.serving import calls, stacks
from tests.support import tiny

ANALYSIS = tiny.analysis(times=3)
STARTS = "2024-01-01T00/2024-01-01T18/6h"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("operator")
    hectopascals = ANALYSIS.assign(msl=(ANALYSIS.msl / 100).assign_attrs(units="hPa"))
    hectopascals.to_netcdf(folder / "in.nc")
    (folder / "out").mkdir()
    return folder


@pytest.fixture(scope="module")
def stack(split, folder):
    settings = {"sources": {"era": str(folder / "in.nc")}, "output": str(folder / "out")}
    with stacks.gateway(split, split.store.named("tiny"), **settings) as stack:
        yield stack


@pytest.fixture
def client(stack):
    with Client(stack.address) as client:
        yield client


@pytest.fixture
def local(store):
    return Forecaster("tiny", store=store.url)


def test_pipelines_and_sources_are_listed(client, local):
    assert next(iter(client.pipelines().items())) == ("tiny", "tiny@1")
    assert client.pipelines().items() >= local.pipelines().items() >= {("twin@1", "twin@1")}
    assert client.sources() == ["era"]


@pytest.mark.parametrize("options", [{}, {"init": STARTS, "variables": "msl"}])
def test_a_named_source_gives_what_its_file_would(client, local, folder, options):
    expected = local.forecast(folder / "in.nc", "12h", **options)
    assert "hPa" in expected.attrs["conversions"]
    xr.testing.assert_identical(client.forecast("server:ERA", "12h", **options), expected)


def test_a_named_source_can_be_encoded(client, local, folder):
    actual = client.decode(client.advance(client.encode("server:era"), "6h"))
    xr.testing.assert_equal(actual, local.forecast(folder / "in.nc", "6h"))


def test_a_caller_names_no_path(client, split, folder):
    with pytest.raises(NotFoundError, match=r"no source .* It has: era"):
        client.forecast(f"server:{folder / 'in.nc'}", "6h")
    with pytest.raises(InputError, match="format must be one of"):
        client.write_on_server(ANALYSIS, "6h", "nc/../../elsewhere.nc")
    with Client(split.address) as other, pytest.raises(ForbiddenError, match="writes no"):
        other.write_on_server(ANALYSIS, "6h")


@pytest.mark.parametrize(("named", "suffix"), [(True, "zarr"), (False, "nc")])
def test_the_server_writes_under_its_own_location(client, local, folder, named, suffix):
    inputs = "server:era" if named else folder / "in.nc"
    name = client.write_on_server(inputs, "12h", suffix, init=STARTS)
    expected = local.forecast(folder / "in.nc", "12h", init=STARTS)
    with xr.open_dataset(folder / "out" / name) as written:
        np.testing.assert_array_equal(written.msl, expected.msl)
        assert written.attrs["components"] == expected.attrs["components"]


def test_a_written_forecast_that_fails_leaves_nothing(client, folder):
    before, analysis = set((folder / "out").iterdir()), ANALYSIS.copy(deep=True)
    analysis["msl"][2, 3, 4] = np.nan
    with pytest.raises(InputError, match="NaN"):
        client.write_on_server(analysis, "6h", init=STARTS)
    stacks.eventually(lambda: set((folder / "out").iterdir()) == before, 10)


def test_the_command_names_a_source_and_has_the_server_write(stack, folder, cli):
    words = ["forecast", "server:era", "--lead", "6h", "--points", "50,7", "-o", "server:csv"]
    status, out, _ = cli(*words, "--server", stack.address)
    assert status == 0
    assert (folder / "out" / out.split()[3]).is_file()
    assert "Add --server" in cli(*words)[2]


def test_the_async_client_gives_the_same(stack, local):
    async def main():
        async with AsyncClient(stack.address) as client:
            latent = await client.advance(await client.encode(ANALYSIS), "12h")
            leads = [lead async for lead in client.stream(ANALYSIS, "12h")]
            return leads[1], *await asyncio.gather(
                client.decode(latent), client.forecast(ANALYSIS, "12h")
            )

    streamed, decoded, whole = asyncio.run(main())
    expected = local.forecast(ANALYSIS, "12h")
    xr.testing.assert_identical(whole, expected)
    for last in streamed, decoded:
        xr.testing.assert_equal(last, expected.isel(lead_time=[1]))


def test_cancelling_an_async_forecast_ends_its_call_and_no_other(stack, monkeypatch):
    stepping, free, seen = threading.Event(), threading.Event(), []
    stacks.on_step(
        monkeypatch, stack, stack.store.named("tiny"), lambda _: stepping.set() or free.wait(60)
    )
    monkeypatch.setattr(stack.servers["processor"], "_on_call", seen.append)

    async def main():
        async with AsyncClient(stack.address) as client:
            task = asyncio.create_task(client.forecast(ANALYSIS, "100d"))
            await asyncio.to_thread(stepping.wait, 60)
            task.cancel()
            await asyncio.to_thread(stacks.eventually, lambda: not any(c.is_active() for c in seen))
            free.set()
            return await client.forecast(ANALYSIS, "6h")

    try:
        assert asyncio.run(main()).sizes["lead_time"] == 1
    finally:
        free.set()


def test_clients_need_neither_torch_nor_ray(stack, folder, tmp_path):
    script = """
import sys
sys.modules["torch"] = sys.modules["ray"] = None
import asyncio, latentcast
address, analysis, path = sys.argv[1:]
latentcast.Client(address).encode(analysis).save(path)
advancing = latentcast.AsyncClient(address).advance(latentcast.KeptLatent.load(path), "6h")
print(asyncio.run(advancing).header.lead)
"""
    command = [sys.executable, "-c", script, stack.address, folder / "in.nc", tmp_path / "kept"]
    assert subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout == b"6:00:00\n"


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="grpcurl is not on PATH")
def test_grpcurl_makes_a_forecast_by_reflection(server, local):
    ((digest, values),) = calls.start_of(server.store.named("tiny")).values.items()
    tensor = {"name": digest, "dtype": "float32", "shape": values.shape}
    request = {
        "request": {"lead": "21600s", "selection": {"variables": ["msl"]}},
        "start": {"init_time": "2024-01-01T00:00:00Z", "tensors": [tensor]},
        "data": base64.b64encode(values.tobytes()).decode(),
    }
    command = ["grpcurl", "-plaintext", "-d", "@", server.address, "latentcast.v1.Gateway/Forecast"]
    reply = subprocess.run(
        command, input=json.dumps(request), stdout=subprocess.PIPE, text=True, check=True
    )
    _, frame = json.loads(f"[{reply.stdout.replace(chr(10) + '{', ',{')}]")
    actual = np.frombuffer(base64.b64decode(frame["data"]), "<f4")
    np.testing.assert_array_equal(actual, local.forecast(tiny.analysis(), "6h").msl.values.ravel())
