"""Does the aleatoric variance recover a known noise? On a made-up series, so it takes no data."""

import matplotlib.pyplot as plt
import torch
from fitting import Sequential, fit
from harness import Experiment
from torch import Tensor

from demur.nn import predict

WINDOW = 6


def deviation(window: Tensor) -> Tensor:
    """The noise of the next value depends on the value before the last, so it takes memory."""
    return 0.1 + 0.8 * torch.sigmoid(3 * window[..., -2])


def windows(count: int) -> Tensor:
    series = torch.randn(count, 2)
    for _ in range(3 * WINDOW):
        following = 0.7 * series[:, -1] + deviation(series) * torch.randn(count)
        series = torch.column_stack([series, following])
    return series[:, -WINDOW - 1 :]


def main() -> None:
    run = Experiment(__doc__, None)
    train, test, steps = windows(20_000), windows(2000), 5 if run.quick else 1000

    def measure() -> list[list[float]]:
        model = Sequential(1, 32, 2, noise="concrete")
        fit(model, train[:, :-1, None], train[:, -1], "regression", steps)
        found = predict(model, test[:, :-1, None], task="regression", draws=32)
        return [part[:, 0].tolist() for part in found]

    _, aleatoric, epistemic = torch.tensor(run.cached(("known noise", steps), measure))
    true, rows = deviation(test[:, :-1]), []
    for name, part in zip(("Quietest", "Middle", "Noisiest"), true.argsort().chunk(3), strict=True):
        means = (values[part].mean() for values in (true**2, aleatoric, epistemic))
        rows.append([f"{name} third", *(f"{mean:.4f}" for mean in means)])
    run.table("known-noise", ["Test windows", "True variance", "Aleatoric", "Epistemic"], rows)

    figure, plot = plt.subplots(figsize=(4, 3))
    plot.plot(true[:400], aleatoric[:400].sqrt(), ".", markersize=3)
    plot.axline((0, 0), slope=1, color="#666", linewidth=1)
    plot.set(xlabel="True deviation", ylabel="Root of the aleatoric variance")
    run.plot("known-noise", figure)


if __name__ == "__main__":
    main()
