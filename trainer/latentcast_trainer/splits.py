"""Training, validation and test dates. A start and all its targets lie in one split."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise
from typing import NamedTuple, Self

from latentcast.errors import InputError
from latentcast.times import format_time
from latentcast_trainer.config import Data

_VALIDATION_SHARE = 0.15
_INSTANT = timedelta(minutes=1)


class Period(NamedTuple):
    """Both ends are included."""

    first: datetime
    last: datetime

    def within(self, times: Sequence[datetime]) -> Sequence[datetime]:
        return times[bisect_left(times, self.first) : bisect_right(times, self.last)]

    def overlaps(self, other: tuple[datetime, datetime]) -> bool:
        return self.first <= other[1] and other[0] <= self.last

    def __str__(self) -> str:
        return f"{format_time(self.first)} to {format_time(self.last)}"


@dataclass(frozen=True)
class Splits:
    train: Period
    validate: Period
    test: Period | None

    @classmethod
    def of(
        cls, data: Data, times: Sequence[datetime], trained: Iterable[tuple[datetime, datetime]]
    ) -> Self:
        """Fill in the dates that the user left out, from the data's own sorted `times`.

        By default validation keeps clear of the periods that the base was `trained` on.
        """
        if data.test_until and not (data.test_from or data.validate_until):
            raise InputError("data.test_until needs data.validate_until or data.test_from too.")
        first = data.train_from or times[0]
        last = data.validate_until or (data.test_from - _INSTANT if data.test_from else times[-1])
        if data.train_until or data.validate_from:
            until = data.train_until or (data.validate_from or last) - _INSTANT
        else:
            usable = Period(first, last).within(times) or times
            until = usable[int((len(usable) - 1) * (1 - _VALIDATION_SHARE))]
            until = max([until, *(end for _, end in trained if end < usable[-1])])
        periods = {
            "training": Period(first, until),
            "validation": Period(data.validate_from or until + _INSTANT, last),
        }
        if data.test_from or data.test_until:
            periods["test"] = Period(
                data.test_from or last + _INSTANT, data.test_until or times[-1]
            )
        for (one, a), (other, b) in pairwise([*periods.items(), *list(periods.items())[:1]]):
            if a.first <= a.last and b.first <= b.last and a.overlaps(b):
                raise InputError(f"The {one} dates ({a}) overlap the {other} dates ({b}).")
        held = {}
        for name, period in periods.items():
            if not (inside := period.within(times)):
                raise InputError(
                    f"There is no data on the {name} dates ({period}). The data runs from "
                    f"{Period(times[0], times[-1])}; set data.train_until and the other splits."
                )
            held[name] = Period(inside[0], inside[-1])
        return cls(held["training"], held["validation"], held.get("test"))
