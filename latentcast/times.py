"""Times and leads as people type them. A time is a naive `datetime` in UTC."""

import re
from datetime import UTC, datetime, timedelta
from typing import Annotated

from pydantic import BeforeValidator, PlainSerializer

from latentcast.errors import InputError

HOUR = timedelta(hours=1)


def parse_duration(value: str | timedelta) -> timedelta:
    """Read a lead or a step, such as `72h` or `10d`."""
    if isinstance(value, timedelta):
        return value
    match = re.fullmatch(r"(\d{1,6})([hd])", str(value))
    if not match:
        raise InputError(f"Cannot read {value!r} as a duration. Write it like 72h or 10d.")
    return int(match[1]) * (24 if match[2] == "d" else 1) * HOUR


def format_duration(duration: timedelta) -> str:
    return f"{duration / HOUR:g}h"


def parse_time(value: str | datetime) -> datetime:
    """Read a time, such as `2024-06-03T12`. One without a zone is UTC."""
    try:
        time = value if isinstance(value, datetime) else datetime.fromisoformat(value)
    except ValueError:
        raise InputError(f"Cannot read {value!r} as a time. Write it like 2024-06-03T12.") from None
    return time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time


def format_time(time: datetime) -> str:
    return time.isoformat(timespec="minutes")


def parse_starts(value: str | datetime) -> tuple[datetime, ...]:
    """Read one time, or `START/END/STEP` with both ends included."""
    if isinstance(value, datetime) or value.count("/") != 2:
        return (parse_time(value),)
    first, last, step = value.split("/")
    start, end, every = parse_time(first), parse_time(last), parse_duration(step)
    return tuple(start + index * every for index in range((end - start) // every + 1))


Duration = Annotated[timedelta, BeforeValidator(parse_duration), PlainSerializer(format_duration)]
"""A `timedelta` in a `Schema`, stored as text such as `6h`."""

Time = Annotated[datetime, BeforeValidator(parse_time)]
"""A naive UTC `datetime` in a `Schema`."""
