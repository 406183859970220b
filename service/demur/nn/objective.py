"""The objective: the likelihood of the targets, and the prior's penalty."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from demur.nn.layer import masked_matrices
from demur.nn.noise import widened
from demur.nn.tasks import Task, checked_task, mean_and_log_variance, tempered

_HALF_LOG_2PI = math.log(2 * math.pi) / 2


def penalty(
    model: nn.Module, n: int, *, weight_scale: float = 0.5, entropy_scale: float = 2.0
) -> Tensor:
    """Return what to add to the mean negative log-likelihood to train `model`.

    It is a sum over the masked matrices M, each with K mask entries and the rate p:

        (weight_scale * ||M||^2 / (1 - p) + entropy_scale * K * (p log p + (1 - p) log(1 - p))) / n

    Biases and unmasked matrices have no part in it. With fixed rates the second term is constant.
    Gaussian noise gets the first term alone, which is a heuristic.

    Args:
        model: A stochastic layer, or any module that holds some.
        n: The number of training sequences, not the batch size.
        weight_scale: The strength of the prior on the weights.
        entropy_scale: The weight of the masks' entropy.
    """
    if n < 1:
        raise ValueError(f"n counts the training sequences, so it cannot be {n}")
    terms = []
    for _, (weight, gates, inputs, rate, noise) in masked_matrices(model):
        squares = widened(weight).square().sum(dim=0)  # by input, since each may have its own rate
        p = rate if isinstance(rate, Tensor) else squares.new_full((), rate)
        terms.append(weight_scale * (squares / (1 - p)).sum())
        if noise != "gaussian":
            negative_entropy = p.xlogy(p) + (1 - p) * torch.log1p(-p)
            terms.append(entropy_scale * gates * inputs * negative_entropy.mean())
    if not terms:
        raise ValueError("the model has no masked weight matrix")
    return torch.stack(terms).sum() / n


def likelihood_loss(output: Tensor, target: Tensor, task: Task) -> Tensor:
    """Return the mean negative log-likelihood of one pass, to which `penalty` is added.

    For regression each term is (s + exp(-s) (y - m)^2) / 2, without the Gaussian's constant.

    Args:
        output: Logits, with any classes or labels last. For regression the last dimension holds
            the means m, and then as many log-variances s.
        target: 0 or 1, a class's number, or the values to regress.
        task: `binary`, `multiclass`, `multilabel` or `regression`.
    """
    constant = _HALF_LOG_2PI * (output.size(-1) // 2) if task == "regression" else 0
    return -_log_density(output[None], target, task).mean() - constant


def log_likelihood(
    draws: Tensor, target: Tensor, task: Task, *, temperature: float = 1.0
) -> Tensor:
    """Return each target's predictive log-likelihood: logsumexp over the T draws, less log T.

    A row's labels, or its regression targets, count jointly. Regression uses the full Gaussian
    density, in the units of `target`.

    Args:
        draws: T outputs, as from `sample`.
        temperature: From `fit_temperature`. The rest is as for `likelihood_loss`.
    """
    draws = tempered(widened(draws), task, temperature)
    return _log_density(draws, target, task).logsumexp(dim=0) - math.log(len(draws))


def _log_density(draws: Tensor, target: Tensor, task: Task) -> Tensor:
    """Return [T, rows...]."""
    draws = widened(draws)
    if checked_task(task) == "multiclass":
        if target.is_floating_point():
            raise ValueError("a multiclass target holds the classes' numbers, as integers")
        if draws.size(-1) < 2:
            raise ValueError(
                "multiclass needs a logit for each class: with one, the task is binary"
            )
        picks = _shaped(target.long(), draws[..., :1])
        return draws.log_softmax(dim=-1).gather(-1, picks)[..., 0]
    if task == "regression":
        mean, s = mean_and_log_variance(draws)
        errors = _shaped(target, mean) - mean
        return -((s + (-s).exp() * errors.square()) / 2 + _HALF_LOG_2PI).sum(dim=-1)
    if task == "binary" and draws.ndim > 2:
        draws = draws.squeeze(-1)
    each = -functional.binary_cross_entropy_with_logits(
        draws, _shaped(target.to(draws.dtype), draws), reduction="none"
    )
    return each.sum(dim=-1) if task == "multilabel" else each


def _shaped(target: Tensor, draws: Tensor) -> Tensor:
    """Repeat `target` for each draw. Broadcasting [n] against [n, 1] would pair all with all."""
    shape = draws.shape[1:]
    if target.shape not in (shape, (*shape, 1)) and (*target.shape, 1) != shape:
        raise ValueError(f"the target's shape must be {tuple(shape)}, not {tuple(target.shape)}")
    return target.reshape(shape).expand_as(draws)
