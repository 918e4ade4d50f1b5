"""The stated limits, and the memory budget. Both are checked before anything is allocated."""

import asyncio
import math
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from latentcast.contract.pipeline import Pipeline
from latentcast.errors import LimitError
from latentcast.times import format_duration
from latentcast_gateway.metrics import Metrics
from latentcast_gateway.settings import Limits


class Admission:
    def __init__(self, limits: Limits, metrics: Metrics) -> None:
        self.limits, self._requests, self._reserved = limits, 0, 0
        self._freed = asyncio.Event()
        metrics.in_flight.set_function(lambda: self._requests)
        metrics.reserved.set_function(lambda: self._reserved)

    def check(self, pipeline: Pipeline, lead: timedelta = timedelta(0), members: int = 1) -> None:
        limits = self.limits
        if lead > limits.lead:
            raise LimitError(
                f"On this server the lead may be at most {format_duration(limits.lead)}."
            )
        if members > limits.members:
            raise LimitError(f"On this server a latent may hold at most {limits.members} members.")
        points = max(math.prod(manifest.grid.shape) for manifest in pipeline.manifests.values())
        if points > limits.grid_points:
            raise LimitError(
                f"{pipeline.record.name} has a grid of {points:,} points, and this server's limit "
                f"is {limits.grid_points:,}. Use a coarser pipeline."
            )

    @contextmanager
    def request(self) -> Iterator[None]:
        if self._requests >= self.limits.requests:
            raise LimitError(f"The server is busy with {self._requests} requests. Try again later.")
        self._requests += 1
        try:
            yield
        finally:
            self._requests -= 1

    async def reserve(self, held: int, working: int, wait: bool) -> "Reservation":
        """`held` bytes for the whole job, and `working` more while it computes.

        Only a request that has been let in already may `wait`.
        """
        size, budget = held + working, self.limits.memory
        if size > budget:
            raise LimitError(
                f"This needs {size / 2**20:,.1f} MiB, and the server's whole budget is "
                f"{budget / 2**20:,.1f} MiB. Choose fewer variables or levels."
            )
        if not wait and self._reserved + size > budget:
            raise LimitError("The server's memory is taken by other requests. Try again later.")
        await self.take(size)
        return Reservation(self, held, working)

    async def take(self, size: int) -> None:
        while self._reserved + size > self.limits.memory:
            self._freed.clear()
            await self._freed.wait()
        self._reserved += size

    def give(self, size: int) -> None:
        self._reserved -= size
        self._freed.set()


class Reservation:
    """Those that rest cannot block each other for good: the last one in found room beside all."""

    def __init__(self, admission: Admission, held: int, working: int) -> None:
        self._admission, self._held, self._working = admission, held, working
        self._resting = False

    async def work(self) -> None:
        if self._resting:
            await self._admission.take(self._working)
            self._resting = False

    def rest(self) -> None:
        if not self._resting:
            self._admission.give(self._working)
            self._resting = True

    def release(self) -> None:
        self.rest()
        self._admission.give(self._held)
        self._held = 0
