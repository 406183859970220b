"""What the draws say together about each of Q answers."""

import math
from typing import NamedTuple, Self

import numpy as np

from demur.engine.compiled import compiled
from demur.scores import Floats, logit


class Spread(NamedTuple):
    """Each field has one row for each answer."""

    probability: Floats
    aleatoric: Floats
    epistemic: Floats
    logit_deviation: Floats  # the standard deviation of the draws' logits
    interval: Floats  # [Q, 2], the central 90% of the draws
    draws: Floats  # [Q, T], as probabilities

    @classmethod
    def of(cls, logits: Floats) -> Self:
        """Summarise calibrated logits [Q, T]."""
        logits = np.ascontiguousarray(logits, np.float64)
        draws, figures = np.empty_like(logits), np.zeros((len(logits), 6))
        _summarise(logits, np.sort(logits), draws, figures)
        mean, aleatoric, epistemic, deviation = figures.T[:4]
        return cls(mean, aleatoric, epistemic, deviation, figures[:, 4:], draws)

    def crossing_chance(self, risk_threshold: float) -> Floats:
        """The chance of being on the other side of the threshold: Φ(-d/s), or 0 when s is 0."""
        logits = logit(np.append(self.probability, risk_threshold)).tolist()
        edge = logits.pop()
        pairs = zip(logits, self.logit_deviation.tolist(), strict=True)
        return np.array([math.erfc(abs(x - edge) / s / 2**0.5) / 2 if s else 0 for x, s in pairs])


@compiled
def _summarise(logits: Floats, ranked: Floats, draws: Floats, figures: Floats) -> None:
    """The variances are those of `demur.nn.moments`, which is slower for one answer."""
    count = logits.shape[1]
    for row in range(len(logits)):
        x, q, out = logits[row], draws[row], figures[row]
        shift = 0.0  # from the first logit, so that the deviation is exactly 0 when all agree
        for draw in range(count):
            q[draw] = 1 / (1 + math.exp(-x[draw]))
            out[0] += q[draw]
            shift += (x[draw] - x[0]) / count
        out[0] /= count
        for draw in range(count):
            out[1] += q[draw] * (1 - q[draw]) / count
            out[2] += (q[draw] - out[0]) ** 2 / count
            out[3] += (x[draw] - x[0] - shift) ** 2 / count
        out[3] = math.sqrt(out[3])
        out[4], out[5] = _quantile(ranked[row], 0.05), _quantile(ranked[row], 0.95)


@compiled
def _quantile(ranked: Floats, share: float) -> float:
    """Interpolate between the probabilities of two neighbours among sorted logits."""
    place = share * (len(ranked) - 1)
    below = 1 / (1 + math.exp(-ranked[math.floor(place)]))
    above = 1 / (1 + math.exp(-ranked[math.ceil(place)]))
    return below + (place - math.floor(place)) * (above - below)
