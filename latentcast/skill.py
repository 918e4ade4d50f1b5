"""The scores that go into manifests and checks: RMSE by field and lead, beside persistence."""

from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime, timedelta

import numpy as np
import torch
from numpy.typing import NDArray

from latentcast.contract.manifest import Score
from latentcast.errors import DivergedError, InputError
from latentcast.fields import Quantity
from latentcast.grids import LatLonGrid
from latentcast.inputs import Archive
from latentcast.nn.forcings import Clock
from latentcast.runtime.chain import Chain
from latentcast.scores.bootstrap import block_bootstrap
from latentcast.times import format_duration

MAX_STARTS = 200

Fields = NDArray[np.float32]
Baseline = Callable[[Fields, timedelta], Fields]
"""A forecast from the true `(F, rows, columns)` at the start and the lead."""


def scorable_starts(
    inputs: Collection[datetime], truth: Collection[datetime], leads: Sequence[timedelta]
) -> list[datetime]:
    """Starts with truth at every lead and at the start itself, thinned evenly to a limit."""
    known = set(truth)
    starts = [t for t in sorted(inputs) if t in known and all(t + x in known for x in leads)]
    keep = np.linspace(0, len(starts) - 1, min(len(starts), MAX_STARTS)).round().astype(int)
    return [starts[index] for index in keep]


@torch.no_grad()
def score(
    chain: Chain,
    inputs: Mapping[str, Archive],
    truth: Archive,
    starts: Sequence[datetime],
    leads: Sequence[timedelta],
    baselines: Mapping[str, Baseline] | None = None,
) -> tuple[Score, ...]:
    """Score the blend of `inputs`. Starts whose inputs have holes are left out."""
    outputs, grid = chain.outputs, chain.decoders[0].blueprint.grid
    baselines = {"persistence": lambda start, _: start, **(baselines or {})}
    device, errors = chain.decoders[0].device, []
    for start in starts:
        values = {}
        for source, archive in inputs.items():
            encoder = chain.encoders[source].blueprint
            read = archive.read(encoder.fields, start, encoder.grid, allow_missing=True)
            values[source] = torch.tensor(read[None], device=device)
        if any(fields.isnan().any() for fields in values.values()):
            continue
        clock, first = Clock((start,)), truth.read(outputs, start, grid, allow_missing=True)
        rows = []
        rollout = chain.rollout(chain.encode(values, clock), clock, leads)
        for lead, decoded in zip(leads, rollout, strict=True):
            forecast = torch.cat(decoded, 1)[0].cpu().numpy()
            if not np.isfinite(forecast).all():
                raise DivergedError(f"The forecast is not finite at {format_duration(lead)}.")
            actual = truth.read(outputs, start + lead, grid, allow_missing=True)
            rivals = [forecast, *(baseline(first, lead) for baseline in baselines.values())]
            rows.append([_mean_square(rival - actual, grid) for rival in rivals])
        errors.append(rows)
    if not errors:
        raise InputError("There is no start with whole inputs and truth at every lead to score on.")
    return _summarise(np.array(errors), outputs, starts, leads, list(baselines))


def _mean_square(error: Fields, grid: LatLonGrid) -> NDArray[np.float64]:
    """Over the valid points of each field; NaN if it has none."""
    weights, valid = grid.area_weights(), ~np.isnan(error)
    total = np.where(valid, np.square(error, dtype=np.float64), 0).sum(2) @ weights
    area = valid.sum(2) @ weights
    return total / np.where(area > 0, area, np.nan)


def _rmse(mean_squares: NDArray[np.float64]) -> NDArray[np.float64]:
    count = np.isfinite(mean_squares).sum(0)
    return np.sqrt(np.nansum(mean_squares, 0) / np.where(count, count, np.nan))


def _summarise(
    errors: NDArray[np.float64],
    outputs: Sequence[Quantity],
    starts: Sequence[datetime],
    leads: Sequence[timedelta],
    baselines: list[str],
) -> tuple[Score, ...]:
    """`errors` is `(start, lead, rival, field)`, with the forecast as the first rival."""
    spacing = (starts[-1] - starts[0]) / max(len(starts) - 1, 1) or timedelta(days=1)
    low, high = block_bootstrap(_rmse, errors[:, :, 0], max(round(timedelta(days=1) / spacing), 1))
    rmse, scores = _rmse(errors), []
    for f, output in enumerate(outputs):
        for n, lead in enumerate(leads):
            ours, *others = rmse[n, :, f].tolist()
            rivals = {k: v for k, v in zip(baselines, others, strict=True) if np.isfinite(v)}
            if "persistence" in rivals and lead >= (output.window or lead):
                scores.append(
                    Score(
                        variable=output.variable,
                        level=output.level,
                        lead=lead,
                        rmse=ours,
                        persistence=rivals.pop("persistence"),
                        baselines=rivals,
                        interval=(low[n, f], high[n, f]) if np.isfinite(low[n, f]) else None,
                    )
                )
    return tuple(scores)


def score_table(scores: Sequence[Score]) -> str:
    rivals = list(dict.fromkeys(name for entry in scores for name in entry.baselines))
    rows = [["field", "lead", "RMSE", "95% interval", "persistence", *rivals]]
    for entry in scores:
        others = (entry.persistence, *(entry.baselines.get(name) for name in rivals))
        rows.append(
            [
                str(entry.field),
                format_duration(entry.lead),
                f"{entry.rmse:.4g}",
                "{:.4g} to {:.4g}".format(*entry.interval) if entry.interval else "",
                *("" if value is None else f"{value:.4g}" for value in others),
            ]
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.rjust, row, widths)) for row in rows)
