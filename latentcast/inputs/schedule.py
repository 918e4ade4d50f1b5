"""The times and runs for which an input holds a set of fields. No step becomes an object."""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from latentcast.errors import InputError
from latentcast.fields import Field, Quantity
from latentcast.inputs.catalogue import Catalogue
from latentcast.inputs.derived import recipes
from latentcast.inputs.moment import Moment
from latentcast.inputs.naming import over_time
from latentcast.inputs.refusals import absent, listed, span
from latentcast.inputs.series import Seconds, Timeline

Keys = Callable[[Timeline], np.ndarray]
"""Turns a field's maps into the values to intersect, such as their valid times."""


def _field(wanted: Quantity | Field) -> Field:
    if isinstance(wanted, Field):
        return wanted
    return over_time(wanted.field, wanted.reduction)


def _common(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Fields mostly share their times, and comparing is far cheaper than intersecting."""
    return reduce(
        lambda a, b: a if np.array_equal(a, b) else np.intersect1d(a, b, assume_unique=True), arrays
    )


def _held(catalogue: Catalogue, field: Field, member: int | None, keys: Keys) -> np.ndarray:
    """The sorted keys at which the field is stored or derivable."""

    def stored(field: Field) -> np.ndarray:
        line = catalogue.timeline(field, member)
        if any(one.reduction for one in catalogue.series.get(field, [])):
            some = line.window != 0
            line = Timeline(line.valid[some], line.lead[some], line.window[some])
        found = keys(line)
        return found if np.all(found[1:] > found[:-1]) else np.unique(found)

    held = stored(field)
    for way in recipes(field):
        derived = _common([stored(each) for each in way.inputs])
        if len(derived) and not np.array_equal(derived, held):
            held = np.union1d(held, derived)
    return held


def _changing(catalogue: Catalogue, wanted: Sequence[Quantity | Field]) -> list[Field]:
    """The fields that decide the times: a static one does only if all are."""
    fields = [_field(each) for each in wanted]
    return [field for field in fields if not catalogue.is_static(field)] or fields


def _shared(
    catalogue: Catalogue, fields: Sequence[Field], member: int | None, keys: Keys
) -> np.ndarray:
    shared = None
    for field in fields:
        held = _held(catalogue, field, member, keys)
        shared = held if shared is None else _common([shared, held])
    return np.zeros(0, np.int64) if shared is None else shared


def _windows(wanted: Sequence[Quantity | Field]) -> list[tuple[Field, int]]:
    return [
        (_field(each), int(each.window.total_seconds()))
        for each in wanted
        if isinstance(each, Quantity) and each.window
    ]


def _covered(moment: Moment, field: Field, window: int) -> bool:
    try:
        return moment.pieces(field, window) is not None
    except InputError:  # Several runs hold it, and a read can name one.
        return True


def valid_times(
    catalogue: Catalogue, wanted: Sequence[Quantity | Field], member: int | None
) -> Seconds:
    times = _shared(catalogue, _changing(catalogue, wanted), member, lambda line: line.valid)
    for field, window in _windows(wanted):
        steps = np.unique(catalogue.timeline(field, member).window)
        if len(steps) == 1 and steps[0] > 0 and window % steps[0] == 0:
            stored = catalogue.times(field, member)
            for back in range(steps[0], window, steps[0]):
                times = times[np.isin(times - back, stored, assume_unique=True)]
        else:
            moments = (Moment(catalogue, int(time), None, member) for time in times)
            times = times[np.array([_covered(each, field, window) for each in moments], bool)]
    return times


def runs(
    catalogue: Catalogue, wanted: Sequence[Quantity | Field], member: int | None
) -> list[tuple[int, int]]:
    """Starts and leads, in order."""
    # Complex numbers sort by their real part and then their imaginary part, as the pairs should.
    pairs = _shared(
        catalogue,
        _changing(catalogue, wanted),
        member,
        lambda line: line.valid - line.lead + 1j * line.lead,
    )
    found = [(int(pair.real), int(pair.imag)) for pair in pairs.tolist()]
    for field, window in _windows(wanted):
        found = [
            (init, lead)
            for init, lead in found
            if _covered(Moment(catalogue, init + lead, init, member), field, window)
        ]
    return found


def default_start(
    catalogue: Catalogue, wanted: Sequence[Quantity | Field], member: int | None
) -> int:
    fields, times = _changing(catalogue, wanted), valid_times(catalogue, wanted, member)
    if not len(times):
        held = {field: _held(catalogue, field, member, lambda line: line.valid) for field in fields}
        for field, own in held.items():
            if not len(own):
                raise absent(catalogue, field)
        spans = {span(own): field for field, own in held.items()}
        found = listed((f"{field} at {when}" for when, field in spans.items()), most=3)
        windows = " over the windows needed" if _windows(wanted) else ""
        raise InputError(
            f"{catalogue.name} has no time with all of {listed(fields)}{windows}: it has {found}."
        )
    # Totals and extremes always come from a forecast, even beside an analysis.
    instants = [
        field
        for field in fields
        if not any(one.reduction for one in catalogue.series.get(field, []))
    ]
    analyses = _shared(catalogue, instants or fields, member, lambda x: x.valid[x.lead == 0])
    analyses = _common([times, analyses])
    return int(analyses[-1] if len(analyses) else times[0])
