"""The variables that a model knows: their names, codes, units and possible values."""

import csv
import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from importlib.resources import files
from statistics import median
from typing import Literal, NamedTuple

from pydantic import BaseModel, ConfigDict

from demur.stays.units import unit_key


class Conversion(NamedTuple):
    """own unit = value * factor + offset"""

    factor: float = 1.0
    offset: float = 0.0


class Variable(BaseModel):
    """One thing that is charted. Its `kind` says how values behave:

    `monitor` varies from one reading to the next, `bedside` may hold steady for days, `lab` comes
    from a laboratory, `amount` adds up, `flag` is charted only while it is so, `patient` is fixed
    at admission, and `unused` is accepted but kept from the model.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    meaning: str
    kind: Literal["monitor", "bedside", "lab", "amount", "flag", "patient", "unused"]
    unit: str = ""
    low: float | None = None
    typical: float | None = None
    high: float | None = None
    floor: float | None = None  # the least that the training data's assay could report
    loinc: tuple[str, ...] = ()
    other_units: dict[str, Conversion] = {}
    code_units: dict[str, dict[str, Conversion]] = {}  # codes for a related substance, like urea
    categories: tuple[str, ...] = ()

    @property
    def label(self) -> str:
        """What to call it in a sentence: its meaning, and its name if that is another word."""
        same = self.meaning.casefold() == self.name.casefold()
        return self.meaning if same else f"{self.meaning} ({self.name})"

    @property
    def limits(self) -> tuple[float, float]:
        """The lowest and the highest possible value."""
        return (
            -math.inf if self.low is None else self.low,
            math.inf if self.high is None else self.high,
        )

    def conversion(self, name: str, unit: str | None) -> Conversion | None:
        """Say how to convert a value sent under `name` in `unit`. None if the unit is unknown."""
        known = {self.unit: Conversion()} | self.other_units | self.code_units.get(name.strip(), {})
        if unit is None or not unit.strip():
            return known[self.unit]
        wanted = unit_key(unit)
        return next((found for code, found in known.items() if code.casefold() == wanted), None)

    def likely_unit(self, values: Sequence[float]) -> str | None:
        """Name the unit that would bring impossible `values` nearest to typical, if any fits."""
        if not values or not self.typical:
            return None
        (low, high), middle = self.limits, median(values)
        distances = {
            unit: abs(math.log(value / self.typical))
            for unit, (factor, offset) in self.other_units.items()
            if low <= (value := middle * factor + offset) <= high and value > 0
        }
        return min(distances, key=distances.__getitem__, default=None)


class Variables:
    """A model's variables in order, and the way from a name or a code to one of them."""

    def __init__(self, variables: Iterable[Variable]) -> None:
        self._variables = tuple(variables)
        self._index = {
            key.casefold(): index
            for index, variable in enumerate(self._variables)
            for key in (variable.name, *variable.loinc)
        }

    def __iter__(self) -> Iterator[Variable]:
        return iter(self._variables)

    def __len__(self) -> int:
        return len(self._variables)

    def __getitem__(self, index: int) -> Variable:
        return self._variables[index]

    def find(self, name: str) -> int | None:
        """Return the position of the variable with this name, in any case, or this LOINC code."""
        return self._index.get(name.strip().casefold())


@cache
def challenge_variables() -> Variables:
    """Return the variables of the PhysioNet 2012 challenge."""
    table = files("demur.stays").joinpath("variables.csv").read_text(encoding="utf-8")
    return Variables(_variable(row) for row in csv.DictReader(table.splitlines()))


def _variable(row: dict[str, str]) -> Variable:
    code_units: dict[str, dict[str, Conversion]] = {}
    for code, unit in (entry.split("=") for entry in row["code_units"].split()):
        code_units.setdefault(code, {}).update(_conversions(unit))
    lists = {
        "loinc": row["loinc"].split(),
        "other_units": _conversions(row["other_units"]),
        "code_units": code_units,
        "categories": row["categories"].split("|") if row["categories"] else (),
    }
    return Variable.model_validate({key: cell for key, cell in row.items() if cell} | lists)


def _conversions(cell: str) -> dict[str, Conversion]:
    """Read entries of the form `unit:factor` or `unit:factor:offset`."""
    entries = (entry.split(":") for entry in cell.split())
    return {unit: Conversion(*map(float, numbers)) for unit, *numbers in entries}
