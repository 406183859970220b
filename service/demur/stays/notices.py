"""What the sender is told about values that were not used."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from demur.stays.stay import WINDOW_HOURS
from demur.stays.units import unit_label, unit_phrase
from demur.stays.variables import Variable, Variables

MAX_NOTICES = 50

DropCode: TypeAlias = Literal[
    "impossible_value",
    "unknown_unit",
    "not_a_number",
    "unknown_name",
    "unused_variable",
    "outside_window",
]


@dataclass(frozen=True)
class Notice:
    """Something that the sender should know about how a stay was read."""

    code: DropCode | Literal["hours_assumed", "hours_capped", "more_notices"]
    name: str | None
    count: int
    message: str


HOURS_ASSUMED = Notice(
    "hours_assumed",
    None,
    1,
    "The stay is taken to end at its last observation, so a stopped feed cannot be seen. "
    "Send `hours` or `as_of`.",
)
HOURS_CAPPED = Notice(
    "hours_capped", None, 1, f"Only the first {WINDOW_HOURS} hours of the stay are used."
)

# Most telling first: these survive when there are too many to list.
_PRIORITY: Mapping[DropCode, int] = {"unknown_name": 1, "outside_window": 2}


def notices_for(
    dropped: Mapping[tuple[DropCode, str], int],
    variables: Variables,
    likely_units: Mapping[str, str | None],
    first: Sequence[Notice],
) -> tuple[Notice, ...]:
    """Follow `first` with one notice for each cause and name, up to `MAX_NOTICES` in all."""
    groups = sorted(dropped, key=lambda group: (_PRIORITY.get(group[0], 0), group))
    room = MAX_NOTICES - len(first)
    shown = groups if len(groups) <= room else groups[: room - 1]
    notices = list(first)
    for code, name in shown:
        index = variables.find(name)
        why = "no variable has this name" if index is None else _why(code, variables[index])
        count = dropped[code, name]
        message = f"{count} {'value was' if count == 1 else 'values were'} left out: {why}."
        if code == "impossible_value" and (unit := likely_units.get(name)):
            message += f" It may have been sent {unit_phrase(unit)}."
        notices.append(Notice(code, name, count, message))
    if rest := sum(dropped[group] for group in groups[len(shown) :]):
        notices.append(Notice("more_notices", None, rest, f"{rest} more values were left out."))
    return tuple(notices)


def _why(code: DropCode, variable: Variable) -> str:
    name = variable.name
    match code:
        case "impossible_value" if variable.categories:
            return f"{name} must be one of {', '.join(variable.categories)}"
        case "impossible_value" if variable.kind == "flag":
            return f"{name} must be 1 or 0"
        case "impossible_value":
            low, high = variable.limits
            return f"{name} must be from {low:g} to {high:g} {unit_label(variable.unit)}".strip()
        case "unknown_unit":
            units = ", ".join([variable.unit, *variable.other_units])
            return f"the known units of {name} are {units}" if units else f"{name} has no unit"
        case "not_a_number":
            return f"{name} must be a plain number"
        case "unused_variable":
            return f"the model does not use {name}"
        case _:
            return f"{name} was charted before admission or after the hours that are scored"
