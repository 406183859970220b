"""What T draws say together."""

from typing import NamedTuple

import torch
from torch import Tensor

from demur.nn.noise import widened
from demur.nn.objective import log_likelihood
from demur.nn.tasks import Task, checked_task, mean_and_log_variance, tempered

_SEARCHES = (3.0, 0.3, 0.03)  # each tries 21 log temperatures, up to this far from the last best


class Moments(NamedTuple):
    """A prediction and its variance, split by cause."""

    mean: Tensor
    aleatoric: Tensor  # chance, which more training data would not remove
    epistemic: Tensor  # disagreement among the draws


def moments(draws: Tensor, task: Task, *, temperature: float = 1.0) -> Moments:
    """Summarise T outputs [T, ...] of a model.

    With q the probability of a class or label, the mean is that of q, the aleatoric variance the
    mean of q (1 - q), and the epistemic one the variance of q. For regression they are the mean of
    m, the mean of exp(s), and the variance of m. Variances have the divisor T.

    Args:
        draws: From `sample`.
        task: `binary`, `multiclass`, `multilabel` or `regression`. See `likelihood_loss`.
        temperature: From `fit_temperature`.
    """
    draws = tempered(widened(draws), checked_task(task), temperature)
    if task == "regression":
        m, s = mean_and_log_variance(draws)
        return Moments(m.mean(0), s.exp().mean(0), m.var(0, correction=0))
    q = draws.softmax(-1) if task == "multiclass" else draws.sigmoid()
    return Moments(q.mean(0), (q * (1 - q)).mean(0), q.var(0, correction=0))


@torch.no_grad()
def fit_temperature(draws: Tensor, target: Tensor, task: Task) -> float:
    """Return the temperature that makes held-out targets likeliest, from about 0.04 to 28.

    It divides a classifier's logits, and multiplies both standard deviations of a regression.

    Args:
        draws: From `sample`, on rows that the model was not trained on.
        target: As for `likelihood_loss`, and so is `task`.
    """
    draws, best = widened(draws), torch.ones(())
    for reach in _SEARCHES:
        tried = best * torch.linspace(-reach, reach, 21).exp()
        fits = torch.stack(
            [log_likelihood(draws, target, task, temperature=t).mean() for t in tried.tolist()]
        )
        if fits.isnan().any():
            raise ValueError("the draws or the targets are empty, or hold NaN")
        best = tried[int(fits.argmax())]
    return best.item()
