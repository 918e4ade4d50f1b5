"""What serving costs: one hop, a whole forecast, its bytes, and many starts."""

import itertools
import multiprocessing
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import timedelta
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import grpc
import numpy as np
import psutil
import torch
import xarray as xr

from benchmarks.timing import Row, seconds, side_by_side
from latentcast import Client, Forecaster
from latentcast.contract.latent import Latent, LatentHeader
from latentcast.contract.pipeline import Pipeline
from latentcast.contract.space import Channel
from latentcast.contract.start import Start
from latentcast.forecasting import Forecasting
from latentcast.grids import LatLonGrid
from latentcast.plan import Plan, Request
from latentcast.selection import Selection
from latentcast.services.tensors import read_latents, write_latents
from latentcast.store import DEFAULT_PIPELINE, Store
from latentcast.times import parse_duration
from latentcast.v1.latent_pb2 import LatentPiece
from latentcast.wire import chunks, transport
from tests.serving.stacks import served
from tests.support import tiny

_BARE = "/benchmark.Bare/Relay"
_LEVELS = (50, 100, 150, 200, 250, 300, 400, 500, 600, 700, 850, 925, 1000)


def run(quick: bool) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        store = Store(folder)
        yield _hop(store, 3 if quick else 7)
        _publish_mid_sized(store)
        # Both start at once, since Ray spends part of its start-up waiting.
        with ThreadPoolExecutor() as pool:
            commands = served(store), served(store, "--fused")
            split, fused = pool.map(stack.enter_context, commands)
        places = {"split": split.address, "fused": fused.address}
        yield from _fourteen_days(store, places, 3 if quick else 7)
        yield from _last_byte(store, places, "24h" if quick else "72h")
        yield from _many_starts(store, split.address, 20 if quick else 200)


def _hop(store: Store, rounds: int) -> Row:
    """Both ways end with the latent in a new buffer of another process."""
    pipeline = _hop_pipeline(store)
    ours, theirs = multiprocessing.Pipe()
    sender = multiprocessing.get_context("spawn").Process(target=_send, args=(store.url, theirs))
    sender.start()
    theirs.close()
    state = _hop_latent(pipeline).tensors["state"]
    try:
        address, bare_address = ours.recv()
        with (
            grpc.insecure_channel(address, transport.CHANNEL_OPTIONS) as channel,
            grpc.insecure_channel(bare_address, [("grpc.enable_http_proxy", 0)]) as bare_channel,
        ):

            def hop() -> torch.Tensor:
                call = channel.unary_stream(transport.COLLECT)(b"")
                pieces = map(partial(chunks.unpack, LatentPiece), call)
                (latent,) = read_latents(pipeline, pieces, torch.device("cpu"))
                return latent.tensors["state"]

            def bare() -> torch.Tensor:
                buffer, filled = np.empty(state.nbytes, np.uint8), 0
                for chunk in bare_channel.unary_stream(_BARE)(b""):
                    buffer.data[filled : filled + len(chunk)] = chunk
                    filled += len(chunk)
                return torch.from_numpy(buffer).view(state.dtype).view(state.shape)

            assert torch.equal(hop(), state) and torch.equal(bare(), state)
            rate, bare_rate = (
                state.nbytes / 1e6 / t for t in side_by_side(hop, bare, rounds=rounds)
            )
    finally:
        sender.kill()
        sender.join()
    case = f"a {state.nbytes / 2**20:.0f} MiB latent, one hop"
    against = "bare grpcio: raw chunks, no protobuf"
    return Row(case, rate, "MB/s", bare_rate, against, ratio=rate / bare_rate, target=0.8)


def _hop_pipeline(store: Store) -> Pipeline:
    """A latent of the full size, 8 x 91 x 180 x 896, with the least network around it."""
    return tiny.publish_pipeline(
        store,
        "hop",
        grid=LatLonGrid.globe(181, 360),
        hours=(6,),
        width=896,
        heads=7,
        slabs=_LEVELS[-7:],
        conv_widths=(2,),
        encoder_layers=0,
        decoder_layers=0,
        anchor=False,
        dtype="bfloat16",
    )


def _hop_latent(pipeline: Pipeline) -> Latent[torch.Tensor]:
    space, (encoder,) = pipeline.space, pipeline.encoders("analysis")
    header = LatentHeader(
        space=space.id, area=space.grid, init_time=tiny.START, encoders={encoder.digest: 1}
    )
    generator = torch.Generator().manual_seed(0)
    state = torch.rand(1, *space.tensors["state"].shape, dtype=torch.bfloat16, generator=generator)
    return Latent(header, {"state": state})


def _send(store: str, parent: Connection) -> None:
    pipeline = Store(store).named("hop")
    latent = _hop_latent(pipeline)
    raw, size = latent.tensors["state"].view(torch.uint8).numpy().data.cast("B"), chunks.CHUNK_BYTES

    def hop(*_: Any) -> Iterator[bytes]:
        return write_latents(pipeline, [latent])

    def bare(*_: Any) -> Iterator[bytes]:
        return (bytes(raw[start : start + size]) for start in range(0, len(raw), size))

    servers, addresses = [], []
    for path, call, options in (
        (transport.COLLECT, hop, transport.SERVER_OPTIONS),
        (_BARE, bare, []),
    ):
        servers.append(grpc.server(ThreadPoolExecutor(1), options=options))
        handlers = {path: grpc.unary_stream_rpc_method_handler(call)}
        addresses.append(transport.listen(servers[-1], handlers, "127.0.0.1", 0))
        servers[-1].start()
    parent.send(addresses)
    parent.recv()


def _fourteen_days(store: Store, places: dict[str, str], rounds: int) -> Iterator[Row]:
    local = Forecaster(store=store.url)
    inputs = analyses(local.describe())
    with Client(places["split"]) as split, Client(places["fused"]) as fused:
        first = next(inputs)
        for client in split, fused:
            xr.testing.assert_identical(client.forecast(first, "14d"), local.forecast(first, "14d"))
        jobs = [_forecasts(each, inputs, "14d", rounds) for each in (local, split, fused)]
        baseline, *times = side_by_side(*jobs, rounds=rounds)
    for place, time, target in zip(places, times, (1.5, None), strict=True):
        yield _slowdown(f"{DEFAULT_PIPELINE}, 14 days, {place}", time, baseline, target=target)


def _publish_mid_sized(store: Store) -> None:
    """53 fields at 1 degree."""
    statistics = {
        "t": ("K", 250, 5),
        "u": ("m s-1", 0, 5),
        "v": ("m s-1", 0, 5),
        "w": ("Pa s-1", 0, 0.1),
    }
    upper_air = [
        Channel(variable=variable, level=level, units=units, mean=mean, std=std)
        for variable, (units, mean, std) in statistics.items()
        for level in _LEVELS
    ]
    tiny.publish_pipeline(
        store,
        "mid",
        grid=LatLonGrid.globe(181, 360),
        fields=(tiny.MSL, *upper_air),
        hours=(6,),
        width=128,
        heads=4,
        slabs=(250, 600, 1000),
        conv_widths=(8, 16, 32),
    )


def _last_byte(store: Store, places: dict[str, str], lead: str) -> Iterator[Row]:
    local = Forecaster("mid", store=store.url)
    pipeline = local.describe()
    (encoder,) = pipeline.encoders("analysis")
    # Each at a time of its own, so that none gains from an earlier one's encoding.
    values = {encoder.digest: _values(pipeline, 1)}
    starts = (Start(tiny.START + timedelta(days=day), values) for day in itertools.count())
    for variables in ("msl", "t@850", "u@250", "v@250"), None:
        plan = Plan.make(
            pipeline, Request(lead=parse_duration(lead), selection=Selection(variables=variables))
        )

        def drain(forecaster: Forecasting, plan: Plan = plan) -> None:
            deque(forecaster._run(plan, [next(starts)]), maxlen=0)

        with Client(places["split"], "mid") as split, Client(places["fused"], "mid") as fused:
            jobs = [partial(drain, each) for each in (local, split, fused)]
            baseline, *times = side_by_side(*jobs, rounds=2)
            moved = list(map(_loopback_bytes, jobs[1:]))
        for place, time, size in zip(places, times, moved, strict=True):
            case = f"1 degree, {lead}, {len(plan.quantities)} fields, request to last byte, {place}"
            yield _slowdown(case, time, baseline, note=f"{size / 1e6:.0f} MB over all hops")


def _loopback_bytes(job: Callable[[], object]) -> int:
    """As the kernel counts them, so whatever else uses loopback meanwhile is included."""

    def sent() -> int:
        counters = psutil.net_io_counters(pernic=True)
        return sum(each.bytes_sent for name, each in counters.items() if name in ("lo", "lo0"))

    before = sent()
    job()
    return sent() - before


def _many_starts(store: Store, address: str, count: int) -> Iterator[Row]:
    local = Forecaster(store=store.url)
    analysis, inputs = _analysis(local.describe(), count), analyses(local.describe())
    times = [tiny.START + index * timedelta(hours=6) for index in range(count)]
    with Client(address) as client:
        one = side_by_side(
            *(_forecasts(each, inputs, "24h", 9) for each in (local, client)), rounds=9
        )
        many = [
            seconds(partial(each.forecast, analysis, "24h", init=times)) for each in (local, client)
        ]
    for starts, (baseline, time) in (1, one), (count, many):
        case = f"{DEFAULT_PIPELINE}, 24 h, split, each of {starts} in one call"
        yield _slowdown(case, time / starts, baseline / starts)


def analyses(pipeline: Pipeline) -> Iterator[xr.Dataset]:
    """Each with values of its own, so that no forecast gains from an earlier one's encoding."""
    first = _analysis(pipeline, 1)
    while True:
        analysis = first.copy(deep=True)
        next(iter(analysis.values())).values.flat[:8] *= np.random.default_rng().uniform(
            0.999, 1, 8
        )
        yield analysis


def _forecasts(
    forecaster: Forecasting, inputs: Iterator[xr.Dataset], lead: str, rounds: int
) -> Callable[[], object]:
    """A job for `side_by_side`, with its inputs made beforehand."""
    prepared = list(itertools.islice(inputs, rounds + 1))
    return lambda: forecaster.forecast(prepared.pop(), lead)


def _slowdown(case: str, time: float, baseline: float, **more: Any) -> Row:
    return Row(case, time, "s", baseline, "in process", time / baseline, at_most=True, **more)


def _values(pipeline: Pipeline, times: int) -> np.ndarray:
    """Noise about the first encoder's means, `(time, field, rows, columns)`."""
    encoder = pipeline.encoders(next(iter(pipeline.record.sources)))[0]
    mean, std = np.array([[c.mean, c.std] for c in encoder.fields]).T[..., None, None]
    noise = np.random.default_rng(0).uniform(-1, 1, (times, len(mean), *encoder.grid.shape))
    return (mean + std * noise).astype(np.float32)


def _analysis(pipeline: Pipeline, times: int) -> xr.Dataset:
    """For an encoder whose upper-air fields are all at 850 hPa."""
    encoder = pipeline.encoders(next(iter(pipeline.record.sources)))[0]
    analysis = tiny.analysis(encoder.grid, times)
    fields = {}
    for channel, values in zip(
        encoder.fields, _values(pipeline, times).swapaxes(0, 1), strict=True
    ):
        like = analysis["t" if channel.level else "msl"]
        fields[channel.variable] = (like.dims, values.reshape(like.shape), {"units": channel.units})
    return xr.Dataset(fields, analysis.coords)
