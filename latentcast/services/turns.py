"""A replica's compute. Calls take turns at it, a step at a time."""

import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, TypeVar

import grpc

from latentcast.errors import UnavailableError
from latentcast.v1.services_pb2 import Report

T = TypeVar("T")


@dataclass(frozen=True)
class Call:
    context: grpc.ServicerContext
    request_id: str
    report: Report = field(default_factory=Report)


class Turns:
    """One thread, and so one OpenMP team. A call that waits for the network holds no turn."""

    def __init__(self) -> None:
        self._worker = ThreadPoolExecutor(1, "compute")
        self._began: float | None = None
        self.limit = math.inf
        """The seconds that one turn may take, as a gateway last gave them."""

    @property
    def hangs(self) -> bool:
        began = self._began
        return began is not None and time.monotonic() - began > self.limit

    def take(self, call: Call, work: Callable[..., T], *arguments: Any) -> T:
        def turn() -> T:
            if not call.context.is_active():
                raise UnavailableError("The call was cancelled.")
            self._began = began = time.monotonic()
            try:
                return work(*arguments)
            finally:
                self._began = None
                call.report.seconds += time.monotonic() - began

        return self._worker.submit(turn).result()
