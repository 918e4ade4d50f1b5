"""The one rollout plan: which steps reach which leads, and what is decoded on the way."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Self, TypeVar

import pydantic

from latentcast.contract.manifest import Manifest
from latentcast.contract.pipeline import Pipeline
from latentcast.contract.routes import Route, route_through
from latentcast.errors import InputError, LimitError
from latentcast.fields import Quantity
from latentcast.schema import Schema
from latentcast.selection import BoundSelection, Selection
from latentcast.times import Duration, format_duration

MAX_LEAD = timedelta(days=400)

_ZERO = timedelta(0)
S = TypeVar("S")


def steps_for(lead: timedelta, steps: Collection[timedelta]) -> set[timedelta]:
    """The steps that reach `lead`, taking the longest for as long as it fits."""
    used, left = set(), lead
    for step in sorted(steps, reverse=True):
        if left >= step:
            used.add(step)
            left %= step
    if left or lead < _ZERO:
        listed = " and ".join(map(format_duration, steps))
        raise InputError(
            f"A lead of {format_duration(lead)} cannot be reached in steps of {listed}. "
            f"Ask for a multiple of {format_duration(min(steps))}."
        )
    return used


def walk(
    state: S,
    leads: Iterable[timedelta],
    steps: Collection[timedelta],
    advance: Callable[[S, timedelta, timedelta], S],
) -> Iterator[S]:
    """Yield the state at each of the rising `leads`, by `advance(state, its lead, step)`.

    Short steps branch from the nearest earlier long one, so a 6-hourly state does not depend on
    whether hourly ones were asked for. One state is held for each step, whatever the lead.
    """
    ladder = sorted(steps, reverse=True)
    furthest = [(_ZERO, state)] * len(ladder)
    for lead in leads:
        steps_for(lead, ladder)
        for rung, step in enumerate(ladder):
            at, state = furthest[rung]
            while at + step <= lead:
                at, state = at + step, advance(state, at, step)
                furthest[rung:] = [(at, state)] * (len(ladder) - rung)
        yield state


class Request(Schema):
    """What is wanted from each start."""

    lead: Duration
    every: Duration | None = None
    """By default, the pipeline's longest step that divides `lead`."""
    selection: Selection = pydantic.Field(default_factory=Selection)


@dataclass(frozen=True)
class Plan:
    """A request worked out against a pipeline. Every role derives the same plan."""

    pipeline: Pipeline
    request: Request
    leads: tuple[timedelta, ...]
    """The leads of the output."""
    visits: tuple[timedelta, ...]
    """The leads that are decoded: those, and the ends of accumulation windows between them."""
    selection: BoundSelection

    @classmethod
    def make(cls, pipeline: Pipeline, request: Request) -> Self:
        steps, lead = pipeline.processors.keys(), request.lead
        if lead > MAX_LEAD:
            raise LimitError(f"The lead may be at most {MAX_LEAD.days} days.")
        if lead <= _ZERO or (request.every is not None and request.every <= _ZERO):
            raise InputError("The lead and the time between leads must be above zero.")
        steps_for(lead, steps)
        every = request.every or next((s for s in steps if not lead % s), lead)
        steps_for(every, steps)
        if lead % every:
            raise InputError(
                f"The lead {format_duration(lead)} is not a multiple of {format_duration(every)}. "
                "Change --lead or --every."
            )
        selection = request.selection.bind(pipeline.channels, pipeline.grid)
        periods = {every, *(_window(q, every, steps) for q in selection.needed if q.window)}
        visits = {period * n for period in periods for n in range(1, lead // period + 1)}
        leads = tuple(every * n for n in range(1, lead // every + 1))
        return cls(pipeline, request, leads, tuple(sorted(visits)), selection)

    @property
    def quantities(self) -> tuple[Quantity, ...]:
        """What comes out. A windowed quantity covers the whole time since the previous lead."""
        return tuple(
            Quantity(
                variable=q.variable,
                level=q.level,
                units=q.units,
                window=self.leads[0] if q.window else None,
                reduction=q.reduction,
            )
            for q in self.selection.quantities
        )

    @property
    def processors(self) -> list[Manifest]:
        ladder = self.pipeline.processors
        used = {step for lead in self.visits for step in steps_for(lead, ladder)}
        return [processor for step, processor in ladder.items() if step in used]

    @property
    def decoders(self) -> list[Manifest]:
        needed = {quantity.field for quantity in self.selection.needed}
        return [d for d in self.pipeline.decoders if any(c.field in needed for c in d.fields)]

    def routes(self, encoders: Collection[str]) -> list[Route]:
        """Every route that this forecast takes, so that a bad one is refused before it starts."""
        return [
            route_through(self.pipeline, encoders, [processor.digest], decoder.digest)
            for processor in self.processors
            for decoder in self.decoders
        ]


def _window(quantity: Quantity, every: timedelta, steps: Collection[timedelta]) -> timedelta:
    assert quantity.window
    window = format_duration(quantity.window)
    if every % quantity.window:
        raise InputError(
            f"{quantity.field} covers {window}, so it cannot be given every "
            f"{format_duration(every)}. Use --every {window}, or leave it out with --variables."
        )
    if quantity.window % min(steps):
        raise InputError(
            f"{quantity.field} covers {window}, and this pipeline has no step that short. "
            "Add a processor that has, or leave it out with --variables."
        )
    return quantity.window
