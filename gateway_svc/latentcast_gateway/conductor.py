"""Taking one start through the services. Only tickets pass through here, never a latent."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import grpc

from latentcast.contract.manifest import Role
from latentcast.contract.pipeline import Pipeline
from latentcast.plan import Plan
from latentcast.services.peers import Lease, Peers
from latentcast.v1 import forecast_pb2, services_pb2
from latentcast.v1.latent_pb2 import LatentPiece, Ticket
from latentcast.wire import transport
from latentcast.wire.chunks import pack, parse
from latentcast.wire.messages import write_record, write_request
from latentcast.wire.status import calling


@dataclass(frozen=True)
class Encoded:
    """A latent that waits at an encoder, until it is collected or `release` is called."""

    ticket: Ticket
    release: Callable[[], object]


class Conductor:
    """Leases are taken in the order of the roles, so no two forecasts wait for each other."""

    def __init__(self, peers: Peers, fused: bool) -> None:
        self._peers, self._fused = peers, fused
        connect = partial(grpc.aio.insecure_channel, options=transport.CHANNEL_OPTIONS)
        self._channel = lru_cache(256)(connect)

    async def warm(self, pipeline: Pipeline) -> None:
        """Have one replica of each role load its parts."""
        record = write_record(pipeline.record).SerializeToString()

        async def warm(role: Role) -> None:
            lease = await self._peers.lease(role)
            with _using(lease, role):
                call = self._channel(lease.address).unary_unary(transport.WARM)
                await call(record, metadata=lease.metadata)

        roles: list[Role] = ["encoder", "processor", "decoder"]
        await asyncio.gather(*map(warm, roles[:2] if self._fused else roles))

    async def encode(
        self, pipeline: Pipeline, start: forecast_pb2.Start, data: AsyncIterator[memoryview]
    ) -> Encoded:
        head = services_pb2.EncodeRequest(
            pipeline=write_record(pipeline.record), start=start, hold=True
        )
        lease = await self._peers.lease("encoder")
        with _using(lease, "encoder"), ExitStack() as unless_done:
            encode = self._channel(lease.address).stream_stream(transport.ENCODE)
            call = encode(metadata=lease.metadata)
            unless_done.callback(call.cancel)
            await call.write(head.SerializeToString())
            # Wait for the go-ahead: a write to a call that was refused would lose the reason.
            await call.read()
            async for chunk in data:
                await call.write(pack(chunk))
            await call.done_writing()
            return Encoded(await _ticket(call, lease), unless_done.pop_all().close)

    async def roll_out(
        self, plan: Plan, encoded: Encoded, deliver: Callable[[bytes], Awaitable[None]]
    ) -> None:
        """Deliver the decoder's messages as they are. Until each is taken, no more are read."""
        record = write_record(plan.pipeline.record)
        advance = services_pb2.AdvanceRequest(
            pipeline=record, source=encoded.ticket, leads=plan.visits, hold=True
        )
        with ExitStack() as calls:
            lease = await self._peers.lease("processor")
            calls.enter_context(_using(lease, "processor"))
            # In a fused replica the lease is for the decoding, which ends last.
            stepping = Lease(lease.address) if self._fused else lease
            ticket = await _ticket(self._call(calls, stepping, transport.ADVANCE, advance), lease)
            if not self._fused:
                lease = await self._peers.lease("decoder")
                calls.enter_context(_using(lease, "decoder"))
            request = write_request(plan.request)
            decode = services_pb2.DecodeRequest(pipeline=record, source=ticket, request=request)
            async for message in self._call(calls, lease, transport.DECODE, decode):
                await deliver(message)

    def _call(self, calls: ExitStack, lease: Lease, path: str, request: Any) -> Any:
        """A call with a stream of one request, which is cancelled when `calls` closes."""
        start = self._channel(lease.address).unary_stream(path)
        call = start(request.SerializeToString(), metadata=lease.metadata)
        calls.callback(call.cancel)
        return call


@contextmanager
def _using(lease: Lease, role: Role) -> Iterator[None]:
    try:
        with calling(f"the {role}"):
            yield
    except BaseException:
        lease.abandon()
        raise


async def _ticket(call: Any, lease: Lease) -> Ticket:
    return Ticket(replica=lease.address, token=parse(LatentPiece, await call.read()).ticket.token)
