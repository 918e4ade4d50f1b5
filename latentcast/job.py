"""One forecast request, worked out and checked before anything is computed."""

import json
import logging
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, Self, TypedDict, Unpack

from latentcast.boundary import BoundaryFeed
from latentcast.contract.manifest import Manifest
from latentcast.contract.pipeline import Pipeline
from latentcast.contract.start import Start
from latentcast.frames import Layout
from latentcast.inputs import Archive
from latentcast.plan import Plan, Request
from latentcast.selection import Selection
from latentcast.starts import Feed, Input, Inputs, Starts
from latentcast.times import format_time, parse_duration, parse_starts, parse_time

_log = logging.getLogger("latentcast")


class Options(TypedDict, total=False):
    """The options of `latentcast forecast`, under the same names."""

    every: str | timedelta | None
    init: str | datetime | Sequence[str | datetime] | None
    encoder: str | None
    boundary: Input | Sequence[Input] | None
    wait: str | timedelta | None
    allow_missing: str | Sequence[str] | None
    variables: Any
    levels: Any
    area: Any
    points: Any


@dataclass(frozen=True)
class Job:
    plan: Plan
    starts: Starts
    boundary: BoundaryFeed | None
    _fingerprints: dict[datetime, str] = field(default_factory=dict, init=False)

    @classmethod
    def prepare(
        cls, pipeline: Pipeline, inputs: Inputs, lead: str | timedelta, **options: Unpack[Options]
    ) -> Self:
        if unknown := options.keys() - Options.__annotations__.keys():
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        every, init = options.get("every"), options.get("init")
        request = Request(
            lead=parse_duration(lead),
            every=None if every is None else parse_duration(every),
            selection=Selection.parse(
                options.get("variables"),
                options.get("levels"),
                options.get("area"),
                options.get("points"),
            ),
        )
        plan = Plan.make(pipeline, request)
        starts = Starts.find(
            pipeline,
            inputs,
            _times(init),
            options.get("encoder"),
            _wait(options.get("wait")),
            _names(options.get("allow_missing")),
        )
        _report(starts)
        if (pieces := options.get("boundary")) is None:
            return cls(plan, starts, None)
        return cls(plan, starts, BoundaryFeed.open(plan, pieces, starts.times))

    def read(self, time: datetime) -> Start:
        start = self.starts.read(time)
        if self.boundary:
            rim = {self.boundary.encoder.digest: self.boundary.read(time)[None]}
            start = Start(time, {**start.values, **rim})
        held = (start.values[digest] for digest in self._from_files if digest in start.values)
        self._fingerprints[time] = " ".join(str(zlib.crc32(values.data)) for values in held)
        return start

    @property
    def _from_files(self) -> list[str]:
        feeds = filter(None, (*self.starts.feeds.values(), self.boundary))
        return [feed.encoder.digest for feed in feeds if isinstance(feed.archive, Archive)]

    def fingerprint(self, time: datetime) -> str:
        """Of the values in files, whose names prove nothing. Live sources alone are not fetched."""
        if self._from_files and time not in self._fingerprints:
            self.read(time)
        return self._fingerprints.get(time, "")

    def layout(self) -> Layout:
        return Layout(
            init_times=self.starts.times,
            leads=self.plan.leads,
            quantities=self.plan.quantities,
            domain=self.plan.selection.domain,
            provenance=self.provenance(),
        )

    def provenance(self) -> dict[str, str]:
        """What made the forecast. Conversions are known only once a start has been read."""
        feeds: dict[str, Feed | BoundaryFeed] = {**self.starts.feeds}
        if self.boundary:
            feeds["--boundary"] = self.boundary
        encoders = [feed.encoder for feed in feeds.values()]
        record = provenance_of(self.plan, encoders)
        record["inputs"] = "; ".join(f"{s}={feed.archive.describe()}" for s, feed in feeds.items())
        if steps := [step for feed in feeds.values() for step in feed.archive.conversions]:
            record["conversions"] = "; ".join(steps)
        if self.starts.missing:
            record["missing_cycles"] = " ".join(map(format_time, self.starts.missing))
        if self.starts.passed_over:
            record["passed_over"] = " ".join(self.starts.passed_over.values())
        if left_out := self.starts.left_out:
            record["left_out"] = " ".join(why for at in left_out.values() for why in at.values())
            # It changes the values, so a resumed back-test must not take it for the same job.
            record["inputs"] += "".join(
                f"; without {source} at {format_time(time)}"
                for time, sources in left_out.items()
                for source in sources
            )
        return record


def provenance_of(plan: Plan, encoders: Sequence[Manifest]) -> dict[str, str]:
    """The parts behind a forecast, and the dates that they trained or tuned on."""
    parts = [*encoders, *plan.processors, *plan.decoders]
    runs = [part.training for part in parts]
    seen = sorted({period for run in runs for period in (*run.periods, *run.validated)})
    return {
        "pipeline": plan.pipeline.record.name,
        "pipeline_digest": plan.pipeline.record.digest,
        "encoder": ", ".join(encoder.ref for encoder in encoders),
        "components": json.dumps({part.ref: part.digest for part in parts}),
        "seen_periods": json.dumps([list(map(format_time, period)) for period in seen]),
    }


def _report(starts: Starts) -> None:
    """Say when a forecast is older, or from fewer sources, than the user may think."""
    if starts.passed_over:
        reasons = " ".join(starts.passed_over.values())
        _log.warning("Starting from the older cycle %s. %s", format_time(starts.times[0]), reasons)
    for source in sorted({source for sources in starts.left_out.values() for source in sources}):
        reasons, *more = (at[source] for at in starts.left_out.values() if source in at)
        others = f" Nor has it at {len(more)} more of the starts." if more else ""
        _log.warning("Going on without %s. %s%s", source, reasons, others)


def _wait(wait: str | timedelta | None) -> timedelta:
    return timedelta() if wait is None or wait in (0, "0") else parse_duration(wait)


def _names(sources: str | Sequence[str] | None) -> list[str]:
    text = sources if isinstance(sources, str) else ",".join(sources or ())
    return sorted(set(re.findall(r"[^,;\s]+", text.lower())))


def _times(init: str | datetime | Sequence[str | datetime] | None) -> Sequence[datetime] | None:
    if init is None:
        return None
    if isinstance(init, Sequence) and not isinstance(init, str):
        return [parse_time(time) for time in init]
    return parse_starts(init)
