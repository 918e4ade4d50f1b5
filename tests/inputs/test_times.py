from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from latentcast.errors import InputError, LimitError
from latentcast.times import (
    HOUR,
    format_duration,
    format_time,
    parse_duration,
    parse_starts,
    parse_time,
)

NOON = datetime(2024, 6, 3, 12)


@pytest.mark.parametrize(
    "typed",
    [
        *("72h", "72H", " 72 h ", "72hr", "72 hours", "72-hour", "3d", "3 Days", "+72h", "T+72"),
        *("f072", "2d24h", "2 days, 24 hours", "P3D", "PT72H", "P2DT23H60M", "4320min", "3.0d"),
        *(timedelta(days=3), np.timedelta64(3 * 86400 * 10**9, "ns"), pd.Timedelta("3D")),
    ],
)
def test_leads_as_typed(typed):
    assert parse_duration(typed) == 72 * HOUR


def test_fractions_and_named_steps():
    assert parse_duration("1.5d") == parse_duration("1,5 d") == 36 * HOUR
    assert parse_duration("6-hourly") == 6 * parse_duration("hourly") == 6 * HOUR


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("72", "no unit"),
        (72, "no unit"),
        ("6m", "minutes or months"),
        ("-6h", "negative"),
        ("1,000h", "Cannot read"),
        ("6h,12h", "Cannot read"),
        ("6-12h", "Cannot read"),
        ("1e3h", "Cannot read"),
        ("", "Cannot read"),
        (None, "Cannot read"),
    ],
)
def test_unclear_leads_are_refused(typed, cause):
    with pytest.raises(InputError, match=cause):
        parse_duration(typed)


@pytest.mark.parametrize(
    "typed",
    [
        *("2024-06-03T12", "2024-06-03 12:00", "2024-06-03T12:00:00Z", "2024-06-03 12z"),
        *("2024060312", 2024060312, "202406031200", "20240603T1200Z", "20240603_12", "2024-6-3 12"),
        *("2024/06/03 12:00", "2024.06.03 12 UTC", "2024-06-03T14:00+02:00", "20240603/12"),
        *("2024-06-03 07:00 -0500", "3 June 2024 12:00", "June 3rd, 2024 12pm", "12Z03JUN2024"),
        *("12 UTC 3 Jun 2024", "2024-06-03 12h", "2024-06-03 17:30 UTC+5:30", "2024-06-03-12"),
        datetime(2024, 6, 3, 13, tzinfo=timezone(HOUR)),
        np.datetime64("2024-06-03T12", "ns"),
        pd.Timestamp(NOON, tz=UTC),
    ],
)
def test_times_as_typed(typed):
    assert parse_starts(typed) == (parse_time(typed),) == (NOON,)
    assert type(parse_time(typed)) is datetime


def test_dates_start_at_midnight():
    for typed in (date(2024, 12, 25), "25/12/2024", "12/25/2024", "2024-12-24 24:00", "20241225"):
        assert parse_starts(typed) == (datetime(2024, 12, 25),)


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("01/02/2024", "either way round"),
        ("01.02.2024 12:00", "either way round"),
        ("2024-02-30", "day"),
        ("2024-06-03 12:00 CST", "Cannot read"),
        ("202406031", "Cannot read"),
        ("24-06-03", "Cannot read"),
        ("2024-06-03 13pm", "no 13 pm"),
        ("2024-06-01/2024-06-02", "START/END/STEP"),
        ("2024-06-01/2024-06-02/12", "no unit"),
        ("2024-06-02/2024-06-01/6h", "ends before"),
        ("2024-06-01/2024-06-02/0h", "zero"),
    ],
)
def test_unclear_times_are_refused(typed, cause):
    with pytest.raises(InputError, match=cause):
        parse_starts(typed)


@pytest.mark.parametrize(
    "typed",
    [
        "2024-06-03T12/2024-06-04T12/12h",
        "2024060312 / 2024060418 / 12 hours",
        "2024/06/03 12:00/2024/06/04 12:00/PT12H",
        "2024-06-03T12/to/2024-06-04T12/by/12h",
        "3 June 2024 12Z to 4 June 2024 12Z every 12h",
        "20240603/12/20240604/12/12h",
    ],
)
def test_ranges_include_both_ends(typed):
    assert parse_starts(typed) == (NOON, NOON + 12 * HOUR, NOON + 24 * HOUR)


def test_limits():
    with pytest.raises(LimitError, match="100 years"):
        parse_duration("9" * 150 + "d")
    with pytest.raises(LimitError, match="starts"):
        parse_starts("1900-01-01/2100-01-01/1min")


@settings(max_examples=50, deadline=None)
@given(st.integers(0, 3 * 10**9))
def test_what_is_written_reads_back(seconds):
    duration = timedelta(seconds=seconds)
    assert parse_duration(format_duration(duration)) == duration
    assert parse_time(format_time(NOON - duration)) == NOON - duration
