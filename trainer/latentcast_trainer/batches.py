"""Training batches. Each is a function of the seed and the step, so a resumed run sees the same."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from latentcast.contract.space import Channel
from latentcast.errors import InputError
from latentcast.grids import Grid
from latentcast.inputs import Archive
from latentcast.nn.forcings import Clock
from latentcast.skill import Baseline
from latentcast.times import format_duration
from latentcast_trainer.assembly import Assembly
from latentcast_trainer.config import Config
from latentcast_trainer.datasets import Array, Datasets, FieldCache
from latentcast_trainer.splits import Period

_CANDIDATES = 4096
_TAUGHT_FULLY = timedelta(hours=72)
_VALIDATION_BATCHES = 8


@dataclass
class Batch:
    clock: Clock
    leads: Sequence[timedelta]
    inputs: dict[str, Tensor]
    """By source: `(B, F, rows, columns)`."""
    targets: list[Tensor]
    """For each lead, every decoder's fields; NaN where the truth has none."""
    anchor: Tensor | None
    """The truth for the encoders' anchor, if they are being taught it."""
    boundary: tuple[int, Tensor] | None
    """Which boundary encoder takes part, and its rim fields."""
    skipped: int
    """Starts passed over for holes in their inputs."""


class Teacher(NamedTuple):
    """A simple model whose forecasts make up a `share` of the targets at long leads.

    There, a few years of truth are mostly noise to a model, which a network would memorise.
    """

    forecast: Baseline
    share: float


def coarsened(fields: Tensor, factor: float) -> Tensor:
    """`(B, F, rows, columns)` as a model `factor` times coarser would give them, regridded."""
    shape = fields.shape[-2:]
    coarse = [max(round((size - 1) / factor), 1) + 1 for size in shape]
    fields = F.interpolate(fields, coarse, mode="bilinear", align_corners=True, antialias=True)
    return F.interpolate(fields, shape, mode="bilinear", align_corners=True)


class Corpus:
    """The starts and targets that one period of some data offers to the parts of a run."""

    def __init__(
        self,
        data: Datasets,
        period: Period,
        assembly: Assembly,
        cache: FieldCache,
        coarsening: float,
    ) -> None:
        self.data, self.period, self._cache = data, period, cache
        self._encoders = {s: m.network.blueprint for s, m in assembly.encoders.items()}
        self._outputs = tuple(assembly.chain().outputs)
        self._grid = assembly.decoders[0].network.blueprint.grid
        self._space, self._step = assembly.space, max(assembly.processors)
        self._boundaries = [member.network.blueprint for member in assembly.boundaries]
        self._coarsening = coarsening
        anchor = assembly.space.anchor
        self._teaches_anchor = (
            bool(anchor)
            and any(encoder.trained for encoder in assembly.encoders.values())
            and all(data.truth.availability(channel.field) for channel in anchor)
            and self._grid.spans(assembly.space.grid)
        )
        self.truth_times = self._times(data.truth, self._outputs)
        self.start_times = self.truth_times
        for source, archive in data.inputs.items():
            held = self._times(archive, self._encoders[source].fields)
            self.start_times = np.intersect1d(self.start_times, held)

    def _times(self, archive: Archive, fields: Sequence[Channel]) -> NDArray[np.datetime64]:
        return np.array(self.period.within(archive.times(fields)), "M8[s]")

    def reaching(
        self, starts: NDArray[np.datetime64], leads: Iterable[timedelta]
    ) -> NDArray[np.datetime64]:
        """Those with truth at every lead. Times are matched by value, so a gap is never bridged."""
        for lead in leads:
            valid = starts + np.timedelta64(lead)
            found = np.searchsorted(self.truth_times, valid).clip(max=len(self.truth_times) - 1)
            starts = starts[self.truth_times[found] == valid]
        return starts

    def batch(
        self,
        slots: Iterable[Iterable[datetime]],
        leads: Sequence[timedelta],
        sources: Sequence[str],
        spin: int = 0,
        boundary: int | None = None,
        teacher: Teacher | None = None,
    ) -> Batch | None:
        """From each slot, the first start whose inputs are whole. None if a slot has none."""
        starts, inputs, skipped = [], [], 0
        for candidates in slots:
            for start in candidates:
                values = [self._input(source, start) for source in sources]
                if not any(np.isnan(fields.sum()) for fields in values):
                    starts.append(start)
                    inputs.append(values)
                    break
                skipped += 1
            else:
                return None

        def stacked(arrays: Iterable[Array]) -> Tensor:
            tensor = torch.from_numpy(np.stack(list(arrays)))
            tensor = tensor.roll(spin, -1) if spin else tensor
            return tensor.pin_memory() if torch.cuda.is_initialized() else tensor

        def truth(fields: tuple[Channel, ...], grid: Grid, lead: timedelta) -> Tensor:
            return stacked(
                self._cache.read(self.data.truth, fields, t + lead, grid) for t in starts
            )

        targets = [truth(self._outputs, self._grid, lead) for lead in leads]
        for target, lead in zip(targets, leads, strict=True):
            # With a boundary the truth is predictable, and a linear model has nothing to teach.
            if teacher and lead and boundary is None:
                read = partial(self._cache.read, self.data.truth, self._outputs, grid=self._grid)
                guesses = stacked(teacher.forecast(read(start), start, lead) for start in starts)
                target.lerp_(guesses, teacher.share * min(lead / _TAUGHT_FULLY, 1) ** 0.5)
            # A window that opens before the start is not a forecast.
            target[:, [lead < (c.window or lead) for c in self._outputs]] = torch.nan
        space, rims = self._space, None
        if boundary is not None:
            rims = self.rims(boundary, starts, leads[-1])
        return Batch(
            Clock(tuple(starts), spin * self._grid.spacing[1]),
            leads,
            {source: stacked(row[i] for row in inputs) for i, source in enumerate(sources)},
            targets,
            truth(space.anchor, space.grid, timedelta(0)) if self._teaches_anchor else None,
            None if boundary is None or rims is None else (boundary, rims),
            skipped,
        )

    def rims(self, boundary: int, starts: Sequence[datetime], lead: timedelta) -> Tensor | None:
        """The coarsened truth on the rim, `(B, step, F, rim point)`; None if it has a gap."""
        encoder = self._boundaries[boundary]
        leads = [self._step * n for n in range(1, lead // self._step + 1)]
        if not leads or self.reaching(np.array(starts, "M8[s]"), leads).size < len(starts):
            return None
        steps, rim = [], torch.from_numpy(encoder.grid.rim(encoder.rim))
        for ahead in leads:
            read = partial(self._cache.read, self.data.truth, encoder.fields, grid=encoder.grid)
            fields = torch.from_numpy(np.stack([read(start + ahead) for start in starts]))
            steps.append(coarsened(fields, self._coarsening)[..., rim])
        rims = torch.stack(steps, 1)
        return None if rims.isnan().any() else rims

    def _input(self, source: str, start: datetime) -> Array:
        encoder = self._encoders[source]
        return self._cache.read(self.data.inputs[source], encoder.fields, start, encoder.grid)


class Sampler:
    """Draws each step's leads, sources and starts, and gives one process its share of them."""

    def __init__(
        self,
        config: Config,
        assembly: Assembly,
        corpora: Sequence[Corpus],
        rank: int,
        world: int,
        teacher: Teacher | None = None,
    ) -> None:
        self._config, self._corpora, self._rank, self._world = config, corpora, rank, world
        self._sources, self._teacher = sorted(assembly.encoders), teacher
        steps = sorted(assembly.processors, reverse=True)
        roles = {member.role for member in assembly.trained}
        # Every batch must pass through something that is trained.
        self._needed = {
            s for s, m in assembly.encoders.items() if m.trained or roles != {"encoder"}
        } or set(assembly.encoders)
        self._whole = {
            s for s, m in assembly.encoders.items() if not m.network.blueprint.is_regional
        }
        only_boundaries = set(assembly.trained) <= set(assembly.boundaries)
        self._boundaries = [
            n for n, m in enumerate(assembly.boundaries) if m.trained or not only_boundaries
        ]
        self._boundary_share = 1 if only_boundaries else config.boundary.share
        self._ladder = steps
        anything_instant = any(not channel.window for channel in assembly.chain().outputs)
        self._decodes_start = config.horizon.zero and roles != {"processor"} and anything_instant
        self._units = [s for s in steps if assembly.processors[s].trained or roles != {"processor"}]
        windows = [channel.window for channel in assembly.chain().outputs if channel.window]
        self._first = max([config.horizon.start or steps[0], self._units[0], *windows])
        self._last = max(config.horizon.end, self._first)
        grids = [member.network.blueprint.grid for member in assembly.members()]
        if config.data.spin and not all(g.wraps and g.columns == grids[0].columns for g in grids):
            raise InputError("data.spin needs every grid to circle the earth in equal steps.")
        for corpus in corpora:
            if not corpus.reaching(corpus.start_times, self._units[-1:]).size:
                raise InputError(
                    f"No analysis from {corpus.period} has truth "
                    f"{format_duration(self._units[-1])} later. Check the dates, and step=."
                )

    def horizon(self, progress: float) -> timedelta:
        return self._first + (self._last - self._first) * progress**self._config.horizon.power

    def draw(self, step: int, progress: float) -> list[Batch]:
        config, rng = self._config, np.random.default_rng([self._config.seed, step])
        corpus = self._corpora[-1 if rng.random() < config.data.replay.share else 0]
        leads = self._leads(rng, self.horizon(progress))
        sources = self._kept_sources(rng)
        spin = int(rng.integers(-config.data.spin, config.data.spin + 1))
        pool = rng.choice(corpus.start_times, min(_CANDIDATES, len(corpus.start_times)), False)
        # The dates may not reach as far as the horizon; then the longest lead is given up.
        while not (starts := corpus.reaching(pool, leads)).size:
            leads = leads[:-1] if any(leads[:-1]) else self._units[-1:]
            pool = rng.permutation(corpus.start_times)
        bounded = self._boundaries and rng.random() < self._boundary_share
        boundary = int(rng.choice(self._boundaries)) if bounded else None
        teacher = self._teacher if corpus is self._corpora[0] else None
        total = config.batch * config.accumulate * self._world

        def candidates(slot: int) -> Iterator[datetime]:
            yield starts[slot % len(starts)].item()
            yield from (start.item() for start in np.roll(starts, -total - slot))

        batches = []
        for part in range(self._rank, config.accumulate * self._world, self._world):
            slots = map(candidates, range(part * config.batch, (part + 1) * config.batch))
            if (batch := corpus.batch(slots, leads, sources, spin, boundary, teacher)) is None:
                raise InputError(f"Every analysis from {corpus.period} has missing values (NaN).")
            batches.append(batch)
        return batches

    def _leads(self, rng: np.random.Generator, horizon: timedelta) -> list[timedelta]:
        """The horizon, and others spread evenly in log time, since errors grow fastest early."""
        unit = self._units[rng.integers(len(self._units))]
        longer = [step for step in self._ladder if step > unit]
        options = [unit * n for n in range(1, round(horizon / unit) + 1)]
        *earlier, last = [x for x in options if all(x % step for step in longer)] or [unit]
        if self._decodes_start:
            earlier.insert(0, timedelta(0))
        count = min(self._config.horizon.leads - 1, len(earlier))
        if not count:
            return [last]
        odds = np.array([unit / max(lead, unit) for lead in earlier])
        picks = rng.choice(len(earlier), count, replace=False, p=odds / odds.sum())
        return [*(earlier[index] for index in sorted(picks)), last]

    def _kept_sources(self, rng: np.random.Generator) -> list[str]:
        while True:
            kept = [s for s in self._sources if rng.random() >= self._config.source_dropout]
            if self._needed.intersection(kept) and self._whole.intersection(kept):
                return kept

    def stream(self, first: int, steps: int) -> Generator[list[Batch], None, None]:
        """The batches of each step from `first` on, read ahead on other threads."""
        readers = self._config.data.readers
        with ThreadPoolExecutor(readers, "batches") as reader:
            ahead: deque[Future[list[Batch]]] = deque()
            for step in range(first, steps):
                ahead.append(reader.submit(self.draw, step, step / max(steps - 1, 1)))
                if len(ahead) > readers:
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()


def validation_batches(
    corpus: Corpus, leads: Sequence[timedelta], size: int, boundaries: int
) -> Iterator[Batch]:
    """The same few starts every time, spread over the period."""
    starts = corpus.reaching(corpus.start_times, leads)
    picks = np.unique(
        np.linspace(0, len(starts) - 1, min(_VALIDATION_BATCHES * size, len(starts))).astype(int)
    )
    for first in range(0, len(picks), size):
        slots = [np.roll(starts, -pick).tolist() for pick in picks[first : first + size]]
        # A pipeline with boundaries is judged both without one and, in turn, with each.
        for boundary in [None, first // size % boundaries] if boundaries else [None]:
            batch = corpus.batch(slots, leads, sorted(corpus.data.inputs), boundary=boundary)
            if batch is None:
                raise InputError(f"Every analysis from {corpus.period} has missing values (NaN).")
            yield batch
