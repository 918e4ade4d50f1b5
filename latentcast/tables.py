"""Delimited text tables, as people and spreadsheets save them."""

import csv
import io
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice, product
from pathlib import Path

from latentcast.errors import InputError, LimitError, NotFoundError

MAX_BYTES = 1 << 30
_HEADER_WITHIN = 100
_SEPARATORS = (",", ";", "\t", "|", " ")


@dataclass(frozen=True)
class Table:
    """`rows` yields each row's line number and its trimmed cells by column, once."""

    headings: dict[str, str]
    """Each column's name, and its heading as the file has it."""
    rows: Iterator[tuple[int, dict[str, str]]]


def read_table(
    path: Path, aliases: Mapping[str, Collection[str]], required: Collection[str]
) -> Table:
    """Read the table whose header is the first line that names every `required` column.

    `aliases` gives each known column the headings that it goes by, best first, in lower case with
    letters and digits only. Any other column is named by its heading in that form. The separator,
    title rows, empty rows, `#` comments, letter case and units in brackets make no difference.
    """
    text = _text(path)
    lines = list(enumerate(islice(io.StringIO(text), _HEADER_WITHIN)))
    # Spaces come last, or a title that mentions the columns would pass for the header.
    for separator, (skipped, line) in product(_SEPARATORS, lines):
        headings = next(_records([line.lstrip("#")], separator, path, skipped))[1]
        columns = _columns(headings, aliases)
        if set(required) <= set(columns):
            _refuse_repeats(headings, aliases, path)
            body = islice(io.StringIO(text), skipped + 1, None)
            records = _records(body, separator, path, skipped + 1)
            return Table(
                {name: head for name, head in zip(columns, headings, strict=True) if name},
                _rows(records, columns, headings, separator, path),
            )
    raise InputError(
        f"{path} has no header line that names the columns {' and '.join(required)}. "
        "Add one above the rows."
    )


def decimal(text: str) -> float:
    """Read a finite number with a decimal point or comma, or raise `ValueError`.

    Not for numbers that could hold a thousands separator, since `1,234` is read as 1.234.
    """
    plain = text.strip().replace("−", "-").replace(",", ".")
    if not re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?", plain):
        raise ValueError(f"{text!r} is not a number")
    return float(plain)


def _text(path: Path) -> str:
    if not path.is_file():
        raise NotFoundError(f"There is no file {path}.")
    if path.stat().st_size > MAX_BYTES:
        raise LimitError(f"{path} is larger than the limit of {MAX_BYTES >> 30} GiB for a table.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None


def _records(
    lines: Iterable[str], separator: str, path: Path, skipped: int
) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            yield skipped + reader.line_num, [cell.strip() for cell in cells]
    except csv.Error as error:
        raise InputError(f"{path}, line {skipped + reader.line_num}: {error}.") from None


def _key(heading: str) -> str:
    without_units = re.sub(r"[(\[].*", "", unicodedata.normalize("NFKC", heading))
    return re.sub(r"[\W_]", "", without_units).casefold()


def _columns(headings: list[str], aliases: Mapping[str, Collection[str]]) -> list[str]:
    columns = [_key(heading) for heading in headings]
    for name, known in aliases.items():
        best = next((alias for alias in known if alias in columns), None)
        if best:
            columns[columns.index(best)] = name
    return columns


def _refuse_repeats(
    headings: list[str], aliases: Mapping[str, Collection[str]], path: Path
) -> None:
    keys = [_key(heading) for heading in headings]
    for name, known in aliases.items():
        if any(keys.count(alias) > 1 for alias in known):
            raise InputError(f"{path} has more than one {name} column. Keep one.")


def _rows(
    records: Iterator[tuple[int, list[str]]],
    columns: list[str],
    headings: list[str],
    separator: str,
    path: Path,
) -> Iterator[tuple[int, dict[str, str]]]:
    width = max(index for index, heading in enumerate(headings) if heading) + 1
    total = None
    for line, cells in records:
        # `#1` may well be a station.
        if not any(cells) or re.match(r"#(?!\s*\d|N/A)", cells[0]) or cells == headings:
            continue
        if any(cells[len(columns) :]):
            raise InputError(
                f"{path}, line {line} has {len(cells)} cells, but the header has {width}. "
                f"Put quotes around any cell that holds {separator!r}."
            )
        total = (
            line if cells[0].casefold().rstrip(":s") in ("total", "grand total", "sum") else None
        )
        cells += [""] * (len(columns) - len(cells))
        yield line, dict(zip(columns, cells, strict=False))
    if total:
        raise InputError(f"{path}, line {total} looks like a row of totals. Remove it.")
