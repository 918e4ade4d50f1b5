"""One forecast request, worked out and checked before anything is computed."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Self, TypedDict, Unpack

from latentcast.contract.manifest import Manifest
from latentcast.contract.pipeline import Pipeline
from latentcast.frames import Layout
from latentcast.plan import Plan, Request
from latentcast.selection import Selection
from latentcast.starts import Inputs, Starts
from latentcast.times import format_time, parse_duration, parse_starts, parse_time


class Options(TypedDict, total=False):
    """The options of `latentcast forecast`, under the same names."""

    every: str | timedelta | None
    init: str | datetime | Sequence[str | datetime] | None
    encoder: str | None
    variables: Any
    levels: Any
    area: Any
    points: Any


@dataclass(frozen=True)
class Job:
    plan: Plan
    starts: Starts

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
        return cls(plan, Starts.find(pipeline, inputs, _times(init), options.get("encoder")))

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
        feeds = self.starts.feeds
        encoders = [feed.encoder for feed in feeds.values()]
        record = provenance_of(self.plan, encoders)
        record["inputs"] = "; ".join(f"{s}={feed.archive.describe()}" for s, feed in feeds.items())
        if steps := [step for feed in feeds.values() for step in feed.archive.conversions]:
            record["conversions"] = "; ".join(steps)
        if self.starts.missing:
            record["missing_cycles"] = " ".join(map(format_time, self.starts.missing))
        return record


def provenance_of(plan: Plan, encoders: Sequence[Manifest]) -> dict[str, str]:
    """The parts behind a forecast, and the dates that they trained or tuned on."""
    parts = [*encoders, *plan.processors, *plan.decoders]
    seen = sorted({period for part in parts for period in part.training.periods})
    return {
        "pipeline": plan.pipeline.record.name,
        "pipeline_digest": plan.pipeline.record.digest,
        "encoder": ", ".join(encoder.ref for encoder in encoders),
        "components": json.dumps({part.ref: part.digest for part in parts}),
        "seen_periods": json.dumps([list(map(format_time, period)) for period in seen]),
    }


def _times(init: str | datetime | Sequence[str | datetime] | None) -> Sequence[datetime] | None:
    if init is None:
        return None
    if isinstance(init, Sequence) and not isinstance(init, str):
        return [parse_time(time) for time in init]
    return parse_starts(init)
