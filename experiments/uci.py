"""Regression on the nine UCI sets, with one hidden layer, over the standard splits.

For each split, a fifth of its training rows choose among the candidates and set the temperature.
The winner is then fitted on all the training rows, and only then meets the test rows.
"""

import tarfile
from functools import partial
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
    inputs: float  # the dropout rates
    hidden: float
    noise: str


SMALL = [
    Candidate(0.0, 0.002, "gaussian"),
    Candidate(0.005, 0.02, "gaussian"),
    Candidate(0.01, 0.05, "bernoulli"),
    Candidate(0.02, 0.2, "gaussian"),
]
LARGE = [Candidate(0.0, 0.0005, "gaussian"), Candidate(0.0, 0.01, "bernoulli")]


class Network(nn.Sequential):
    """Gives a mean and a log-variance, or the loss if it is given targets too."""

    def __init__(self, features: int, units: int, candidate: Candidate) -> None:
        super().__init__(
            Linear(features, units, dropout=candidate.inputs, noise=candidate.noise),
            nn.ReLU(),
            Linear(units, 2, dropout=candidate.hidden, noise=candidate.noise),
        )
        self.level = nn.Parameter(torch.zeros(()))

    def forward(self, x: Tensor, y: Tensor | None = None, n: int = 0) -> Tensor:
        output = super().forward(x)
        if y is None:
            return output
        # The mean is fitted under one variance for all rows. Under its own, the network would
        # explain hard rows away as noise and stop learning from them.
        m, s = output.unbind(1)
        both = torch.stack([m, m.detach(), self.level.expand_as(s), s], dim=1)
        return likelihood_loss(both, y[:, None].expand(-1, 2), "regression") + penalty(self, n)


def fit_and_draw(train: Tensor, test: Tensor, units: int, candidate: Candidate, steps: int):
    """Fit a network for each split, all at once, and yield its draws in the target's units.

    `train` and `test` are [splits, rows, features + 1], with the target last.
    """
    centre, scale = train.mean(1, keepdim=True), train.std(1, keepdim=True)
    scale = scale.where(scale > 1e-9, 1)
    train, test = (((rows - centre) / scale).float() for rows in (train, test))
    n = train.size(1)
    batch = 64 if n < 2000 else 192 if n < 20000 else 768
    networks = [Network(train.size(2) - 1, units, candidate) for _ in train]
    weights, _ = stack_module_state(networks)
    loss = vmap(
        lambda own, rows: functional_call(networks[0], own, (rows[:, :-1], rows[:, -1], n)),
        randomness="different",
    )
    optimizer = torch.optim.Adam(weights.values(), fused=True)
    cycle = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=steps, pct_start=0.1)
    for _ in range(steps):
        optimizer.zero_grad()
        loss(weights, train[:, torch.randint(n, (batch,))]).sum().backward()
        optimizer.step()
        cycle.step()
    for at, network in enumerate(networks):
        network.load_state_dict({name: value[at] for name, value in weights.items()})
        m, s = sample(network, test[at, :, :-1], draws=100).detach().double().unbind(2)
        spread = scale[at, 0, -1]
        yield torch.stack([m * spread + centre[at, 0, -1], s + 2 * spread.log()], dim=2)


def measure(train: Tensor, test: Tensor, units: int, steps: int) -> list[tuple[float, float]]:
    """Return each split's test RMSE and log-likelihood."""
    candidates = SMALL if train.size(1) < 2000 else LARGE if train.size(1) < 20000 else LARGE[:1]
    held, rest = train[:, : train.size(1) // 5], train[:, train.size(1) // 5 :]
    tried = [[] for _ in train]
    for candidate in candidates:
        for at, draws in enumerate(fit_and_draw(rest, held, units, candidate, steps)):
            t = fit_temperature(draws, held[at, :, -1], "regression")
            fit = log_likelihood(draws, held[at, :, -1], "regression", temperature=t).mean()
            tried[at].append((fit.item(), t, candidate))
    chosen, results = [max(each) for each in tried], []
    for candidate in candidates:
        own = [at for at, best in enumerate(chosen) if best[2] == candidate]
        fitted = fit_and_draw(train[own], test[own], units, candidate, steps) if own else []
        for at, draws in zip(own, fitted, strict=True):
            y = test[at, :, -1]
            errors = moments(draws, "regression").mean[:, 0] - y
            fit = log_likelihood(draws, y, "regression", temperature=chosen[at][1]).mean()
            results.append((errors.square().mean().sqrt().item(), fit.item()))
    return results


def read(archive: tarfile.TarFile, name: str) -> tuple[Tensor, Tensor, int]:
    """Return a set's training rows and test rows for each split, and its hidden units."""

    def numbers(file: str) -> Tensor:
        member = archive.extractfile(f"uci-regression/{name}/data/{file}.txt")
        return torch.from_numpy(np.loadtxt(member, ndmin=1))

    rows = numbers("data")[:, torch.cat([numbers("index_features"), numbers("index_target")]).int()]
    train, test = (
        torch.stack(
            [rows[numbers(f"index_{part}_{k}").int()] for k in range(int(numbers("n_splits")))]
        )
        for part in ("train", "test")
    )
    return train, test, int(numbers("n_hidden"))


def main() -> None:
    run = Experiment(__doc__, "uci-regression.tar.gz")
    rows, gains = [], {}
    with tarfile.open(run.data) as archive:
        for name in ["yacht"] if run.quick else PUBLISHED:
            train, test, units = read(archive, name)
            size = train.size(1)
            steps = 20 if run.quick else 4000 if size < 2000 else 8000 if size < 20000 else 12000
            results = np.array(
                run.cached((name, steps, SMALL, LARGE), partial(measure, train, test, units, steps))
            )
            mean, error = results.mean(0), results.std(0, ddof=1) / len(results) ** 0.5
            rmse16, fit16, rmse18, fit18 = PUBLISHED[name]
            digits = 4 if mean[0] < 0.2 else 3
            short = name.split("-")[0].removesuffix("Housing")
            rmse, fit = (
                f"{mean[0]:.{digits}f} ± {error[0]:.{digits}f}",
                f"{mean[1]:.3f} ± {error[1]:.3f}",
            )
            rows.append(
                [short, rmse, f"{rmse16:.2f}", f"{rmse18:.2f}", fit, f"{fit16:.2f}", f"{fit18:.2f}"]
            )
            gains[short] = mean[1] - fit16, error[1], fit18 - fit16
            print(*rows[-1], flush=True)
    run.table("uci", ["Set", "RMSE", "2016", "2018", "Log-likelihood", "2016", "2018"], rows)

    figure, axes = plt.subplots(figsize=(6.5, 3))
    ours, error, later = np.array(list(gains.values())).T
    axes.axvline(0, color="#666", linewidth=0.8)
    axes.errorbar(ours, list(gains), xerr=error, fmt="o", label="demur, ± one standard error")
    axes.plot(later, list(gains), "x", label="2018 grid search")
    axes.set(xlabel="Test log-likelihood, less that of 2016 (higher is better)")
    axes.invert_yaxis()
    axes.legend()
    run.plot("uci", figure)


if __name__ == "__main__":
    main()
