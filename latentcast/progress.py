"""Progress on long work, on standard error."""

import sys
from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")


def progress_bar(items: Iterable[T], total: int, unit: str, shown: bool = True) -> Iterable[T]:
    """Silent for the first second. A log gets a line now and then instead of an animation."""
    interval = 0.2 if sys.stderr.isatty() else 30
    return tqdm(
        items, total=total, unit=unit, disable=not shown, delay=1, mininterval=interval, leave=False
    )
