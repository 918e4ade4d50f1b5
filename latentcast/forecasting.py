"""The methods that `Forecaster` and `Client` share. They differ only in where frames come from."""

import os
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from datetime import datetime, timedelta
from typing import Unpack

import xarray as xr

from latentcast.contract.pipeline import Pipeline
from latentcast.contract.start import Start
from latentcast.frames import Frame
from latentcast.job import Job, Options
from latentcast.outputs import open_output, to_dataset
from latentcast.plan import Plan
from latentcast.progress import progress_bar
from latentcast.starts import Inputs


class Forecasting(ABC):
    @abstractmethod
    def describe(self) -> Pipeline:
        """The pipeline that a forecast would use now, with its manifests."""

    @abstractmethod
    def _run(self, plan: Plan, starts: Iterable[Start]) -> Generator[Frame, None, None]:
        """Frames start by start, leads in order. Closing the generator stops the work."""

    def forecast(
        self, inputs: Inputs, lead: str | timedelta, **options: Unpack[Options]
    ) -> xr.Dataset:
        """The whole forecast, in memory."""
        job = Job.prepare(self.describe(), inputs, lead, **options)
        with closing(self._frames(job, job.starts.times)) as frames:
            return to_dataset(job.layout(), frames).assign_attrs(job.provenance())

    def stream(
        self, inputs: Inputs, lead: str | timedelta, **options: Unpack[Options]
    ) -> Iterator[xr.Dataset]:
        """The forecast lead by lead, each as soon as it is made."""
        return self._datasets(Job.prepare(self.describe(), inputs, lead, **options))

    def write(
        self,
        inputs: Inputs,
        lead: str | timedelta,
        output: str | os.PathLike[str],
        *,
        overwrite: bool = False,
        progress: bool = False,
        **options: Unpack[Options],
    ) -> Job:
        """Write the forecast lead by lead, in flat memory. A range of starts resumes."""
        job = Job.prepare(self.describe(), inputs, lead, **options)
        resume = len(job.starts.times) + len(job.starts.missing) > 1 and not overwrite
        with open_output(
            os.fspath(output), job.layout(), overwrite=overwrite, resume=resume
        ) as out:
            pending = out.pending
            total = len(pending) * len(job.plan.leads)
            with closing(self._frames(job, pending)) as frames:
                for frame in progress_bar(frames, total, "lead", progress):
                    if frame.lead == job.plan.leads[0]:
                        out.record(job.provenance())
                    out.write(frame)
        return job

    def _frames(self, job: Job, times: Sequence[datetime]) -> Generator[Frame, None, None]:
        return self._run(job.plan, map(job.read, times))

    def _datasets(self, job: Job) -> Iterator[xr.Dataset]:
        layout = None
        with closing(self._frames(job, job.starts.times)) as frames:
            for frame in frames:
                layout = layout or job.layout()
                one = {"init_times": (frame.init_time,), "leads": (frame.lead,)}
                yield to_dataset(layout.model_copy(update=one), [frame])
