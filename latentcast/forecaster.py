"""Forecasts in this process."""

import os
from collections.abc import Generator, Iterable

from latentcast.contract.pipeline import Pipeline
from latentcast.contract.start import Start
from latentcast.forecasting import Forecasting
from latentcast.frames import Frame
from latentcast.plan import Plan
from latentcast.runtime.engine import Engine
from latentcast.store import DEFAULT_PIPELINE, Store


class Forecaster(Forecasting):
    """Runs one pipeline, given by name or as a file, on the versions that it has now.

    Weights load on first use and stay loaded. Threads may share a forecaster.
    """

    def __init__(
        self,
        pipeline: str | os.PathLike[str] = DEFAULT_PIPELINE,
        *,
        store: str | os.PathLike[str] | None = None,
        device: str | None = None,
        precision: str | None = None,
    ) -> None:
        self._engine = Engine(Store(store) if store else Store.default(), device, precision)
        self._pipeline = self._engine.store.resolve(pipeline)

    def describe(self) -> Pipeline:
        return self._pipeline

    def _run(self, plan: Plan, starts: Iterable[Start]) -> Generator[Frame, None, None]:
        for start in starts:
            yield from self._engine.forecast(plan, start)
