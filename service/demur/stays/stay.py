"""An ICU stay as it was sent, before any value is judged."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

if TYPE_CHECKING:
    from demur.stays.notices import Notice

WINDOW_HOURS = 48
MAX_OBSERVATIONS = 100_000
MAX_ID_LENGTH = 256

# The variable of each field of `Patient`
FIELDS = {
    "Age": "age",
    "Gender": "sex",
    "ICUType": "icu_type",
    "Height": "height",
    "AdmissionWeight": "weight",
}

Sex: TypeAlias = Literal["female", "male", "unknown"]
IcuType: TypeAlias = Literal["coronary", "cardiac_surgery", "medical", "surgical"]


class Observation(NamedTuple):
    """One value of one variable, `hour` hours after ICU admission."""

    hour: float
    name: str  # a variable in any letter case, or one of its LOINC codes
    value: float | str | None
    unit: str | None = None  # the variable's own unit by default


@dataclass(frozen=True, eq=False)
class Observations(Sequence[Observation]):
    """Observations as four columns, which is quicker to read into and to clean than a list."""

    hours: Sequence[float] = ()
    names: Sequence[str] = ()
    values: Sequence[float | str | None] = ()
    units: Sequence[str | None] = ()

    @classmethod
    def of(
        cls, rows: Iterable[tuple[float, str, float | str | None, str | None]]
    ) -> "Observations":
        return rows if isinstance(rows, Observations) else cls(*zip(*rows, strict=True))

    def __len__(self) -> int:
        return len(self.hours)

    def __iter__(self) -> Iterator[Observation]:
        return map(Observation, self.hours, self.names, self.values, self.units)

    def __getitem__(self, at: Any) -> Any:
        kind: Any = Observations if isinstance(at, slice) else Observation
        return kind(self.hours[at], self.names[at], self.values[at], self.units[at])

    def __add__(self, more: Iterable[Observation]) -> list[Observation]:
        return [*self, *more]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)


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
    notices: "tuple[Notice, ...]" = field(default=(), compare=False, repr=False)  # its reader's
    # What its file says that local codes mean
    labels: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)


@dataclass(frozen=True)
class Failure:
    """What stands in the place of a stay that could not be read or scored."""

    id: str | None
    error: str
