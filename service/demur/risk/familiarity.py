"""Are a stay's values like those of the training stays?

A stay is reduced to one level for each variable, the log of its median, so how often things are
charted plays no part. Each level maps to a normal score, and the scores are jointly Gaussian.

Rare values are no fault: the sickest patients have them. So the test asks how much likelier the
levels become once a mistake is undone, such as a wrong unit or two swapped variables. Its figure
is the best such log likelihood ratio, less a penalty for the less usual mistakes.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from statistics import NormalDist, median
from typing import NamedTuple, Self

import numpy as np

from demur.risk.stored import Stored
from demur.scores import Floats
from demur.stays.clean import CleanStay
from demur.stays.units import unit_phrase
from demur.stays.variables import Variable, Variables

_SCORES = np.linspace(-3, 3, 13)  # the normal scores whose levels are stored
_MIN_STAYS = 30  # that have a variable, for it to be tested
_TAILS = 12  # degrees of freedom: given the other variables, a score has Student's tails
_CLEAR_SHIFT = math.log(3)
# Penalties, in nats. There are hundreds of pairs, and each gets its chance of a false alarm.
_SMALL_SHIFT, _SWAP, _ANYTHING = 4.0, 4.0, 7.0


class Suspicion(NamedTuple):
    """The mistake that would best explain a stay's values, and the evidence for it."""

    evidence: float
    message: str


def levels_of(stay: CleanStay, variables: Variables) -> Floats:
    """Return each variable's level, or NaN."""
    levels = np.full(len(variables), np.nan)
    for index, series in stay.series.items():
        variable = variables[index]
        if variable.categories or variable.kind == "flag":
            continue
        values = [value for value in series.value.tolist() if value > 0]
        if values:
            middle = max(median(values), variable.floor or 0)
            if variable.kind == "amount" and variable.typical:
                middle = min(middle, 2 * variable.typical)  # more only means rarer charting
            levels[index] = math.log(middle)
    return levels


class Familiarity(Stored):
    """The joint distribution of levels."""

    knots: dict[str, tuple[float, ...]]  # by variable: the levels at scores from -3 to 3
    correlation: tuple[tuple[float, ...], ...]  # of the scores, in the same order

    @classmethod
    def fit(cls, levels: Floats, variables: Variables) -> Self:
        """Fit on levels [stays, variables]."""
        columns = np.flatnonzero(np.isfinite(levels).sum(axis=0) >= _MIN_STAYS)
        knots = np.array([_knots(levels[:, at]) for at in columns]).reshape(-1, len(_SCORES))
        known = np.isfinite(levels[:, columns])
        scores = np.where(known, _scores(knots, np.nan_to_num(levels[:, columns]).T)[0].T, 0)
        # From the stays that have both, and drawn towards 0 where those are few.
        squares = (scores**2).T @ known + _MIN_STAYS
        correlation = scores.T @ scores / np.sqrt(squares * squares.T)
        np.fill_diagonal(correlation, 1)
        spectrum, axes = np.linalg.eigh(correlation)
        correlation = axes * np.maximum(spectrum, 0.1) @ axes.T
        names = [variables[at].name for at in columns.tolist()]
        return cls(
            knots=dict(zip(names, knots.tolist(), strict=True)),
            correlation=correlation.round(3).tolist(),
        )

    def judge(self, variables: Variables) -> "Judge":
        return Judge(self, variables)


class Judge:
    """Weighs each possible mistake against a stay's levels."""

    def __init__(self, familiarity: Familiarity, variables: Variables) -> None:
        names = [variable.name for variable in variables]
        self._columns = np.array([names.index(name) for name in familiarity.knots], np.intp)
        self._variables = [variables[at] for at in self._columns]
        self._knots = np.array(list(familiarity.knots.values()))
        self._correlation = np.array(familiarity.correlation)
        self._units = [_other_scales(variable) for variable in self._variables]

    @cached_property
    def _shifts(self) -> Floats:
        """[variables, units]: what would correct a level sent in each unit. Padded with 0."""
        shifts = np.zeros((len(self._units), max([1, *map(len, self._units)])))
        for row, units in zip(shifts, self._units, strict=True):
            row[: len(units)] = list(units.values())
        return shifts

    def __call__(self, levels: Floats) -> Suspicion:
        at = np.flatnonzero(np.isfinite(levels[self._columns]))
        if not len(at):
            return Suspicion(-_ANYTHING, "")
        level, shifts, count = levels[self._columns[at]], self._shifts[at], len(at)
        # Row i holds what variable i might truly be: each variable's level, then its own converted.
        candidates = np.hstack([np.tile(level, (count, 1)), level[:, None] + shifts])
        scores, log_slopes = _scores(self._knots[at], candidates)
        score, log_slope = scores.diagonal(), log_slopes.diagonal()
        move, gain = scores - score[:, None], log_slopes - log_slope[:, None]
        precision = np.linalg.inv(self._correlation[np.ix_(at, at)])
        own, pull = precision.diagonal()[:, None], (precision @ score)[:, None]

        as_sent = _log_density(pull**2 / own, 1)
        unit = (
            _log_density((pull + own * move[:, count:]) ** 2 / own, 1) - as_sent + gain[:, count:]
        )
        unit -= np.where(np.abs(shifts) >= _CLEAR_SHIFT, 0, np.where(shifts, _SMALL_SHIFT, np.inf))
        swap = _swap_evidence(precision, pull, move[:, :count], gain[:, :count]) - _SWAP
        anything = -(as_sent + np.log(own) / 2 + log_slope[:, None]) - _ANYTHING

        evidence = np.hstack([anything, swap, unit])
        row, column = divmod(int(evidence.argmax()), evidence.shape[1])
        variable, high = self._variables[at[row]], pull[row, 0] > 0
        if 1 <= column <= count:
            message = _swapped(variable, self._variables[at[column - 1]])
        else:
            fits = unit[row].max() > 0
            message = _odd(
                variable, high, [*self._units[at[row]]][unit[row].argmax()] if fits else None
            )
        return Suspicion(float(evidence[row, column]), message)


def _swap_evidence(precision: Floats, pull: Floats, move: Floats, gain: Floats) -> Floats:
    """[i, j]: the log likelihood ratio for giving i the level of j, and j that of i."""
    own = precision.diagonal()[:, None]
    determinant = own * own.T - precision**2 + np.eye(len(own))

    def log_density(pulls: Floats) -> Floats:
        distance = own.T * pulls**2 - 2 * precision * pulls * pulls.T + own * pulls.T**2
        return _log_density(distance / determinant, 2)

    before, after = np.broadcast_to(pull, move.shape), pull + own * move + precision * move.T
    evidence = log_density(after) - log_density(before) + gain + gain.T
    np.fill_diagonal(evidence, -np.inf)
    return evidence


def _log_density(distance: Floats, dimensions: int) -> Floats:
    """Student's, but for a constant, at a squared Mahalanobis distance."""
    return -(_TAILS + dimensions) / 2 * np.log1p(distance / _TAILS)


def _knots(levels: Floats) -> Sequence[float]:
    """The quantiles of a kernel density, which spreads out ties such as a GCS of 15."""
    levels = levels[np.isfinite(levels)]
    bandwidth = max(levels.std(), 0.005) * len(levels) ** -0.2
    grid = np.linspace(levels.min() - 4 * bandwidth, levels.max() + 4 * bandwidth, 2001)
    counts, _ = np.histogram(levels, grid)
    kernel = np.exp(-((np.subtract.outer(grid[1:], grid[1:]) / bandwidth) ** 2) / 2)
    below = np.cumsum(kernel @ counts)
    wanted = [NormalDist().cdf(score) * below[-1] for score in _SCORES]
    return [round(float(level), 6) for level in np.interp(wanted, below, grid[1:])]


def _scores(knots: Floats, levels: Floats) -> tuple[Floats, Floats]:
    """Map levels [variables, any] to normal scores, and give the log of the map's slope there."""
    piece = (levels[:, :, None] > knots[:, None, 1:-1]).sum(axis=2)
    rows = np.arange(len(knots))[:, None]
    slope = (_SCORES[1] - _SCORES[0]) / np.diff(knots)[rows, piece]
    return _SCORES[piece] + slope * (levels - knots[rows, piece]), np.log(slope)


def _other_scales(variable: Variable) -> dict[str, float]:
    """The log factor of each unit that differs by a factor alone, one unit for each factor."""
    units = {
        factor: unit
        for unit, (factor, offset) in reversed(variable.other_units.items())
        if factor != 1 and not offset
    }
    return {unit: math.log(factor) for factor, unit in units.items()}


def _odd(variable: Variable, high: bool, unit: str | None) -> str:
    message = (
        f"The {variable.label} is far {'higher' if high else 'lower'} than the model has seen "
        "in patients who are otherwise alike."
    )
    return f"{message} It may have been sent {unit_phrase(unit)}." if unit else message


def _swapped(first: Variable, second: Variable) -> str:
    return f"The values of {first.label} and {second.label} look as if they have been swapped."
