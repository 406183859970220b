"""The scores by which a recipe chooses an epoch."""

import numpy as np
import torch

from demur.nn import log_likelihood
from demur.scores import auprc, auroc, sigmoid
from demur.training.learners import Examples, Learner

_DRAWS = 4
_SEQUENCES = 224  # in one pass


@torch.no_grad()
def validation_scores(
    learner: Learner, stays: Examples, shift: float, risk_threshold: float
) -> dict[str, float]:
    """Score stays that the learner never sees, with `shift` added to its logits.

    Every epoch meets the same noise, and training's own is not disturbed.
    """
    device = stays.sequence.device
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(0)
        parts = torch.split(torch.arange(len(stays.step), device=device).repeat(_DRAWS), _SEQUENCES)
        logits = torch.cat([learner(stays.take(rows))[:, -1, 0] for rows in parts])
    logits, target = logits.view(_DRAWS, -1).cpu() + shift, stays.targets[:, 0].cpu()
    died, p = target.numpy() > 0, sigmoid(logits.double().numpy()).mean(axis=0)
    return {
        "loss": -log_likelihood(logits, target, "binary").mean().item(),
        "auroc": auroc(died, p),
        "auprc": auprc(died, p),
        "recall": float(np.mean(p[died] >= risk_threshold)),
    }


def is_better(scores: dict[str, float], best: dict[str, float], by: str) -> bool:
    """Compare two epochs by one score. The lower loss breaks a tie."""
    if not best:
        return True
    if by == "loss" or scores[by] == best[by]:
        return scores["loss"] < best["loss"]
    return scores[by] > best[by]
