"""A whole `reference` forecast against the published recipe. A CPU crops the grid and the lead."""

import tempfile
from collections import deque
from collections.abc import Iterator
from datetime import timedelta
from functools import partial

import torch

from benchmarks.baseline import BaselineTransformer
from benchmarks.reference import FULL_GRID, publish_reference, random_start
from benchmarks.timing import DEVICE, Row, check_agreement, fast_precisions, seconds, side_by_side
from latentcast.contract.pipeline import Pipeline
from latentcast.contract.start import Start
from latentcast.grids import LatLonGrid
from latentcast.plan import Plan, Request
from latentcast.runtime.engine import Engine
from latentcast.selection import Selection
from latentcast.store import Store
from latentcast.times import HOUR, format_duration

_ON_GPU = DEVICE.type == "cuda"
_FOUR_FIELDS = "msl,t2m,u10,v10"


def run(quick: bool) -> Iterator[Row]:
    grid = FULL_GRID if _ON_GPU else LatLonGrid.globe(97, 192)
    lead = timedelta(days=14) if _ON_GPU and not quick else 24 * HOUR
    name, dtype = list(fast_precisions().items())[-1]
    size = f"reference on {grid.rows} x {grid.columns}, {format_duration(lead)}, {name}"
    with tempfile.TemporaryDirectory() as folder:
        store = Store(folder)
        pipeline = publish_reference(store, grid)
        start, ours = random_start(pipeline), Engine(store, precision=name)
        if _ON_GPU:
            yield from _memory(ours, pipeline, start, lead, size)
        theirs = _published_recipe(store, pipeline, name)

        # Rounding grows along a rollout, so outputs are compared after one step.
        first = _plan(pipeline, 6 * HOUR, 6 * HOUR)
        error = check_agreement(size, *(_scores(e, first, start) for e in (ours, theirs)), dtype)
        last = _plan(pipeline, lead, lead)
        jobs = (partial(_drain, engine, last, start) for engine in (ours, theirs))
        our_time, their_time = side_by_side(*jobs, rounds=3 if _ON_GPU else 1)
        case, note = f"{size}: encode, steps, one decode", f"differ by {error:.0e}"
        target = 2 if _ON_GPU else None
        yield Row(case, our_time, "s", their_time, "the published recipe", target=target, note=note)
        if _ON_GPU and not quick:
            yield Row(case, our_time, target=4, at_most=True, note="the target is for an H100")
        for every, variables in ((6, _FOUR_FIELDS), (6, None), (1, _FOUR_FIELDS)):
            span = lead if _ON_GPU or every == 6 else 6 * HOUR
            plan = _plan(pipeline, span, every * HOUR, variables)
            _drain(ours, _plan(pipeline, every * HOUR, every * HOUR, variables), start)
            case = f"{len(plan.quantities)} fields every {every} h to {format_duration(span)}"
            taken = seconds(partial(_drain, ours, plan, start))
            yield Row(case, taken, note=f"{taken / len(plan.leads):.3g} s a lead")


def _plan(
    pipeline: Pipeline, lead: timedelta, every: timedelta, variables: str | None = None
) -> Plan:
    """All instantaneous fields by default: a window would call for decoding the leads between."""
    variables = variables or ",".join({c.variable for c in pipeline.channels if not c.window})
    return Plan.make(
        pipeline, Request(lead=lead, every=every, selection=Selection.parse(variables))
    )


def _drain(engine: Engine, plan: Plan, start: Start) -> None:
    deque(engine.forecast(plan, start), maxlen=0)


def _scores(engine: Engine, plan: Plan, start: Start) -> torch.Tensor:
    """The first frame in standard deviations, so that no mean hides a difference."""
    channels = {channel.field: channel for channel in plan.pipeline.channels}
    values = torch.from_numpy(next(engine.forecast(plan, start)).values[0])
    own = (channels[quantity.field] for quantity in plan.quantities)
    return torch.stack([(plane - c.mean) / c.std for plane, c in zip(values, own, strict=True)])


def _published_recipe(store: Store, pipeline: Pipeline, precision: str) -> Engine:
    """The same weights and convolutions, with every transformer written plainly."""
    engine = Engine(store, precision=precision)
    for part in pipeline.manifests.values():
        network = engine.networks.get(part)
        network.transformer = BaselineTransformer(network.transformer)  # type: ignore[arg-type]
    return engine


def _memory(
    engine: Engine, pipeline: Pipeline, start: Start, lead: timedelta, size: str
) -> Iterator[Row]:
    peaks = []
    for span in (18 * HOUR, lead):
        torch.cuda.reset_peak_memory_stats()
        _drain(engine, Plan.make(pipeline, Request(lead=span)), start)
        peaks.append(torch.cuda.max_memory_allocated() / 2**30)
    yield Row(f"{size}: GPU memory, decoding every step", peaks[1], "GiB", target=16, at_most=True)
    yield Row(
        "the same", peaks[1], "GiB", peaks[0], "18 h", peaks[1] / peaks[0], 1.02, at_most=True
    )
