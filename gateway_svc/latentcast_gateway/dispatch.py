"""Letting jobs in, and running the starts of one request side by side."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from itertools import count

from latentcast.frames import Frame
from latentcast.plan import Plan
from latentcast.store import Store
from latentcast.v1 import forecast_pb2
from latentcast.wire.chunks import Form, Piece, unpack
from latentcast.wire.messages import read_time
from latentcast.wire.streams import receive_frame, start_forms
from latentcast_gateway.admission import Admission
from latentcast_gateway.conductor import Arrays, Work, forecasting
from latentcast_gateway.relay import Relay, Shape
from latentcast_gateway.replicas import Replicas


@dataclass(frozen=True)
class Origin:
    """A start that is announced. Its bytes are fetched only once they are reserved."""

    start: forecast_pb2.Start
    fetch: Callable[[dict[str, Form]], Awaitable[Arrays]]


Origins = Callable[[Callable[[], bool]], Awaitable[Origin | None]]
"""Gives the next start, or None. Its argument says whether earlier ones are still under way."""


@dataclass(frozen=True)
class Rollout:
    plan: Plan
    init_time: datetime
    encoders: tuple[str, ...]
    relay: Relay

    async def frames(self) -> AsyncIterator[Frame]:
        leads, pieces = iter(self.plan.leads), list[Piece]()
        async for message in self.relay.messages():
            pieces.append(unpack(forecast_pb2.FramePiece, message))
            if len(pieces) == self.relay.shape.per_item:
                frame = receive_frame(self.plan, self.init_time, next(leads), iter(pieces))
                pieces.clear()
                yield frame


class Dispatch:
    def __init__(self, store: Store, admission: Admission, replicas: Replicas) -> None:
        self._store, self.admission, self._replicas = store, admission, replicas

    async def relay(
        self,
        work: Work,
        fetch: Callable[[], Awaitable[Arrays]],
        extra: int = 0,
        wait: bool = False,
    ) -> Relay:
        """Reserve the job's bytes and `extra` for what the caller makes of them, then fetch."""
        reservation = await self.admission.reserve(Shape(work).held + extra, work.working, wait)
        try:
            return Relay(work, await fetch(), reservation, self._replicas, self.admission.limits)
        except BaseException:
            reservation.release()
            raise

    async def rollouts(
        self, plan: Plan, origins: Origins, after: timedelta = timedelta(0), extra: int = 0
    ) -> AsyncGenerator[Rollout, None]:
        """In order; the first goes on from `after`. A bad start does not cost those before it."""
        ready: asyncio.Queue[Rollout | Exception | None] = asyncio.Queue()
        under_way: deque[Relay] = deque()
        finished = asyncio.Event()

        async def feed() -> None:
            for index in count():
                if (origin := await origins(lambda: bool(under_way))) is None:
                    return
                left = plan if index else plan.after(after)
                rollout = await self._admit(left, origin, extra, wait=index > 0)
                under_way.append(rollout.relay)
                ready.put_nowait(rollout)
                # A large reply could only wait for its turn, on a replica that others need.
                if is_small := rollout.relay.shape.is_small:
                    rollout.relay.begin()
                elif index:
                    rollout.relay.postpone()
                most = self.admission.limits.starts
                while len(under_way) >= (most if is_small else min(most, 2)):
                    finished.clear()
                    await finished.wait()

        async def feed_or_fail() -> None:
            try:
                await feed()
                ready.put_nowait(None)
            except Exception as error:
                ready.put_nowait(error)

        feeding = asyncio.create_task(feed_or_fail())
        try:
            while rollout := await ready.get():
                if isinstance(rollout, Exception):
                    raise rollout
                yield rollout
                self._replicas.metrics.completed(plan.pipeline, rollout.init_time)
                under_way.popleft().close()
                finished.set()
        finally:
            feeding.cancel()
            for relay in under_way:
                relay.close()

    async def _admit(self, plan: Plan, origin: Origin, extra: int, wait: bool) -> Rollout:
        forms = start_forms(plan.pipeline, origin.start)
        unmet = [route for route in plan.routes(forms) if not route.trained_together(plan.pipeline)]
        if unmet:
            await asyncio.to_thread(self._store.require_vouched, plan.pipeline, unmet)
        work = forecasting(plan, origin.start, forms)
        relay = await self.relay(work, partial(origin.fetch, forms), extra, wait)
        return Rollout(plan, read_time(origin.start.init_time), tuple(forms), relay)
