"""From hourly grids to the network's inputs. No feature looks past its own step."""

from statistics import NormalDist
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from demur.engine.folded import Array, Batch
from demur.risk.series import Derived, carried_forward, courses, is_context, latest_step
from demur.risk.stored import Stored
from demur.stays.stay import WINDOW_HOURS
from demur.stays.variables import Variables

SUMMARIES = 10
_SCORES = np.linspace(-2.8, 2.8, 57)
_LEVELS = [NormalDist().cdf(score) for score in _SCORES]
_RECENT_HOURS = 6  # the time in which a value's weight in the recent mean falls to 1/e
_FRESH_HOURS = 8  # likewise for its freshness

# [t, s]: the weight that step s has in the mean, and in the recent mean, at step t
_AGE = np.subtract.outer(np.arange(WINDOW_HOURS), np.arange(WINDOW_HOURS))
_EVEN = (_AGE >= 0).astype(np.float32)
_RECENT = _EVEN * np.exp(-np.abs(_AGE) / _RECENT_HOURS, dtype=np.float32)


class Scale(Stored):
    """Maps a series to normal scores, by its quantiles in the training data."""

    values: tuple[float, ...]
    scores: tuple[float, ...]

    @classmethod
    def fit(cls, values: Array) -> Self:
        values = values[~np.isnan(values)]
        if not len(values):
            return cls(values=(0,), scores=(0,))
        quantiles = [float(f"{value:.5g}") for value in np.quantile(values, _LEVELS)]
        knots, which = np.unique(quantiles, return_inverse=True)
        scores = np.bincount(which, _SCORES) / np.bincount(which)  # ties share their mean score
        return cls(values=knots.tolist(), scores=scores.round(4).tolist())

    def __call__(self, values: Array) -> Array:
        scores = np.interp(values, self.values, self.scores).astype(np.float32)
        return np.where(np.isnan(values), np.nan, scores)


class Encoder(Stored):
    """Gives the LSTM each series hour by hour, and the dense branch its summaries so far.

    With S series and C columns of context, the columns are:

        sequence: latest value (S), whether it is new (S), context (C)
        summary:  each of the `SUMMARIES` in turn (S), context (C)
    """

    derived: Derived
    scales: dict[str, Scale]

    @classmethod
    def fit(cls, grids: Array, variables: Variables, derived: Derived) -> Self:
        series = courses(grids, variables, derived) | {
            variable.name: grids[:, :, index]
            for index, variable in enumerate(variables)
            if is_context(variable) and not variable.categories
        }
        return cls(derived=derived, scales={name: Scale.fit(series[name]) for name in series})

    def encode(
        self, grids: Array, variables: Variables, row: NDArray[np.intp], step: NDArray[np.intp]
    ) -> Batch:
        """Encode grids [B, 48, variables] for a logit at each pair of `row` and `step`."""
        grids = grids[:, : step.max() + 1]
        series = courses(grids, variables, self.derived)
        news = np.stack(
            [self.scales[name](series[name]) for name in series], axis=2
        )  # [B, steps, S]
        latest = carried_forward(news)
        context = self._context(grids, variables)  # [B, steps, C]

        sequence = np.concatenate([np.nan_to_num(latest), ~np.isnan(news), context], axis=2)
        summary = np.concatenate([*_summaries(news, latest, row, step), context[row, step]], axis=1)
        return Batch(sequence, np.nan_to_num(summary).astype(np.float32), row, step)

    def widths(self, variables: Variables) -> tuple[int, int]:
        """Return the number of columns in the sequence and in a summary."""
        empty, origin = np.full((1, 1, len(variables)), np.nan, np.float32), np.zeros(1, np.intp)
        batch = self.encode(empty, variables, origin, origin)
        return batch.sequence.shape[2], batch.summary.shape[1]

    def _context(self, grids: Array, variables: Variables) -> Array:
        """The hour, and the patient's fields. What is not known is 0."""
        hour = np.arange(1, grids.shape[1] + 1) * 2 / WINDOW_HOURS - 1
        columns = [np.broadcast_to(hour, grids.shape[:2])]
        for index, variable in enumerate(variables):
            if not is_context(variable):
                continue
            known = carried_forward(grids[:, :, index])
            if variable.categories:
                columns += [2.0 * (known == code) for code in range(len(variable.categories))]
            else:
                columns.append(np.nan_to_num(self.scales[variable.name](known)))
        return np.stack(columns, axis=2, dtype=np.float32)


def _summaries(
    news: Array, latest: Array, row: NDArray[np.intp], step: NDArray[np.intp]
) -> list[Array]:
    """Summarise each series up to the wanted steps: [Q, S] each, NaN before its first value.

    Means weigh a value by how long it stood, so that they do not depend on how often it was sent.
    """
    steps = news.shape[1]
    seen, filled = ~np.isnan(latest), np.nan_to_num(latest)

    def average(weights: Array, values: Array) -> Any:
        weights = weights[:steps, :steps]
        total = (weights @ seen.astype(np.float32))[row, step]
        return (weights @ values)[row, step] / np.where(total > 0, total, np.nan)

    last = latest[row, step]
    first = np.take_along_axis(news, seen.argmax(axis=1)[:, None], axis=1)[row, 0]
    mean = average(_EVEN, filled)
    spread = 2 * np.sqrt(np.maximum(average(_EVEN, filled**2) - mean**2, 0) + 0.01)
    age = step[:, None] - latest_step(news)[row, step]
    return [
        last,
        np.abs(last) - np.float32(0.8),  # centred: 0.8 is the mean size of a normal score
        last - first,
        average(_RECENT, filled),
        mean,
        spread,
        np.fmin.accumulate(news, axis=1)[row, step],
        np.fmax.accumulate(news, axis=1)[row, step],
        seen[row, step].astype(np.float32),
        seen[row, step] * np.exp(-age / _FRESH_HOURS, dtype=np.float32),
    ]
