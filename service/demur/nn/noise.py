"""The three kinds of noise, each a map from uniform numbers to a mask with a mean of about 1."""

from typing import Literal, TypeAlias, get_args

import torch
from torch import Tensor

Noise: TypeAlias = Literal["bernoulli", "concrete", "gaussian"]

_TEMPERATURE = 0.1  # of the Concrete relaxation
_FIRST_RATE = 0.1  # where a learned rate starts, unless the caller says
_LOGITS = (-16.0, 4.6)  # a learned rate stays from 1e-7 to 0.99, so half precision holds its mask
_EDGE = 1e-7  # keeps uniform numbers off 0 and 1, where logits and quantiles are infinite


def checked_rate(p: float | None, noise: Noise, name: str = "dropout") -> float:
    """Return the rate that the argument `name` asks for."""
    if noise not in get_args(Noise):
        raise ValueError(f"noise must be one of {', '.join(get_args(Noise))}, not {noise!r}")
    if p is None:
        return _FIRST_RATE if noise == "concrete" else 0.0
    if isinstance(p, bool) or not 0 <= p < 1:
        raise ValueError(f"{name} must be at least 0 and below 1, not {p}")
    if noise == "concrete" and not 1e-6 <= p < 0.99:
        raise ValueError(f"{name} is where a learned rate starts: from 1e-6 to below 0.99, not {p}")
    return float(p)


def learned_rate(logit: Tensor) -> Tensor:
    """Return the probability of dropping that a Concrete layer's parameter stands for."""
    return widened(logit).clamp(*_LOGITS).sigmoid()


def mask_from(u: Tensor, p: float | Tensor, noise: Noise) -> Tensor:
    """Turn numbers that are uniform on [0, 1] into a mask for the rate `p`.

    bernoulli:  0 with probability p, else 1 / (1 - p)
    concrete:   (1 - sigmoid((logit p + logit u) / 0.1)) / (1 - p)
    gaussian:   normal, with mean 1 and variance p / (1 - p)
    """
    if noise == "bernoulli":
        return (u >= p).to(u.dtype) / (1 - p)
    u = u.clamp(_EDGE, 1 - _EDGE)
    if noise == "gaussian":
        normal: Tensor = torch.special.ndtri(u)
        return 1 + normal * (p / (1 - p)) ** 0.5
    p = torch.as_tensor(p, device=u.device)
    return torch.sigmoid((p.logit() + u.logit()) / -_TEMPERATURE) / (1 - p)


def widened(values: Tensor) -> Tensor:
    """Return `values` in single precision at least: squares and exponentials overflow half."""
    return values.to(torch.promote_types(values.dtype, torch.float32))
