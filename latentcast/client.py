"""Forecasts on a server. Inputs are read and regridded here, and outputs are written here."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import AbstractContextManager
from datetime import datetime
from functools import partial
from queue import SimpleQueue
from typing import Self

import grpc

from latentcast.contract.pipeline import Pipeline
from latentcast.contract.start import Start
from latentcast.errors import LatentcastError
from latentcast.forecasting import Forecasting
from latentcast.frames import Frame
from latentcast.plan import Plan
from latentcast.v1 import forecast_pb2, gateway_pb2, pipeline_pb2
from latentcast.wire.chunks import parse, unpack
from latentcast.wire.messages import read_pipeline, write_record, write_request
from latentcast.wire.status import calling
from latentcast.wire.streams import receive_frames, send_start
from latentcast.wire.transport import CHANNEL_OPTIONS, DESCRIBE, FORECAST, checked_address

_DESCRIBE_SECONDS = 30


class Client(Forecasting):
    """Runs the server's default pipeline, or one that is published in the server's store.

    Each forecast asks the server for the pipeline, and then runs on exactly those parts. Threads
    may share a client.
    """

    def __init__(self, address: str, pipeline: str | None = None) -> None:
        self.address, self._name = checked_address(address), pipeline or ""
        self._channel = grpc.insecure_channel(f"dns:///{self.address}", CHANNEL_OPTIONS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Drop the connection, and stop any forecast that is still running on it."""
        self._channel.close()

    def describe(self) -> Pipeline:
        request = gateway_pb2.DescribeRequest(name=self._name).SerializeToString()
        with self._calling():
            reply = self._channel.unary_unary(DESCRIBE)(request, timeout=_DESCRIBE_SECONDS)
        return read_pipeline(parse(pipeline_pb2.Pipeline, reply))

    def _run(self, plan: Plan, starts: Iterable[Start]) -> Generator[Frame, None, None]:
        upload = _Upload(plan, starts)
        call = self._channel.stream_stream(FORECAST)(upload.messages())
        try:
            with self._calling():
                pieces = map(partial(unpack, forecast_pb2.FramePiece), call)
                next(pieces, None)  # The layout, which the plan already gives.
                for init_time in upload.init_times():
                    yield from receive_frames(plan, init_time, pieces)
        finally:
            call.cancel()
            upload.end()

    def _calling(self) -> AbstractContextManager[None]:
        return calling(f"the Latentcast server at {self.address}")


class _Upload:
    """Keeps the server one start ahead of the frames, so that it never waits for a round trip.

    gRPC sends from a thread of its own, but starts are read in the caller's: the libraries behind
    NetCDF and GRIB must not read in one thread while they write in another.
    """

    def __init__(self, plan: Plan, starts: Iterable[Start]) -> None:
        self._plan, self._starts = plan, iter(starts)
        self._queue: SimpleQueue[Iterator[bytes] | None] = SimpleQueue()

    def messages(self) -> Iterator[bytes]:
        record, request = write_record(self._plan.pipeline.record), self._plan.request
        head = gateway_pb2.ForecastRequest(record=record, request=write_request(request))
        yield head.SerializeToString()
        for start in iter(self._queue.get, None):
            yield from start

    def init_times(self) -> Iterator[datetime]:
        """The time of each start, once the one after it is on its way too."""
        current = self._send_next()
        while current:
            try:
                following = self._send_next()
            except (LatentcastError, OSError):
                # As in process, a bad start does not cost the good ones before it.
                yield current
                raise
            yield current
            current = following

    def end(self) -> None:
        self._queue.put(None)

    def _send_next(self) -> datetime | None:
        start = next(self._starts, None)
        self._queue.put(send_start(start) if start else None)
        return start.init_time if start else None
