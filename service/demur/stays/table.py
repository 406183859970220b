"""Text tables as people save them: any usual separator, a title above, empty rows between."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from demur.errors import MAX_NAME_LENGTH, InputError

_SEPARATORS = ",;\t|"
_MAX_TITLE_LINES = 50
_NUMBER = re.compile(r"[+-]?([0-9]{1,40}(\.[0-9]{0,40})?|\.[0-9]{1,40})([eE][+-]?[0-9]{1,3})?")
_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2},[0-9]{3}")


class Row(NamedTuple):
    line: int
    cells: dict[str, str]  # by heading, in lower case


class Table(NamedTuple):
    """The cells below a header, without their outer spaces."""

    lines: list[int]  # where each row stands in the text
    columns: dict[str, list[str]]  # by heading, in lower case

    def rows(self) -> Iterator[Row]:
        for line, *cells in zip(self.lines, *self.columns.values(), strict=True):
            yield Row(line, dict(zip(self.columns, cells, strict=True)))


def number(text: str) -> float | None:
    """Read a plain decimal number. Words, bounds such as "<0.01", and "NaN" give None."""
    text = text.strip().replace("\N{MINUS SIGN}", "-")
    return float(text) if _NUMBER.fullmatch(text) else None


def numbers_or_text(cells: Sequence[str]) -> list[float | str]:
    """Read the cells that hold a number, and leave the others as they are."""
    values = {cell: cell if (value := number(cell)) is None else value for cell in set(cells)}
    return [values[cell] for cell in cells]


def decode(data: bytes | bytearray) -> str:
    """Turn a file's bytes into text."""
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError("the text is not UTF-8: save the file as UTF-8") from None


def read_table(text: str, *headers: Collection[str], most_rows: int | None = None) -> Table:
    """Read the rows below the first line that has all the headings of one of `headers`."""
    start, separator, names = _find_header(text, headers)
    source = islice(io.StringIO(text, newline=None), start, None)
    reader = csv.reader(source, delimiter=separator, skipinitialspace=True, strict=True)
    lines, rows, width = [], [], len(names)
    try:
        for cells in islice((row for row in reader if "".join(row).strip()), most_rows):
            lines.append(start + reader.line_num)
            if len(cells) != width:
                if len(cells) < width or "".join(cells[width:]).strip():
                    message = f"line {lines[-1]} has {len(cells)} cells for {width} headings"
                    raise InputError(message)
                del cells[width:]
            rows.append(cells)
    except csv.Error:
        line = start + reader.line_num
        raise InputError(f"line {line} has an unmatched quote or an overlong cell") from None
    columns = zip(*rows, strict=True) if rows else [()] * width
    stripped = (list(map(str.strip, column)) for column in columns)
    return Table(lines, dict(zip(names, stripped, strict=True)))


def with_decimal_points(cells: list[str], lines: Sequence[int]) -> list[str]:
    """Return cells with any decimal commas as points, unless that would be a guess."""
    commas = [
        at
        for at, cell in enumerate(cells)
        if "," in cell and number(cell.replace(",", ".")) is not None
    ]
    if not commas:
        return cells
    points = any("." in cell and number(cell) is not None for cell in cells)
    if points or all(_THOUSANDS.fullmatch(cells[at]) for at in commas):
        raise InputError(
            f"line {lines[commas[0]]}: the comma could mark decimals or thousands. "
            "Write all numbers with a decimal point and no thousands separator"
        )
    return [cell.replace(",", ".") for cell in cells]


def _find_header(text: str, headers: Sequence[Collection[str]]) -> tuple[int, str, list[str]]:
    """Return the header's line number, its separator and its headings."""
    lines = islice(io.StringIO(text, newline=None), _MAX_TITLE_LINES)
    for start, line in enumerate(lines, 1):
        for separator in _SEPARATORS:
            cells = line.rstrip().rstrip(separator).split(separator, 1000)
            names = [" ".join(cell.strip().strip('"').casefold().split()) for cell in cells]
            for header in headers:
                wanted = [name.casefold() for name in header]
                if all(name in names for name in wanted):
                    named = [name for name in names if name]
                    if len(set(named)) < len(named):
                        twice = Counter(named).most_common(1)[0][0][:MAX_NAME_LENGTH]
                        raise InputError(f"line {start} has the heading `{twice}` twice")
                    return start, separator, names
    expected = " or ".join(f"`{','.join(header)}`" for header in headers)
    message = f"no header row with the columns {expected} was found"
    if len(text) > 200 and len(text.splitlines()) == 1:
        message += ". The text has no line breaks: with curl, send it by --data-binary"
    raise InputError(message)
