"""The kinds of output that a model may have."""

from typing import Literal, TypeAlias, get_args

import torch
from torch import Tensor

Task: TypeAlias = Literal["binary", "multiclass", "multilabel", "regression"]


def checked_task(task: Task) -> Task:
    if task not in get_args(Task):
        raise ValueError(f"task must be one of {', '.join(get_args(Task))}, not {task!r}")
    return task


def mean_and_log_variance(draws: Tensor) -> tuple[Tensor, Tensor]:
    """Split regression outputs [T, ..., 2D] into two of [T, ..., D]."""
    if draws.ndim < 2 or draws.size(-1) % 2:
        raise ValueError(
            "a regression output's last dimension holds the means and then as many "
            f"log-variances, so its shape cannot be {tuple(draws.shape[1:])}"
        )
    mean, log_variance = draws.chunk(2, dim=-1)
    return mean, log_variance


def tempered(draws: Tensor, task: Task, temperature: float) -> Tensor:
    """Divide a classifier's logits, or widen both standard deviations of a regression."""
    if not temperature > 0:
        raise ValueError(f"temperature must be above 0, not {temperature}")
    if task != "regression":
        return draws / temperature
    m, s = mean_and_log_variance(draws)
    widening = draws.new_full((), temperature)
    return torch.cat([m.mean(0).lerp(m, widening), s + 2 * widening.log()], dim=-1)
