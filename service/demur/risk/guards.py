"""Plain rules that find a broken feed, or a patient whom the model is not for.

The draws' variance does not notice such things: a frozen pulse looks like a calm one.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from demur.risk.prediction import Reason, ReasonCode
from demur.risk.stored import Stored
from demur.stays.clean import CleanStay
from demur.stays.units import unit_phrase
from demur.stays.variables import Variable, Variables

_MOST_SENTENCES = 5
_CARDIAC_UNITS = ("coronary", "cardiac_surgery")
_PACED_RATES = (60, 70, 80, 90, 100)


class _Finding(NamedTuple):
    sentence: str
    value: float | None = None
    threshold: float | None = None


class Guards(Stored):
    """The limits of the rules. Each leaves room for four-hourly vital signs and daily bloods."""

    continuous: tuple[str, ...] = ()  # monitor variables that nearly every training stay has
    min_hours: float = 6
    max_silent_hours: float = 11  # since the last vital sign, or the last of a continuous one
    max_gap_hours: float = 12  # between two values of any variable
    max_hours_between_vitals: float = 8  # on average
    max_hours_to_first_lab: float = 24
    min_unusable_values: int = 2  # and more than are usable
    min_frozen_steps: int = 3
    max_frozen_hours: float = 10
    max_paced_hours: float = 20  # for a round heart rate in a cardiac unit: a pacemaker's
    min_age: float = 18

    def reasons(self, stay: CleanStay, variables: Variables) -> list[Reason]:
        """Return one reason for each code that applies. Its message lists what was found."""
        findings: dict[ReasonCode, list[_Finding]] = {
            "insufficient_data": [*self._too_early(stay), *self._missing(stay, variables)],
            "bad_data": [*self._unusable(stay, variables), *self._frozen(stay, variables)],
            "out_of_population": [*self._child(stay, variables)],
        }
        return [_reason(code, found) for code, found in findings.items() if found]

    def _too_early(self, stay: CleanStay) -> Iterator[_Finding]:
        if stay.hours < self.min_hours:
            sentence = f"It is too early: a score needs the first {self.min_hours:g} hours."
            yield _Finding(sentence, stay.hours, self.min_hours)

    def _missing(self, stay: CleanStay, variables: Variables) -> Iterator[_Finding]:
        charted = _hours_of(stay, variables, ("monitor", "bedside", "lab", "amount", "flag"))
        if not len(charted):
            yield _Finding("Nothing usable has been charted.")
            return
        kinds = {variable.kind for variable in variables}
        watched = ("monitor",) if "monitor" in kinds else kinds - {"patient"}
        yield from self._vitals(stay, variables, _hours_of(stay, variables, watched))
        if (gap := np.diff(charted).max(initial=0)) >= self.max_gap_hours:
            sentence = f"Nothing at all was charted for {gap:.0f} hours of the stay."
            yield _Finding(sentence, gap, self.max_gap_hours)
        due = "lab" in kinds and stay.hours >= self.max_hours_to_first_lab
        if due and not len(_hours_of(stay, variables, ("lab",))):
            yield _Finding("No laboratory results have arrived.")

    def _vitals(
        self, stay: CleanStay, variables: Variables, hours: np.ndarray
    ) -> Iterator[_Finding]:
        if not len(hours):
            yield _Finding("No heart rate or blood pressure has been charted.")
            return
        latest = {"vital sign": hours[-1]} | {
            f"value of {variables[index].label}": series.hour[-1]
            for index, series in stay.series.items()
            if variables[index].name in self.continuous
        }
        for what, hour in latest.items():
            if (silent := stay.hours - hour) > self.max_silent_hours:
                sentence = f"The last {what} is {silent:.0f} hours old: the feed may have stopped."
                yield _Finding(sentence, silent, self.max_silent_hours)
                return
        steps, needed = len(np.unique(np.ceil(hours))), stay.hours // self.max_hours_between_vitals
        if steps < needed:
            sentence = f"Vital signs were charted in only {steps} of {stay.steps} hours."
            yield _Finding(sentence, steps, needed)

    def _unusable(self, stay: CleanStay, variables: Variables) -> Iterator[_Finding]:
        for index, rejected in stay.rejected.items():
            variable, bad = variables[index], len(rejected.hour)
            good = len(stay.series[index].hour) if index in stay.series else 0
            if bad < self.min_unusable_values or bad <= good:
                continue
            sentence = f"{bad} of {bad + good} values of {variable.label} "
            impossible = rejected.numbers
            if 2 * len(impossible) < bad and not variable.categories:
                sentence += "came in a unit that is not known."
            else:
                sentence += "are impossible."
                if unit := variable.likely_unit(impossible):
                    sentence += f" They were probably sent {unit_phrase(unit)}."
            yield _Finding(sentence, bad / (bad + good), 0.5)

    def _frozen(self, stay: CleanStay, variables: Variables) -> Iterator[_Finding]:
        """Find a last value that has stood for too long, or from the very first reading."""
        for index, series in stay.series.items():
            if variables[index].kind != "monitor":
                continue
            changes = np.flatnonzero(series.value != series.value[-1])
            start = changes[-1] + 1 if len(changes) else 0
            if len(set(series.step[start:].tolist())) < self.min_frozen_steps:
                continue
            hours, paced = (
                series.hour[-1] - series.hour[start],
                _may_be_paced(stay, variables, index),
            )
            if start == 0 or hours >= (self.max_paced_hours if paced else self.max_frozen_hours):
                yield _stuck(variables[index], hours)

    def _child(self, stay: CleanStay, variables: Variables) -> Iterator[_Finding]:
        if (index := variables.find("Age")) is None:
            return
        # A small child's age lies outside the variable's range, and so among the rejected values.
        sent = stay.series.get(index) or stay.rejected.get(index)
        if sent and 0 <= (age := sent.value[0]) < self.min_age:
            sentence = f"The patient is under {self.min_age:g}, and the model is for adults only."
            yield _Finding(sentence, age, self.min_age)


def _hours_of(stay: CleanStay, variables: Variables, kinds: Collection[str]) -> np.ndarray:
    """The sorted hours of all values of these kinds."""
    hours = [one.hour for index, one in stay.series.items() if variables[index].kind in kinds]
    return np.sort(np.concatenate([np.empty(0), *hours]))


def _may_be_paced(stay: CleanStay, variables: Variables, index: int) -> bool:
    unit = variables.find("ICUType")
    if index != variables.find("HR") or unit is None or unit not in stay.series:
        return False
    cardiac = variables[unit].categories[int(stay.series[unit].value[0])] in _CARDIAC_UNITS
    return cardiac and stay.series[index].value[-1] in _PACED_RATES


def _stuck(variable: Variable, hours: float) -> _Finding:
    span = f"{hours:.0f} hours" if hours >= 1.5 else "over an hour"
    return _Finding(f"The {variable.label} did not change at all for {span}: it may be frozen.")


def _reason(code: ReasonCode, found: list[_Finding]) -> Reason:
    sentences = [finding.sentence for finding in found[:_MOST_SENTENCES]]
    if len(found) > _MOST_SENTENCES:
        sentences.append(f"There are {len(found) - _MOST_SENTENCES} more such faults.")
    return Reason(
        code=code, message=" ".join(sentences), value=found[0].value, threshold=found[0].threshold
    )
