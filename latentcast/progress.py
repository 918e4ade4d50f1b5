"""Progress on long work, on standard error."""

import sys
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")

_LOG_SECONDS = 30


def progress_bar(items: Iterable[T], total: int, unit: str, shown: bool = True) -> Iterable[T]:
    """Silent on short work. A terminal gets a bar, and a log gets a line now and then."""
    if not shown:
        return items
    if sys.stderr.isatty():
        return tqdm(items, total=total, unit=unit, delay=1, leave=False)
    return _logged(items, total, unit)


def _logged(items: Iterable[T], total: int, unit: str) -> Iterator[T]:
    began = said = time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        if (now := time.monotonic()) - said >= _LOG_SECONDS:
            print(tqdm.format_meter(done, total, now - began, ncols=0, unit=unit), file=sys.stderr)
            said = now
