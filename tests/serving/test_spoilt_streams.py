"""Seeded property tests: a spoilt stream ends in a clear status, and the server works on."""

import random
from itertools import pairwise

import grpc
import pytest

from latentcast import Client
from latentcast.v1.forecast_pb2 import FramePiece
from latentcast.v1.gateway_pb2 import ForecastRequest, LatentRequest
from latentcast.v1.latent_pb2 import LatentPiece
from latentcast.wire import transport
from latentcast.wire.streams import announce_latent
from tests.serving import calls, stacks
from tests.support import tiny

CLEAR = {
    "INVALID_ARGUMENT",
    "RESOURCE_EXHAUSTED",
    "FAILED_PRECONDITION",
    "NOT_FOUND",
    "OUT_OF_RANGE",
}
SEEDS = range(15)


def tensors(head):
    return head.start.tensors if isinstance(head, ForecastRequest) else head.latent.tensors


def truncate(rng, stream):
    if rng.random() < 0.5:
        return stream[: rng.randrange(len(stream))]
    at = rng.randrange(len(stream))
    raw = stream[at].SerializeToString()
    return [*stream[:at], raw[: rng.randrange(len(raw))], *stream[at + 1 :]]


def reorder(rng, stream):
    """HTTP/2 keeps a stream's order, and bare data has no label: so it is the head that moves."""
    head, *rest = stream
    rng.shuffle(rest)
    rest.insert(rng.randint(1, len(rest) - 1), head)
    return rest


def oversize(rng, stream):
    if rng.random() < 0.5:
        rng.choice(stream[1:]).data += rng.randbytes(rng.choice([4096, 1 << 20]) + 20_000)
    else:
        shape = rng.choice(tensors(stream[0])).shape
        shape[rng.randrange(len(shape))] = rng.choice([1 << 16, 1 << 31, (1 << 32) - 1])
    return stream


def mislabel(rng, stream):
    tensor = rng.choice(tensors(stream[0]))
    rng.choice(
        [
            lambda: setattr(tensor, "dtype", rng.choice(["bfloat16", "float64", "", "object"])),
            lambda: setattr(tensor, "name", rng.choice(["", "other", "sha256:" + 64 * "0"])),
            tensor.shape.reverse,
            tensor.shape.pop,
            lambda: tensors(stream[0]).append(tensor),
            lambda: setattr(stream[0], "name", rng.choice(["twin", "nothing", "a/b"])),
            lambda: rng.choice(stream[1:]).MergeFrom(stream[0]),
        ]
    )()
    return stream


def corrupt(rng, stream):
    raw = bytearray(stream[0].SerializeToString())
    for _ in range(rng.randint(1, 3)):
        raw[rng.randrange(len(raw))] = rng.randrange(256)
    return [bytes(raw), *stream[1:]]


@pytest.fixture(scope="module")
def sound(server):
    """For each call, a first message and the bytes that it announces."""
    pipeline = server.store.named("tiny")
    fields = calls.start_fields(calls.start_of(pipeline))
    with Client(server.address) as client:
        latent = client.advance(client.encode(tiny.analysis()), "6h").raw(pipeline)
    start = ForecastRequest(request=calls.REQUEST, start=fields["start"]), fields["data"]
    head = LatentRequest(latent=announce_latent(pipeline, latent), lead=2 * calls.SIX)
    kept = head, b"".join(x.tobytes() for x in latent.tensors.values())
    return {
        transport.FORECAST: start,
        transport.ENCODE_ONE: start,
        transport.ADVANCE_ONE: kept,
        transport.DECODE_ONE: kept,
    }


def chunked(rng, head, data):
    cuts = [0, *sorted(rng.sample(range(1, len(data)), rng.randint(1, 6))), len(data)]
    chunks = (type(head)(data=data[a:b]) for a, b in pairwise(cuts))
    return [type(head).FromString(head.SerializeToString()), *chunks]


def data_of(server, path, stream):
    kind = FramePiece if path in (transport.FORECAST, transport.DECODE_ONE) else LatentPiece
    return b"".join(piece.data for piece in calls.call(server.address, path, stream, kind))


@pytest.mark.parametrize("spoil", [truncate, reorder, oversize, mislabel, corrupt])
def test_a_spoilt_stream_gets_a_clear_status(server, sound, spoil):
    for path, (head, data) in sound.items():
        expected = data_of(server, path, [head, type(head)(data=data)])
        for seed in SEEDS:
            rng = random.Random(f"{spoil.__name__} {path} {seed}")
            try:
                data_of(server, path, spoil(rng, chunked(rng, head, data)))
            except grpc.RpcError as error:
                code, text = error.code().name, error.details()
                is_ours = "latentcast-error" in dict(error.trailing_metadata())
                assert is_ours and code in CLEAR and "Traceback" not in text, (path, seed, text)
            else:
                # A changed byte may well give another valid request.
                assert spoil is corrupt, (path, seed)
        assert data_of(server, path, chunked(rng, head, data)) == expected != b""
    stacks.eventually(lambda: not stacks.metric(server, "reserved_bytes"))


def test_a_message_past_the_limit_is_refused(server, sound):
    head, data = sound[transport.FORECAST]
    huge = ForecastRequest(data=bytes(transport.MAX_MESSAGE_BYTES))
    assert (
        calls.refusal(server.address, transport.FORECAST, [head, huge])[0] == "RESOURCE_EXHAUSTED"
    )
    assert data_of(server, transport.FORECAST, [head, ForecastRequest(data=data)])
