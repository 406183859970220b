"""What the draws say together about each of Q answers."""

from typing import NamedTuple, Self

import numpy as np
import torch

from demur.nn import binary_moments
from demur.scores import Floats, logit, sigmoid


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
        logits = logits.astype(np.float64)
        mean, aleatoric, epistemic = binary_moments(torch.from_numpy(logits), dim=1)
        draws = sigmoid(logits)
        interval = np.quantile(draws, [0.05, 0.95], axis=1).T
        deviation = (logits - logits[:, :1]).std(axis=1)  # exactly 0 when all draws agree
        return cls(mean.numpy(), aleatoric.numpy(), epistemic.numpy(), deviation, interval, draws)

    def crossing_chance(self, risk_threshold: float) -> Floats:
        """The chance of being on the other side of the threshold: Φ(-d/s), or 0 when s is 0."""
        distance = np.abs(logit(self.probability) - logit(np.array(risk_threshold)))
        s = self.logit_deviation
        margin = np.divide(distance, s, out=np.full_like(s, np.inf), where=s > 0)
        return np.asarray(torch.special.ndtr(torch.from_numpy(-margin)))
