"""Find the fields in a GRIB file from its section lengths, without reading their data.

ecCodes reads every byte to do this, and splits a message of several fields only through a
switch that is global to the process.
"""

from collections.abc import Iterator
from typing import IO, NamedTuple

from latentcast.errors import DamagedError

Span = tuple[int, int]
"""An offset and a length, in bytes."""

_END = b"7777"
_NO_DATA = b"\0\0\0\x06\x06\xff" + b"\0\0\0\x05\x07"
_SEARCH_BYTES = 1 << 16


class Message(NamedTuple):
    """One field. `sections` holds those that describe it, by number, and `spans` all of it."""

    edition: int
    sections: dict[int, bytes]
    spans: tuple[Span, ...]

    def header(self) -> bytes:
        """Enough for ecCodes to read every key but the values."""
        described = b"".join(self.sections[number] for number in sorted(self.sections))
        return _sealed(described + _NO_DATA + _END) if self.edition == 2 else described


def assemble(file: IO[bytes], spans: tuple[Span, ...]) -> bytes:
    """A whole message that holds one field."""
    parts = []
    for offset, length in spans:
        file.seek(offset)
        parts.append(file.read(length))
    return parts[0] if len(parts) == 1 else _sealed(b"".join(parts) + _END)


def _sealed(message: bytes) -> bytes:
    return message[:8] + len(message).to_bytes(8) + message[16:]


def find_start(block: bytes) -> int:
    """Where the first message in `block` starts, or -1. Bulletins put a heading before it."""
    at = block.find(b"GRIB")
    while at >= 0 and block[at + 7 : at + 8] not in (b"\x01", b"\x02", b""):
        at = block.find(b"GRIB", at + 1)
    return at


def scan(file: IO[bytes], size: int, name: str) -> Iterator[Message]:
    def read(offset: int, length: int) -> bytes:
        if offset + length > size:
            raise DamagedError(
                f"{name} is truncated: it ends at byte {size}, inside a message. Fetch it again."
            )
        file.seek(offset)
        return file.read(length)

    def damaged(offset: int) -> DamagedError:
        return DamagedError(f"{name} is damaged at byte {offset}. Fetch it again.")

    start = 0
    while start < size:
        if read(start, min(4, size - start)) != b"GRIB"[: size - start]:
            block = read(start, min(_SEARCH_BYTES, size - start))
            gap = find_start(block)
            # Padding and bulletin headings are short. More is a message that has lost its start.
            between = block if gap < 0 else block[:gap]
            if _END in between or len(between.strip(b"\0")) > 512 or len(between) == _SEARCH_BYTES:
                raise damaged(start)
            start += len(between)
            continue
        indicator = read(start, 16)
        if indicator[7] == 1:
            length = int.from_bytes(indicator[4:7])
            sections, at = {0: indicator[:8]}, start + 8
            flags = read(at + 7, 1)[0]
            for number, present in ((1, True), (2, flags & 0x80), (3, flags & 0x40)):
                if present:
                    span = int.from_bytes(read(at, 3))
                    sections[number] = read(at, span)
                    at += span
            sections[4] = read(at, 12)
            # ECMWF counts the length of a message over 8 MB in units of 120 bytes.
            if length & 0x800000 and (rest := int.from_bytes(sections[4][:3])) < 120:
                length = (length & 0x7FFFFF) * 120 - rest + 4
        else:
            length = int.from_bytes(indicator[8:])
        if indicator[7] > 2 or length < 32 or read(start + length - 4, 4) != _END:
            raise damaged(start)
        if indicator[7] == 1:
            yield Message(1, sections, ((start, length),))
        else:
            sections, spans, bitmap = {0: indicator}, {0: (start, 16)}, None
            at, end, whole = start + 16, start + length - 4, True
            while at < end:
                head = read(at, 6)
                span, number = int.from_bytes(head[:4]), head[4]
                if not (5 <= span <= end - at and 1 <= number <= 7):
                    raise damaged(at)
                spans[number] = (at, span)
                if number <= 5:
                    sections[number] = read(at, span)
                elif number == 6 and head[5] == 0:
                    bitmap = spans[6]
                elif number == 6 and head[5] == 254 and bitmap:  # "The same bitmap as before."
                    spans[6] = bitmap
                at += span
                if number == 7:
                    if not spans.keys() >= {1, 3, 4, 5, 6}:
                        raise damaged(start)
                    parts = tuple(spans[each] for each in sorted(spans))
                    alone = whole and at == end
                    yield Message(2, dict(sections), ((start, length),) if alone else parts)
                    whole = False
            if whole:
                raise damaged(start)
        start += length
