"""From a user's inputs to what the encoders read: which source, which encoder, which times."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Self

import xarray as xr

from latentcast.contract.manifest import NAME_PATTERN, Manifest
from latentcast.contract.pipeline import Pipeline
from latentcast.contract.start import Start
from latentcast.errors import InputError
from latentcast.fields import Field
from latentcast.inputs import Archive
from latentcast.times import format_time

Input = str | os.PathLike[str] | xr.Dataset
Inputs = Input | Sequence[Input] | Mapping[str, Input | Sequence[Input]]
"""One analysis, the pieces of one, or those of a blend by source. Text may be `SOURCE=PATH`."""


@dataclass(frozen=True)
class Feed:
    """One source's data and the encoder that will read it."""

    archive: Archive
    encoder: Manifest

    def times(self) -> set[datetime]:
        return set(self.archive.times(_fields(self.encoder)))


@dataclass(frozen=True)
class Starts:
    feeds: dict[str, Feed]
    times: tuple[datetime, ...]
    missing: tuple[datetime, ...]
    """Cycles of a range that the inputs lack."""

    @classmethod
    def find(
        cls,
        pipeline: Pipeline,
        inputs: Inputs,
        wanted: Sequence[datetime] | None = None,
        encoder: str | None = None,
    ) -> Self:
        candidates = _candidates(pipeline, encoder)
        archives = {
            source: Archive.open(pieces)
            for source, pieces in by_source(pipeline, inputs, encoder).items()
        }
        if wanted is None:
            defaults = {s: _default_start(a, candidates[s]) for s, a in archives.items()}
            if len(set(defaults.values())) > 1:
                listed = ", ".join(f"{s} at {format_time(t)}" for s, t in defaults.items())
                raise InputError(f"The sources start apart: {listed}. Choose a time with --init.")
            wanted = [next(iter(defaults.values()))]
        feeds = {s: _choose(archive, candidates[s], wanted) for s, archive in archives.items()}
        held = set(wanted).intersection(*(feed.times() for feed in feeds.values()))
        if not held:
            raise InputError("The sources have none of the wanted start times in common.")
        return cls(feeds, tuple(sorted(held)), tuple(sorted(set(wanted) - held)))

    @property
    def encoders(self) -> list[str]:
        return [feed.encoder.digest for feed in self.feeds.values()]

    def read(self, time: datetime) -> Start:
        values = {
            feed.encoder.digest: feed.archive.read(feed.encoder.fields, time, feed.encoder.grid)
            for feed in self.feeds.values()
        }
        return Start(time, {digest: fields[None] for digest, fields in values.items()})


def by_source(pipeline: Pipeline, inputs: Inputs, encoder: str | None) -> dict[str, list[Input]]:
    """The inputs of each source. They need no name if only one source can be meant."""
    sources = pipeline.record.sources
    groups: dict[str | None, list[Input]] = {}
    if isinstance(inputs, Mapping) and not isinstance(inputs, xr.Dataset):
        groups = {name.lower(): _listed(pieces) for name, pieces in inputs.items()}
    else:
        for piece in _listed(inputs):
            name, piece = _split(piece)
            groups.setdefault(name, []).append(piece)
    names = ", ".join(sources)
    if not groups:
        raise InputError("There is no input. Give an analysis to start from.")
    if unknown := [name for name in groups if name and name not in sources]:
        raise InputError(f"{pipeline.record.name} has no source {unknown[0]!r}; it has: {names}.")
    owner = _owner(pipeline, encoder)[0] if encoder else None
    if None in groups:
        if len(groups) > 1 or (len(sources) > 1 and not owner):
            raise InputError(f"Give each input as SOURCE=PATH, where SOURCE is one of: {names}.")
        return {owner or next(iter(sources)): groups[None]}
    if owner and owner not in groups:
        raise InputError(f"The encoder {encoder} reads the source {owner}, which has no input.")
    return {name: pieces for name, pieces in groups.items() if name}


def _listed(inputs: Input | Sequence[Input]) -> list[Input]:
    return [inputs] if isinstance(inputs, str | os.PathLike | xr.Dataset) else list(inputs)


def _split(piece: Input) -> tuple[str | None, Input]:
    # A path that exists is a path, even one with a folder like `year=2024`.
    if not isinstance(piece, str) or os.path.lexists(piece):
        return None, piece
    match = re.fullmatch(f"({NAME_PATTERN})=(.+)", piece, re.IGNORECASE)
    return (match[1].lower(), match[2]) if match else (None, piece)


def _owner(pipeline: Pipeline, encoder: str) -> tuple[str, Manifest]:
    every = [(s, m) for s in pipeline.record.sources for m in pipeline.encoders(s)]
    for source, manifest in every:
        if encoder.strip().lower() in (manifest.name, manifest.ref):
            return source, manifest
    listed = ", ".join(manifest.ref for _, manifest in every)
    raise InputError(f"{pipeline.record.name} has no encoder {encoder!r}; it has: {listed}.")


def _candidates(pipeline: Pipeline, encoder: str | None) -> dict[str, list[Manifest]]:
    candidates = {source: pipeline.encoders(source) for source in pipeline.record.sources}
    if encoder:
        source, manifest = _owner(pipeline, encoder)
        candidates[source] = [manifest]
    return candidates


def _fields(encoder: Manifest) -> list[Field]:
    return [channel.field for channel in encoder.fields]


def _default_start(archive: Archive, encoders: list[Manifest]) -> datetime:
    """By the least demanding encoder, so that a newer analysis is never passed over quietly."""
    usable = [encoder for encoder in encoders if archive.times(_fields(encoder))]
    if not usable:
        raise _unreadable(archive, encoders, None)
    return archive.default_start(_fields(min(usable, key=lambda encoder: len(encoder.fields))))


def _choose(archive: Archive, encoders: list[Manifest], wanted: Sequence[datetime]) -> Feed:
    """The first encoder that serves the most starts, from stored fields if any can."""

    def merit(feed: Feed) -> tuple[int, bool]:
        held = feed.times().intersection(wanted)
        ways = (archive.availability(field, min(held)) for field in _fields(feed.encoder) if held)
        return len(held), all(way == "stored" for way in ways)

    best = max((Feed(archive, encoder) for encoder in encoders), key=merit)
    if best.times().isdisjoint(wanted):
        raise _unreadable(archive, encoders, wanted[0])
    return best


def _unreadable(archive: Archive, encoders: list[Manifest], time: datetime | None) -> InputError:
    for encoder in encoders:
        if time and (held := archive.times(_fields(encoder))):
            return InputError(
                f"{archive.describe()} has no analysis at {format_time(time)}. It runs from "
                f"{format_time(held[0])} to {format_time(held[-1])}; choose a time with --init."
            )
    needs = []
    for encoder in encoders:
        absent = [str(field) for field in _fields(encoder) if not archive.availability(field)]
        more = f" and {len(absent) - 6} more" if len(absent) > 6 else ""
        lacks = ", ".join(absent[:6]) + more if absent else "its fields at one time"
        needs.append(f"{encoder.ref} needs {lacks}")
    return InputError(
        f"{archive.describe()} lacks fields: {'; '.join(needs)}.\n"
        "See what it holds with `latentcast inspect`."
    )
