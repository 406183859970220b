"""From a stay as it was sent to values that a model may see. Nothing is clipped or repaired."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from statistics import median

import numpy as np
from numpy.typing import NDArray

from demur.errors import MAX_NAME_LENGTH, InputError
from demur.stays.notices import HOURS_ASSUMED, HOURS_CAPPED, DropCode, Notice, notices_for
from demur.stays.stay import WINDOW_HOURS, Observation, Patient, Stay
from demur.stays.table import number
from demur.stays.variables import Conversion, Variable, Variables

_FILLS = {"Weight": "AdmissionWeight"}  # a series whose first value stands in for a patient field


@dataclass(frozen=True)
class Series:
    """One variable's values in its own unit, in order of time, one for each instant."""

    hour: NDArray[np.float64]
    value: NDArray[np.float64]  # for a categorical variable, the position of the category

    @property
    def step(self) -> NDArray[np.intp]:
        """The step of each value. Step h covers (h, h + 1], and hour 0 falls in step 0."""
        return np.maximum(np.ceil(self.hour).astype(np.intp) - 1, 0)

    @property
    def numbers(self) -> list[float]:
        """The values that are not NaN."""
        return [value for value in self.value.tolist() if not math.isnan(value)]


@dataclass(frozen=True)
class CleanStay:
    """The usable part of a stay, and an account of the rest."""

    id: str | None
    hours: float
    series: Mapping[int, Series]  # by position in the variable table, patient fields included
    rejected: Mapping[int, Series]  # likewise: the impossible values, and NaN for an unknown unit
    dropped: Mapping[tuple[DropCode, str], int]  # all that was left out, by cause and name
    notices: tuple[Notice, ...]

    @property
    def steps(self) -> int:
        """The length of the sequence."""
        return max(1, math.ceil(self.hours))

    def until(self, hour: float) -> "CleanStay":
        """Return the values that were known at `hour`. The notices stay those of the whole."""
        if hour >= self.hours:
            return self
        series, rejected = (
            {
                index: Series(one.hour[:count], one.value[:count])
                for index, one in part.items()
                if (count := one.hour.searchsorted(hour, "right"))
            }
            for part in (self.series, self.rejected)
        )
        return replace(self, hours=hour, series=series, rejected=rejected)


def clean(stay: Stay, variables: Variables, cut: float | None = None) -> CleanStay:
    """Convert units, and drop with a notice what cannot be used.

    Args:
        stay: What a reader gave.
        variables: The model's variables.
        cut: An hour at which to end the stay, if it is longer.
    """
    if not all(hours is None or 0 <= hours < math.inf for hours in (stay.hours, cut)):
        raise InputError("must be a finite number, 0 or more", "hours")
    hours = min(limit for limit in (stay.hours, cut, WINDOW_HOURS) if limit is not None)
    if stay.hours is None and cut is not None:
        hours = min(hours, clean(stay, variables).hours)

    sieve = _Sieve(variables, hours)
    fields = sieve.sift(_as_observations(stay.patient, variables))
    series = sieve.sift(stay.observations)
    if stay.hours is None and cut is None:
        hours = max((one.hour[-1] for one in series.values()), default=0)

    for source, target in _FILLS.items():
        given, wanted = variables.find(source), variables.find(target)
        if given in series and wanted is not None:
            series.setdefault(wanted, series[given])
    for index, one in series.items():
        if variables[index].kind == "patient":
            series[index] = Series(one.hour[:1], one.value[:1])

    first = [HOURS_ASSUMED] if stay.hours is None else [HOURS_CAPPED] * (stay.hours > WINDOW_HOURS)
    rejected = {
        index: Series(*np.array(sorted(pairs), np.float64).T)
        for index, pairs in sorted(sieve.rejected.items())
    }
    likely_units = {
        variables[index].name: variables[index].likely_unit(one.numbers)
        for index, one in rejected.items()
    }
    return CleanStay(
        id=stay.id,
        hours=float(hours),
        series=dict(sorted((series | fields).items())),
        rejected=rejected,
        dropped=sieve.dropped,
        notices=notices_for(sieve.dropped, variables, likely_units, first),
    )


def _as_observations(patient: Patient, variables: Variables) -> list[Observation]:
    fields = {
        "Age": patient.age,
        "Gender": None if patient.sex == "unknown" else patient.sex,
        "ICUType": patient.icu_type,
        "Height": patient.height,
        "AdmissionWeight": patient.weight,
    }
    return [Observation(0, *item) for item in fields.items() if variables.find(item[0]) is not None]


class _Sieve:
    """Sorts observations into series, and keeps count of what does not pass."""

    def __init__(self, variables: Variables, hours: float) -> None:
        self.variables = variables
        self.hours = hours
        self.dropped: Counter[tuple[DropCode, str]] = Counter()
        self.rejected: defaultdict[int, list[tuple[float, float]]] = defaultdict(list)

    def sift(self, observations: Iterable[Observation]) -> dict[int, Series]:
        look_up = cache(self._look_up)  # for this call only: the names are the sender's
        kept: defaultdict[int, dict[float, set[float]]] = defaultdict(dict)
        for hour, name, sent, unit in dict.fromkeys(observations):  # exact repeats count once
            if sent is None:
                continue
            if (found := look_up(name, unit)) is None:
                self.dropped["unknown_name", name[:MAX_NAME_LENGTH]] += 1
                continue
            index, variable, conversion, (low, high) = found
            value = self._read(hour, sent, variable, conversion)
            if isinstance(value, str):
                self.dropped[value, variable.name] += 1
                if value in ("unknown_unit", "impossible_value"):
                    self.rejected[index].append((hour, math.nan))
            elif low <= value <= high:
                kept[index].setdefault(hour, set()).add(value)
            elif value != 0 or variable.kind != "flag":  # a flag that is off is no observation
                self.dropped["impossible_value", variable.name] += 1
                self.rejected[index].append((hour, value))
        return {index: _series(kept[index], self.variables[index]) for index in kept}

    def _look_up(
        self, name: str, unit: str | None
    ) -> tuple[int, Variable, Conversion | None, tuple[float, float]] | None:
        if (index := self.variables.find(name)) is None:
            return None
        variable = self.variables[index]
        return index, variable, variable.conversion(name, unit), variable.limits

    def _read(
        self, hour: float, sent: float | str, variable: Variable, conversion: Conversion | None
    ) -> float | DropCode:
        """Return the value in the variable's own unit, or the reason why there is none."""
        if variable.kind == "unused":
            return "unused_variable"
        if not 0 <= hour <= self.hours:
            return "outside_window"
        if conversion is None:
            return "unknown_unit"
        if variable.categories:
            return "impossible_value" if (found := variable.category(sent)) is None else found
        value = number(sent) if isinstance(sent, str) else sent
        if value is None or not math.isfinite(value):
            return "not_a_number"
        if conversion == (1, 0):
            return value
        # Rounded, so that 21 % is no less than a limit of 0.21 and repeats in two units are equal.
        return round(value * conversion.factor + conversion.offset, 6)


def _series(instants: Mapping[float, set[float]], variable: Variable) -> Series:
    merge = math.fsum if variable.kind == "amount" else min if variable.categories else median
    hours = sorted(instants)
    values = [merge(at) if len(at := instants[hour]) > 1 else at.pop() for hour in hours]
    return Series(np.array(hours, np.float64), np.array(values, np.float64))
