"""Make a total, a mean or an extreme over one window from those that a file stores."""

from collections import deque
from collections.abc import Callable, Iterable

import numpy as np

from latentcast.fields import Reduction
from latentcast.inputs.series import Record
from latentcast.regrid.axes import Values

Piece = tuple[int, Record]
"""A stored map, and whether it is added (1) or taken away (-1)."""


def cover(
    start: int, end: int, reduction: Reduction, ending_at: Callable[[int, int | None], list[Record]]
) -> list[Piece] | None:
    """The fewest maps that make up `start` to `end` exactly, or None if there are none.

    `ending_at(time, init)` gives the maps that end at a time, from the run `init` if it has any.
    Per-step totals are added. A running total has its own value at `start` taken away.
    """
    queue: deque[tuple[int, list[Piece]]] = deque([(end, [])])
    seen = {end}
    while queue:
        time, pieces = queue.popleft()
        if time == start:
            return pieces
        for record in ending_at(time, pieces[-1][1].init if pieces else None):
            if record.window <= 0:
                continue
            reached, more = record.start, [(1, record)]
            if reached < start:
                earlier = ending_at(start, record.init) if reduction in ("sum", "mean") else []
                same = [one for one in earlier if _same_total(one, record)]
                if not same:
                    continue
                reached, more = start, [(1, record), (-1, same[0])]
            if reached not in seen:
                seen.add(reached)
                queue.append((reached, pieces + more))
    return None


def _same_total(one: Record, other: Record) -> bool:
    return one.start == other.start and (one.init == other.init or one.lead == other.lead == 0)


def combine(pieces: list[Piece], reduction: Reduction, load: Callable[[Record], Values]) -> Values:
    result = None
    length = sum(sign * record.window for sign, record in pieces)
    join = {"min": np.minimum, "max": np.maximum}.get(reduction, np.add)
    for sign, record in pieces:
        values = load(record) * (sign * record.window / length if reduction == "mean" else sign)
        result = values if result is None else join(result, values)
    assert result is not None
    return result


def is_per_step(totals: Iterable[Values]) -> bool | None:
    """Whether totals in time order each cover their own step, or None if either reading fits.

    A running total never falls, so one that only ever grows from what it had is taken for one.
    """
    before, grew, carried = None, False, False
    for after in totals:
        if before is not None:
            # Packing makes a running total waver a little.
            slack = 1e-3 * np.nanmax(np.fmax(before, after), initial=0)
            if (after < before - slack).any():
                return True
            grew |= bool((after > before + slack).any())
            carried |= bool((before > slack).any())
        before = after
    return False if grew and carried else None
