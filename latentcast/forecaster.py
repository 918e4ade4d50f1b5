"""Forecasts in this process."""

import os
from collections.abc import Generator, Iterable
from datetime import timedelta

from torch import Tensor

from latentcast.contract.latent import Latent
from latentcast.contract.pipeline import Pipeline, Record
from latentcast.contract.start import Start
from latentcast.forecasting import Forecasting
from latentcast.frames import Frame
from latentcast.job import Job
from latentcast.kept import RawLatent
from latentcast.plan import Plan
from latentcast.runtime.engine import Engine
from latentcast.runtime.raw import from_bytes, to_bytes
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

    def pipelines(self) -> dict[str, str]:
        return {
            name: name for name in (self._pipeline.record.name, *self._engine.store.pipeline_refs())
        }

    def _load(self, record: Record) -> Pipeline:
        return (
            self._pipeline if record == self._pipeline.record else self._engine.store.load(record)
        )

    def _encode(self, job: Job) -> RawLatent:
        return _raw(self._engine.encode(job.plan.pipeline, job.read(job.starts.times[0])))

    def _advance(self, pipeline: Pipeline, latent: RawLatent, lead: timedelta) -> RawLatent:
        return _raw(next(self._engine.advance(pipeline, _tensors(pipeline, latent), [lead])))

    def _decode(self, plan: Plan, latent: RawLatent) -> Frame:
        return next(self._engine.decode(plan, [_tensors(plan.pipeline, latent)]))

    def _run(self, plan: Plan, starts: Iterable[Start]) -> Generator[Frame, None, None]:
        for start in starts:
            yield from self._engine.forecast(plan, start)


def _raw(latent: Latent[Tensor]) -> RawLatent:
    return Latent(latent.header, {name: to_bytes(x) for name, x in latent.tensors.items()})


def _tensors(pipeline: Pipeline, latent: RawLatent) -> Latent[Tensor]:
    # Copied, because matrix kernels may round differently at another alignment.
    return Latent(latent.header, {n: x.clone() for n, x in from_bytes(pipeline, latent).items()})
