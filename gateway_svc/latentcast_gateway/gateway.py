"""The public calls. All that can be refused is refused here, before any compute."""

import asyncio
from collections.abc import AsyncIterator

import grpc
from grpc.aio import ServicerContext as Context

from latentcast.errors import InputError
from latentcast.plan import Plan
from latentcast.v1 import forecast_pb2, gateway_pb2
from latentcast.wire.chunks import Countdown, Piece, parse, unpack
from latentcast.wire.messages import read_record, read_request, write_layout, write_pipeline
from latentcast.wire.streams import start_forms
from latentcast_gateway.catalogue import Catalogue
from latentcast_gateway.conductor import Conductor, Encoded


class Gateway:
    def __init__(self, catalogue: Catalogue, conductor: Conductor) -> None:
        self._catalogue, self._conductor = catalogue, conductor

    async def describe(self, request: bytes, _: Context) -> bytes:
        name = parse(gateway_pb2.DescribeRequest, request).name
        pipeline = await asyncio.to_thread(self._catalogue.named, name)
        return write_pipeline(pipeline).SerializeToString()

    async def forecast(self, _: object, context: Context) -> None:
        first = await _read(context)
        if first is None or not first.message.HasField("request"):
            raise InputError("The first message of a forecast must hold its request.")
        plan = await asyncio.to_thread(self._plan, first.message)
        await context.write(forecast_pb2.FramePiece(layout=write_layout(plan)).SerializeToString())
        for setting in ("request", "pipeline"):
            first.message.ClearField(setting)
        begun = first if first.message.HasField("start") or first.data else None
        upcoming = asyncio.create_task(self._encode_next(plan, context, begun))
        try:
            while encoded := await upcoming:
                # The next start is received and encoded while this one rolls out.
                upcoming = asyncio.create_task(self._encode_next(plan, context))
                try:
                    await self._conductor.roll_out(plan, encoded, context.write)
                finally:
                    encoded.release()
        finally:
            upcoming.cancel()
            upcoming.add_done_callback(_release)

    def _plan(self, head: gateway_pb2.ForecastRequest) -> Plan:
        if head.HasField("record"):
            pipeline = self._catalogue.recorded(read_record(head.record))
        else:
            pipeline = self._catalogue.named(head.name)
        return Plan.make(pipeline, read_request(head.request))

    async def _encode_next(
        self, plan: Plan, context: Context, first: Piece | None = None
    ) -> Encoded | None:
        first = first or await _read(context)
        if first is None:
            return None
        if first.message.HasField("request") or first.message.HasField("pipeline"):
            raise InputError("Only the first message may hold a request or a pipeline.")
        forms = start_forms(plan.pipeline, first.message.start)
        store = self._catalogue.store
        await asyncio.to_thread(lambda: store.require_vouched(plan.pipeline, plan.routes(forms)))
        data = _data(Countdown(forms, first), first, context)
        return await self._conductor.encode(plan.pipeline, first.message.start, data)


async def _read(context: Context) -> Piece | None:
    raw = await context.read()
    return None if raw is grpc.aio.EOF else unpack(gateway_pb2.ForecastRequest, raw)


async def _data(countdown: Countdown, first: Piece, context: Context) -> AsyncIterator[memoryview]:
    if first.data:
        yield first.data
    while countdown.left:
        yield countdown.take(await _read(context))


def _release(task: asyncio.Task[Encoded | None]) -> None:
    if not task.cancelled() and not task.exception() and (encoded := task.result()):
        encoded.release()
