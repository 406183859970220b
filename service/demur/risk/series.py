"""A clean stay on an hourly grid, and the series that are derived from its variables."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur.engine.folded import Array
from demur.errors import InputError
from demur.risk.stored import Stored
from demur.stays.clean import CleanStay
from demur.stays.stay import WINDOW_HOURS
from demur.stays.variables import Variable, Variables

_RATE_HOURS = (1, 6, 24)


class Derived(Stored):
    """Series to make from the variables, by name."""

    merged: dict[str, tuple[str, str]] = {}  # the first where a step has it, else the second
    ratios: dict[str, tuple[str, str]] = {}  # of the latest values; merged series may take part


def to_grid(stay: CleanStay, variables: Variables) -> Array:
    """Return [48, variables]: each step's last value, or its total for an amount, or NaN."""
    grid = np.full((WINDOW_HOURS, len(variables)), np.nan, np.float32)
    for index, series in stay.series.items():
        step = series.step
        last = np.append(step[1:] != step[:-1], True)
        if variables[index].kind == "amount":
            grid[step[last], index] = np.bincount(step, series.value)[step[last]]
        else:
            grid[step[last], index] = series.value[last]
    return grid


def to_grids(stays: Sequence[CleanStay], variables: Variables) -> Array:
    """Return [stays, 48, variables]."""
    return np.stack([to_grid(stay, variables) for stay in stays])


def is_context(variable: Variable) -> bool:
    """Is only the present value of this variable of interest, and not its course?"""
    return variable.kind == "patient" or bool(variable.categories)


def courses(grids: Array, variables: Variables, derived: Derived) -> dict[str, Array]:
    """Turn grids [B, steps, variables] into series [B, steps] that are NaN where nothing is new.

    A vital sign that repeats its last value is not new. So a monitor that resends its reading
    every minute gives the very series that hourly charting does.
    """
    repeated = np.zeros(grids.shape, bool)
    repeated[:, 1:] = grids[:, 1:] == carried_forward(grids)[:, :-1]
    held = np.array([variable.kind in ("monitor", "bedside") for variable in variables])
    news = np.where(repeated & held, np.nan, grids)

    series: dict[str, Array] = {}
    for index, variable in enumerate(variables):
        if variable.kind == "amount":
            series |= {f"{variable.name}/{h}h": _rate(news[:, :, index], h) for h in _RATE_HOURS}
        elif variable.kind != "unused" and not is_context(variable):
            series[variable.name] = news[:, :, index]
    try:
        for name, (first, second) in derived.merged.items():
            series[name] = np.where(np.isnan(series[first]), series[second], series[first])
        for name, (above, below) in derived.ratios.items():
            series[name] = _ratio(series[above], series[below])
    except KeyError as error:
        raise InputError(f"{error} is not a series to derive another from", "derived") from None
    return series


def latest_step(values: Array) -> NDArray[np.int8]:
    """For each step of [B, steps, ...], the latest one so far that has a value, or -1."""
    steps = np.arange(values.shape[1], dtype=np.int8).reshape(-1, *[1] * (values.ndim - 2))
    return np.maximum.accumulate(np.where(np.isnan(values), np.int8(-1), steps), axis=1)


def carried_forward(values: Array) -> Array:
    """Fill each gap in [B, steps, ...] with the value before it. NaN stays before the first."""
    return np.take_along_axis(values, np.maximum(latest_step(values), 0), axis=1)


def _rate(amounts: Array, hours: int) -> Array:
    """At each entry, the amount an hour since the latest entry that is at least `hours` older.

    Counting from an entry keeps the rate true however seldom the bag is emptied.
    """
    steps = amounts.shape[1]
    start: NDArray[Any] = np.full(amounts.shape, -1)
    start[:, hours:] = latest_step(amounts)[:, : max(0, steps - hours)]
    total = np.nancumsum(amounts, axis=1)
    before = np.where(start < 0, 0, np.take_along_axis(total, start, axis=1))
    rate = (total - before) / (np.arange(steps) - start)
    return np.where(np.isnan(amounts), np.nan, rate).astype(np.float32)


def _ratio(above: Array, below: Array) -> Array:
    ratio = carried_forward(above) / np.maximum(carried_forward(below), 1e-6)
    return np.where(np.isnan(above) & np.isnan(below), np.nan, ratio)
