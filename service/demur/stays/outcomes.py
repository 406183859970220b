"""The reader of outcomes: the challenge's file, MIMIC-III's `listfile.csv`, or `id,died`."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from demur.errors import InputError
from demur.stays.challenge import record_id
from demur.stays.table import Row, decode, number, read_table

_HEADERS = (("RecordID", "In-hospital_death"), ("stay", "y_true"), ("id", "died"))
_WORDS = {"true": 1, "yes": 1, "false": 0, "no": 0}


@dataclass(frozen=True)
class Outcome:
    """How a stay ended. Only `died` is required, and none of it is ever an input of the model."""

    died: bool  # in hospital
    followed_up: bool = False  # whether deaths after discharge are known
    survival_days: float | None = None  # from ICU admission; None if no death is known
    length_of_stay: float | None = None  # days in hospital from ICU admission
    saps: float | None = None
    sofa: float | None = None


def read_outcomes(paths: Iterable[Path]) -> dict[str, Outcome]:
    """Read outcomes by stay id. An id may appear only once, in all the files together."""
    outcomes: dict[str, Outcome] = {}
    places: dict[str, str] = {}
    for path in paths:
        try:
            for row in read_table(decode(path.read_bytes()), *_HEADERS).rows():
                stay_id, outcome = _read_row(row)
                if stay_id in outcomes:
                    raise InputError(
                        f"line {row.line} is a duplicate of the id on {places[stay_id]}"
                    )
                outcomes[stay_id], places[stay_id] = outcome, f"line {row.line} of {path}"
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from None
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
    return outcomes


def _read_row(row: Row) -> tuple[str, Outcome]:
    cells = row.cells
    id_column, died_column = next(
        header for header in _HEADERS if all(name.casefold() in cells for name in header)
    )
    stay_id, word = cells[id_column.casefold()], cells[died_column.casefold()]
    died = _WORDS.get(word.casefold(), number(word))
    if not stay_id:
        raise InputError(f"line {row.line}: {id_column} is empty")
    if died not in (0, 1):
        raise InputError(f"line {row.line}: {died_column} must be 0 or 1")

    def optional(column: str) -> float | None:
        cell = cells.get(column, "")
        value = number(cell)
        if value is None and cell.casefold() not in ("", "na", "n/a", "nan", "null"):
            raise InputError(f"line {row.line}: {column} must be a number, or empty")
        return None if value is None or value < 0 else value

    return record_id(stay_id) if id_column == "RecordID" else stay_id, Outcome(
        died=bool(died),
        followed_up="survival" in cells,
        survival_days=optional("survival"),
        length_of_stay=optional("length_of_stay"),
        saps=optional("saps-i"),
        sofa=optional("sofa"),
    )
