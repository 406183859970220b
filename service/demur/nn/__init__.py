"""Monte Carlo dropout layers for any sequence model. Needs torch and nothing of the service."""

from demur.nn.linear import StochasticLinear
from demur.nn.lstm import StochasticLSTM
from demur.nn.masks import Masks, draw_masks, fold, masks_of
from demur.nn.moments import Moments, binary_moments
from demur.nn.objective import penalty

__all__ = [
    "Masks",
    "Moments",
    "StochasticLSTM",
    "StochasticLinear",
    "binary_moments",
    "draw_masks",
    "fold",
    "masks_of",
    "penalty",
]
