"""An ICU stay as it was sent, before any value is judged."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from typing import Literal, NamedTuple, TypeAlias

WINDOW_HOURS = 48
MAX_OBSERVATIONS = 100_000
MAX_ID_LENGTH = 256

Sex: TypeAlias = Literal["female", "male", "unknown"]
IcuType: TypeAlias = Literal["coronary", "cardiac_surgery", "medical", "surgical"]


class Observation(NamedTuple):
    """One value of one variable, `hour` hours after ICU admission."""

    hour: float
    name: str  # a variable in any letter case, or one of its LOINC codes
    value: float | str | None
    unit: str | None = None  # the variable's own unit by default


def observations_of(
    rows: Iterable[tuple[float, str, float | str | None, str | None]],
) -> list[Observation]:
    """Make many observations, several times faster than by calling the class for each."""
    return list(map(tuple.__new__, repeat(Observation), rows))


@dataclass(frozen=True)
class Patient:
    """What is known at admission."""

    age: float | None = None  # years
    sex: Sex | None = None
    icu_type: IcuType | None = None
    height: float | None = None  # cm
    weight: float | None = None  # kg


@dataclass(frozen=True)
class Stay:
    """One patient's time in the ICU. Every reader gives this."""

    id: str | None = None
    patient: Patient = Patient()
    observations: Sequence[Observation] = ()
    hours: float | None = None  # how much of the stay has passed
    source: str | None = field(default=None, compare=False, repr=False)  # its file, for messages
