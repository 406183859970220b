"""The reader of PhysioNet 2012 records: `Time,Parameter,Value`, one stay a file."""

import re
from collections.abc import Sequence
from typing import Any

from demur.errors import InputError
from demur.stays.stay import (
    MAX_ID_LENGTH,
    WINDOW_HOURS,
    Observation,
    Patient,
    Stay,
)
from demur.stays.table import Row, number, with_decimal_points

HEADER = ("Time", "Parameter", "Value")
_TIME = re.compile(r"([0-9]{1,4}):([0-5][0-9])(?::([0-5][0-9]))?")
_MISSING = -1
_FIELDS = {"age": "age", "gender": "sex", "icutype": "icu_type", "height": "height"}
_CODES: dict[str, dict[float | None, str]] = {
    "sex": {0: "female", 1: "male"},
    "icu_type": {1: "coronary", 2: "cardiac_surgery", 3: "medical", 4: "surgical"},
}


def record_of(rows: Sequence[Row]) -> Stay:
    """Read one record. The format means 48 hours, and -1 or an empty name means no value."""
    if rows and (extra := set(rows[0].cells) & {"unit", "units"}):
        raise InputError(f"this format has no `{extra.pop()}` column: send units as JSON")

    stay_id = None
    fields: dict[str, Any] = {}
    observations = []
    cells = with_decimal_points([row.cells["value"] for row in rows], [row.line for row in rows])
    for row, cell in zip(rows, cells, strict=True):
        name = row.cells["parameter"]
        if not name:
            continue
        hour, key = _hour(row), name.casefold()
        if key == "recordid":
            if stay_id not in (None, record_id(cell)):
                raise InputError(f"line {row.line} starts a second record: send one at a time")
            if len(cell) > MAX_ID_LENGTH:
                raise InputError(f"line {row.line}: RecordID is over {MAX_ID_LENGTH} characters")
            stay_id = record_id(cell) or None
            continue
        value = number(cell)
        missing = not cell or value == _MISSING
        field = "weight" if key == "weight" and hour == 0 else _FIELDS.get(key)
        if field is not None and field not in fields:
            fields[field] = None if missing else _descriptor(field, value)
            if fields[field] is not None:
                continue
        if not missing:  # an unreadable descriptor lands here too, and cleaning gives the notice
            observations.append(Observation(hour, name, cell if value is None else value))
    return Stay(stay_id, Patient(**fields), observations, WINDOW_HOURS)


def record_id(cell: str) -> str:
    """A RecordID is a whole number, which a data frame may have saved as 900001.0."""
    return re.sub(r"^([0-9]+)\.0+$", r"\1", cell)


def _descriptor(field: str, value: float | None) -> float | str | None:
    return _CODES[field].get(value) if field in _CODES else value


def _hour(row: Row) -> float:
    if (match := _TIME.fullmatch(row.cells["time"])) is None:
        raise InputError(
            f"line {row.line}: Time must be hours and minutes from admission, as 07:30"
        )
    hours, minutes, seconds = map(int, match.groups(default="0"))
    return (hours * 3600 + minutes * 60 + seconds) / 3600
