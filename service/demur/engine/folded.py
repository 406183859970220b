"""What an engine is given, as plain arrays: the network, and a batch to run it on."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.float32]


class FoldedNetwork(NamedTuple):
    """T ordinary networks of one shape: one for each draw, its masks multiplied into its weights.

    logit(t) = head . [LSTM(sequence up to t), relu(branch . summary(t))]
    """

    input_weight: Array  # [T, 4H, I], gates in the order i, f, g, o
    hidden_weight: Array  # [T, 4H, H]
    gate_bias: Array  # [T, 4H]
    branch_weight: Array  # [T, W, J]
    branch_bias: Array  # [T, W]
    head_weight: Array  # [T, H + W]
    head_bias: Array  # [T]

    @classmethod
    def join(cls, members: Sequence["FoldedNetwork"]) -> "FoldedNetwork":
        """Pool the draws of an ensemble's members."""
        return cls(*map(np.concatenate, zip(*members, strict=True)))


class Batch(NamedTuple):
    """B sequences, and the Q places in them where a logit is wanted."""

    sequence: Array  # [B, steps, I]; whatever follows a wanted step has no effect on it
    summary: Array  # [Q, J]
    row: NDArray[np.intp]  # [Q], which sequence
    step: NDArray[np.intp]  # [Q], and which step of it


class Engine(Protocol):
    """Holds the T draws of a network."""

    name: str
    device: torch.device
    draws: int

    def logits(self, batch: Batch) -> Array:
        """Return every draw's logit at each wanted place: [Q, T]."""
