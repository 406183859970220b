"""The prior's share of the objective."""

import math

import torch
from torch import Tensor, nn

from demur.nn.masks import masked_matrices


def penalty(
    model: nn.Module, n: int, *, weight_scale: float = 0.5, entropy_scale: float = 2.0
) -> Tensor:
    """Return what to add to the mean negative log-likelihood to train `model`.

    It is a sum over the masked matrices M, each with K mask entries and the rate p:

        (weight_scale * ||M||^2 / (1 - p) + entropy_scale * K * (p log p + (1 - p) log(1 - p))) / n

    Biases and unmasked matrices have no part in it. With fixed rates the second term is constant.

    Args:
        model: A stochastic layer, or any module that holds some.
        n: The number of training sequences, not the batch size.
        weight_scale: The strength of the prior on the weights.
        entropy_scale: The weight of the masks' entropy.
    """
    if n < 1:
        raise ValueError(f"n counts the training sequences, so it cannot be {n}")
    terms = []
    for _, (weight, gates, p) in masked_matrices(model):
        # A sum of squares overflows half precision.
        squares = weight.to(torch.promote_types(weight.dtype, torch.float32)).square().sum()
        negative_entropy = sum(q * math.log(q) for q in (p, 1 - p) if q > 0)
        entries = gates * weight.size(1)
        terms.append(weight_scale * squares / (1 - p) + entropy_scale * entries * negative_entropy)
    if not terms:
        raise ValueError("the model has no masked weight matrix")
    return torch.stack(terms).sum() / n
