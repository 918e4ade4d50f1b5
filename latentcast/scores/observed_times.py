"""The times in a table of observations, read together so that one row can settle another."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

from dateutil import parser

from latentcast.errors import InputError
from latentcast.times import parse_time

TIME_HEADINGS = (
    *("validtime", "datetime", "timestamp", "time", "timeutc", "datetimeutc", "timestamputc"),
    *("obstime", "observationtime", "valid", "date", "dateutc", "year"),
)

_YEAR_LAST = re.compile(r"(\d{1,2})([-/.])(\d{1,2})\2(\d{4}|\d\d)\b(.*)")
_DATE = re.compile(r"\d[-/. ]\w+[-/. ]\d\d|\d{8}")
_PACKED_HOUR = re.compile(r"((?:19|20)\d{6}) ?(\d\d)")
_CLOCK = re.compile(r"\d:\d\d|\dT\d|\d ?[AP]M|\d{10}|\d{8} \d|\d\d\d \d\d$|-\d\d \d\d$", re.I)
_OTHER_ZONE = re.compile(
    r"(?i:local|(?:utc|gmt)\s*[-+]\s*0?[1-9])|\b(?!GMT)[A-Z]{1,3}T\b|\bME[S]?Z"
)
_ADVICE = "Write times in UTC, like 2024-06-03T12:00."


def time_text(row: Mapping[str, str], heading: str) -> str:
    """A row's time, joined from however many columns hold it. `heading` is that of `time`."""
    text = row["time"]
    if heading.lower().startswith("year"):
        text = f"{text}-{row.get('month', ''):0>2}-{row.get('day', ''):0>2}"
    elif "date" in row and not _DATE.search(text):
        clock = f"{text:0>2}:00" if len(text) <= 2 else re.sub(r"^(\d?\d)(\d\d)$", r"\1:\2", text)
        return f"{row['date']} {clock}" if text else ""
    hour = row.get("hour") or row.get("hourutc")
    if hour and not _CLOCK.search(text):
        text += f" {hour}" if ":" in hour else f" {hour}:{row.get('minute') or 0:0>2}"
    return text


def read_times(lines: Mapping[str, int], zone_hint: str, path: Path) -> list[datetime]:
    """Each text in UTC. `lines` says where it first stands, and `zone_hint` is what the table says
    elsewhere about its zone."""
    if not any(map(_CLOCK.search, lines)):
        text, line = next(iter(lines.items()))
        raise InputError(f"{path}, line {line}: {text!r} has no time of day. {_ADVICE}")
    day_first = _day_comes_first(lines, path)
    times = []
    for text, line in lines.items():
        try:
            time = _parse(text, day_first)
        except (ValueError, OverflowError):
            raise InputError(
                f"{path}, line {line}: cannot read the time {text!r}. {_ADVICE}"
            ) from None
        if not time.tzinfo and (zone := _OTHER_ZONE.search(zone_hint)):
            raise InputError(f"{path} seems to hold local times ({zone[0]}). {_ADVICE}")
        times.append(parse_time(time))
    return times


def _day_comes_first(lines: Mapping[str, int], path: Path) -> bool:
    dates = [match for text in lines if (match := _YEAR_LAST.fullmatch(text))]
    if any(int(date[3]) > 12 for date in dates):
        return False
    if not any(int(date[1]) > 12 for date in dates):
        for date in dates:
            if date[2] != "." and int(date[1]) != int(date[3]):
                raise InputError(
                    f"{path}, line {lines[date[0]]}: in {date[0]!r}, either the day or the month "
                    f"could come first. {_ADVICE}"
                )
    return True


def _parse(text: str, day_first: bool) -> datetime:
    if date := _YEAR_LAST.fullmatch(text):
        day, month = (date[1], date[3]) if day_first else (date[3], date[1])
        year = datetime.strptime(date[4], "%Y" if len(date[4]) == 4 else "%y").year
        text = f"{year}-{month:0>2}-{day:0>2}{date[5]}"
    elif packed := _PACKED_HOUR.fullmatch(text):
        text = f"{packed[1]}T{packed[2]}"
    # dateutil would read UTC+1 as POSIX does, an hour west.
    text = re.sub(r"(?:UTC|GMT)(?=[-+])", "", text)
    text, at_days_end = re.subn(r"(?<=[ T])24:00", "00:00", text)
    # It fills in whatever is absent, which shows when two defaults give two dates.
    first, second = (
        parser.parse(text, default=default, tzinfos=_zone)
        for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))
    )
    if first != second or not 1800 < first.year < 2200:
        raise ValueError(text)
    return first + timedelta(days=at_days_end)


def _zone(name: str | None, offset: int | None) -> timezone | None:
    if offset is None and name:
        raise ValueError(f"{name} could be one of several zones")
    return None if offset is None else timezone(timedelta(seconds=offset)) if offset else UTC
