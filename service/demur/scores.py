"""Figures that say how good predictions are. `died` is boolean and `p` holds probabilities."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.floating[Any]]
Flags: TypeAlias = NDArray[np.bool_]
Score: TypeAlias = Callable[[Flags, Floats], float]

RESAMPLES = 1000


@dataclass(frozen=True)
class Estimate:
    """A figure with its 95% interval."""

    value: float
    low: float
    high: float


class Triage(NamedTuple):
    """What becomes of stays under a risk threshold and a choice of whom to defer."""

    deferred: float  # share of stays
    deaths_deferred: float  # share of deaths
    deaths_called_low: int
    sensitivity: float  # among the stays kept
    specificity: float  # likewise
    error_rate: float  # likewise


def logit(p: Floats) -> Floats:
    p = np.clip(p, 1e-12, 1 - 1e-12)
    return np.log(p) - np.log1p(-p)


def sigmoid(logits: Floats) -> Floats:
    return np.exp(-np.logaddexp(0, -logits))


def operating_points(died: Flags, p: Floats) -> tuple[Floats, Floats]:
    """Count the deaths and the survivors called high risk at each threshold, from none to all."""
    order = np.argsort(-p)
    ends = np.append(np.flatnonzero(np.diff(p[order])), len(p) - 1)  # ties cross together
    deaths = np.cumsum(died[order])[ends]
    return np.append(0.0, deaths), np.append(0.0, ends + 1 - deaths)


def auroc(died: Flags, p: Floats) -> float:
    """The chance that a death is ranked above a survivor. Ties count half."""
    deaths, survivors = operating_points(died, p)
    return _ratio(np.trapezoid(deaths, survivors), deaths[-1] * survivors[-1])


def auprc(died: Flags, p: Floats) -> float:
    """Average precision: the area under the precision-recall curve, without interpolation."""
    deaths, survivors = operating_points(died, p)
    return _ratio(np.diff(deaths) @ (deaths[1:] / (deaths + survivors)[1:]), deaths[-1])


def min_sensitivity_precision(died: Flags, p: Floats) -> float:
    """The challenge's score, at the threshold that is best for these very stays."""
    deaths, survivors = operating_points(died, p)
    return float(np.max(deaths[1:] / np.maximum(deaths[-1], (deaths + survivors)[1:])))


def brier(died: Flags, p: Floats) -> float:
    return float(np.mean((p - died) ** 2))


def observed_over_expected(died: Flags, p: Floats) -> float:
    return _ratio(died.sum(), p.sum())


def calibration_slope(died: Flags, p: Floats) -> float:
    """The slope of a logistic regression of death on logit p. Below 1, risks are too extreme."""
    x = np.stack([np.ones(len(p)), logit(p)])
    if died.all() or not died.any() or np.ptp(p) == 0:
        return math.nan
    beta = np.zeros(2)
    for _ in range(30):  # Newton's method
        q = sigmoid(beta @ x)
        step = np.linalg.lstsq((x * q * (1 - q)) @ x.T, x @ (died - q))[0]
        beta += step
        if np.abs(step).max() < 1e-7:
            return float(beta[1])
    return math.nan  # deaths and survivors are perfectly apart


def net_benefit(died: Flags, p: Floats, threshold: float) -> float:
    """True alarms a stay, less false ones weighted by the odds of the threshold."""
    high = p >= threshold
    return float(np.mean(high & died) - np.mean(high & ~died) * threshold / (1 - threshold))


def triage(died: Flags, high: Flags, deferred: Flags) -> Triage:
    """Judge the calls that remain once the `deferred` stays are set aside."""
    deaths, survivors = died & ~deferred, ~died & ~deferred
    return Triage(
        deferred=float(deferred.mean()),
        deaths_deferred=_ratio((died & deferred).sum(), died.sum()),
        deaths_called_low=int((deaths & ~high).sum()),
        sensitivity=_ratio((deaths & high).sum(), deaths.sum()),
        specificity=_ratio((survivors & ~high).sum(), survivors.sum()),
        error_rate=_ratio(((high != died) & ~deferred).sum(), (~deferred).sum()),
    )


def estimate(score: Score, died: Flags, p: Floats, minus: Floats | None = None) -> Estimate:
    """Give a score with a percentile bootstrap interval over stays.

    With `minus`, it is the lead of `p` over those predictions, on the same resamples.
    """

    def figure(rows: NDArray[np.intp]) -> float:
        return score(died[rows], p[rows]) - (0 if minus is None else score(died[rows], minus[rows]))

    figures = np.array([figure(rows) for rows in _resamples(len(p))])
    figures = figures[np.isfinite(figures)]
    enough = len(figures) >= RESAMPLES / 2
    low, high = np.quantile(figures, [0.025, 0.975]).tolist() if enough else (math.nan, math.nan)
    return Estimate(figure(np.arange(len(p))), low, high)


def _resamples(count: int) -> Iterator[NDArray[np.intp]]:
    random = np.random.default_rng(0)
    return (random.integers(count, size=count) for _ in range(RESAMPLES))


def _ratio(part: Any, whole: Any) -> float:
    return float(part / whole) if whole else math.nan
