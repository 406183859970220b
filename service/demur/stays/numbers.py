"""Numbers as people write them in tables."""

import re
from collections.abc import Iterable, Sequence
from typing import Literal, TypeAlias

from demur.errors import InputError

DecimalMark: TypeAlias = Literal[".", ","]

AMBIGUOUS = (
    "a comma or a point could mark decimals or thousands. "
    "Write all numbers with a decimal point and no thousands separator, "
    "or set `decimal_mark` in a site map"
)
MISSING = frozenset(("", "-", "--", "na", "n/a", "#n/a", "nan", "null", "\\n"))  # in lower case
_TRUTHS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_NUMBER = re.compile(r"[+-]?([0-9]{1,40}(\.[0-9]{0,40})?|\.[0-9]{1,40})([eE][+-]?[0-9]{1,3})?")
_EITHER_WAY = re.compile(r"[+-]?[1-9][0-9]{0,2}([.,])[0-9]{3}")
_GROUPED = re.compile(r"[+-]?[1-9][0-9]{0,2}(([.,' \N{NO-BREAK SPACE}])[0-9]{3})+([.,][0-9]+)?")


def number(text: str) -> float | None:
    """Read a plain decimal number. Words, bounds such as "<0.01", and "NaN" give None."""
    text = text.strip().replace("\N{MINUS SIGN}", "-")
    return float(text) if _NUMBER.fullmatch(text) else None


def truth(text: str) -> float | None:
    """Read yes as 1 and no as 0, or else a number."""
    return _TRUTHS.get(text.strip().casefold(), number(text))


def read_numbers(cells: Iterable[str], mark: DecimalMark | None) -> dict[str, float | str | None]:
    """Read each different cell of one table: a number, else its text, or None for a guess.

    Without `mark`, 1,200 is a decimal only where other commas must be and there is no point, and
    1.200 is one only where no comma is.
    """
    read: dict[str, float | str | None] = {
        cell: cell if (value := number(cell)) is None else value for cell in set(cells)
    }
    words = [cell for cell, value in read.items() if isinstance(value, str)]
    commas = {
        cell: value for cell in words if (value := number(cell.replace(",", "."))) is not None
    }
    if mark is None and not commas:
        return read | {cell: _ungrouped(cell, None) for cell in words if _GROUPED.fullmatch(cell)}

    marks: set[str] = {mark} if mark else set()
    if not mark and any(not _EITHER_WAY.fullmatch(cell) for cell in commas):
        marks.add(",")
    if not mark and any("." in cell and type(value) is float for cell, value in read.items()):
        marks.add(".")
    read |= commas
    for cell in read:
        if (found := _EITHER_WAY.fullmatch(cell)) and not mark:
            sure = marks == {found[1]}
            read[cell] = read[cell] if sure else None
        elif _GROUPED.fullmatch(cell) and (found or isinstance(read[cell], str)):
            read[cell] = read[cell] if found and found[1] == mark else _ungrouped(cell, mark)
    return read


def numbers_or_text(
    cells: Sequence[str], lines: Sequence[int], mark: DecimalMark | None
) -> list[float | str]:
    """Read the cells of one stay. A number that would be a guess is an error."""
    read = read_numbers(cells, mark)
    values = [value for cell in cells if (value := read[cell]) is not None]
    if len(values) < len(cells):
        line = next(line for line, cell in zip(lines, cells, strict=True) if read[cell] is None)
        raise InputError(f"line {line}: {AMBIGUOUS}")
    return values


def _ungrouped(cell: str, mark: DecimalMark | None) -> float | str:
    """Read a number with thousands separators, such as 1.234,5 or 12 000."""
    found = _GROUPED.fullmatch(cell)
    if found is None or found[2] == mark or (found[3] or "").startswith(found[2]):
        return cell
    value = number(cell.replace(found[2], "").replace(",", "."))
    return cell if value is None else value
