"""What T draws say together."""

from typing import NamedTuple

from torch import Tensor


class Moments(NamedTuple):
    """A prediction and its variance, split by cause."""

    mean: Tensor
    aleatoric: Tensor  # chance, which more training data would not remove
    epistemic: Tensor  # disagreement among the draws


def binary_moments(logits: Tensor, dim: int = 0) -> Moments:
    """Summarise the draws of a binary classifier, with q = sigmoid(logits).

    The aleatoric variance is the mean of q (1 - q), and the epistemic one is the variance of q
    with divisor T. They add up to mean (1 - mean).

    Args:
        logits: The draws' logits.
        dim: The dimension that runs over the draws.
    """
    q = logits.sigmoid()
    return Moments(q.mean(dim), (q * (1 - q)).mean(dim), q.var(dim, correction=0))
