"""The training loop of the small experiments."""

import torch
from torch import Tensor, nn

from demur.nn import StochasticLinear, StochasticLSTM, likelihood_loss, penalty

FORMS = {
    "Deterministic": {"dropout": 0.0},
    "p = 0.5": {"dropout": 0.5},
    "Concrete": {"noise": "concrete"},
}


class Sequential(nn.Module):
    """An LSTM, and two dense layers on its last state."""

    def __init__(self, features: int, units: int, outputs: int, **noise: object) -> None:
        super().__init__()
        self.lstm = StochasticLSTM(features, units, batch_first=True, **noise)
        self.dense = StochasticLinear(units, units, **noise)
        self.head = StochasticLinear(units, outputs, **noise)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.dense(self.lstm(x)[0][:, -1]).relu())


def fit(model: nn.Module, x: Tensor, y: Tensor, task: str, steps: int, rate: float = 0.01) -> None:
    """Take a fixed number of steps of Adam, so that no held-out row has a say in the weights."""
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    cycle = torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, total_steps=steps)
    for _ in range(steps):
        rows = torch.randint(len(x), (128,))
        optimizer.zero_grad()
        (likelihood_loss(model(x[rows]), y[rows], task) + penalty(model, len(x))).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        cycle.step()
