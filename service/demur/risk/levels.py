"""A stay reduced to one level for each variable, and the map from levels to normal scores.

A level is the log of the median, so how often things are charted plays no part in it.
"""

import math
from statistics import NormalDist, median

import numpy as np

from demur.scores import Floats
from demur.stays.clean import CleanStay
from demur.stays.variables import Variables

KNOT_SCORES = np.linspace(-3, 3, 13)  # the normal scores whose levels are stored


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


def fit_knots(levels: Floats) -> list[float]:
    """Return the quantiles of a kernel density, which spreads out ties such as a GCS of 15."""
    levels = levels[np.isfinite(levels)]
    bandwidth = max(levels.std(), 0.005) * len(levels) ** -0.2
    grid = np.linspace(levels.min() - 4 * bandwidth, levels.max() + 4 * bandwidth, 2001)
    counts, _ = np.histogram(levels, grid)
    kernel = np.exp(-((np.subtract.outer(grid[1:], grid[1:]) / bandwidth) ** 2) / 2)
    below = np.cumsum(kernel @ counts)
    wanted = [NormalDist().cdf(score) * below[-1] for score in KNOT_SCORES]
    return [round(float(level), 6) for level in np.interp(wanted, below, grid[1:])]


def normal_scores(knots: Floats, levels: Floats) -> tuple[Floats, Floats]:
    """Map levels [variables, any] to normal scores, and give the log of the map's slope there."""
    piece = (levels[:, :, None] > knots[:, None, 1:-1]).sum(axis=2)
    rows = np.arange(len(knots))[:, None]
    slope = (KNOT_SCORES[1] - KNOT_SCORES[0]) / np.diff(knots)[rows, piece]
    return KNOT_SCORES[piece] + slope * (levels - knots[rows, piece]), np.log(slope)
