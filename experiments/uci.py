"""Regression on the nine UCI sets, with one hidden layer, over the standard splits.

For each split, a fifth of its training rows choose among the candidates and set the temperature.
The winner is then fitted on all the training rows, and only then meets the test rows.
"""

import math
import tarfile
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import torch
from harness import Experiment
from torch import Tensor, nn
from torch.func import functional_call, stack_module_state, vmap

from demur.nn import StochasticLinear as Linear
from demur.nn import fit_temperature, likelihood_loss, log_likelihood, moments, penalty, sample

# RMSE and log-likelihood of 2016, and of the grid search of 2018
PUBLISHED = {
    "bostonHousing": (2.97, -2.46, 2.90, -2.40),
    "concrete": (5.23, -3.04, 4.82, -2.93),
    "energy": (1.66, -1.99, 0.54, -1.21),
    "kin8nm": (0.10, 0.95, 0.08, 1.14),
    "naval-propulsion-plant": (0.01, 3.80, 0.00, 4.45),
    "power-plant": (4.02, -2.80, 4.01, -2.80),
    "protein-tertiary-structure": (4.36, -2.89, 4.27, -2.87),
    "wine-quality-red": (0.62, -0.93, 0.62, -0.93),
    "yacht": (1.11, -1.55, 0.67, -1.25),
}


class Candidate(NamedTuple):
    inputs: float
    hidden: float
    noise: str = "bernoulli"
    prior: float = 0.5
    plain: bool = True


class Network(nn.Sequential):
    def __init__(self, features: int, units: int, candidate: Candidate) -> None:
        first = Linear(features, units, dropout=candidate.inputs, noise=candidate.noise)
        super().__init__(first, nn.ReLU(), Linear(units, 2, dropout=candidate.hidden, noise=candidate.noise))
        self.level = nn.Parameter(torch.zeros(()))  # one log-variance for all rows
        self.candidate = candidate

    def forward(self, x: Tensor, y: Tensor | None = None, n: int = 0) -> Tensor:
        output = super().forward(x)
        if y is None:
            return output
        prior = penalty(self, n, weight_scale=self.candidate.prior)
        if not self.candidate.plain:
            return likelihood_loss(output, y, "regression") + prior
        m, s = output.unbind(1)
        both = torch.stack([m, self.level.expand_as(s), m.detach(), s], 1).view(-1, 2, 2)
        return 2*likelihood_loss(both, y[:, None].expand(-1, 2), "regression") + prior


def fit(rows: Tensor, units: int, candidate: Candidate, steps: int, batch=64, lr=0.02) -> list[Network]:
    """Fit one network on each split's standardised `rows` [splits, n, features + 1], all at once."""
    splits, n, width = rows.shape
    networks = [Network(width - 1, units, candidate) for _ in rows]
    weights, _ = stack_module_state(networks)
    loss = vmap(lambda w, part: functional_call(networks[0], w, (part[:, :-1], part[:, -1], n)), randomness="different")
    optimizer = torch.optim.Adam(weights.values(), fused=True)
    cycle = torch.optim.lr_scheduler.OneCycleLR(optimizer, lr, total_steps=steps, pct_start=0.1)
    for _ in range(steps):
        optimizer.zero_grad()
        loss(weights, rows[:, torch.randint(n, (batch,))]).sum().backward()
        optimizer.step()
        cycle.step()
    for at, network in enumerate(networks):
        network.load_state_dict({name: value[at] for name, value in weights.items()})
    return networks
