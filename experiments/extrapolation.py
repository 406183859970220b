"""A deep dense network learns CO2 at Mauna Loa from the date alone, and then meets later ones."""

import matplotlib.pyplot as plt
import numpy as np
import torch
from fitting import fit
from harness import Experiment
from torch import nn

from demur.nn import convert, predict

UNTIL = 1985


class Network(nn.Module):
    """Four hidden layers give the mean. The noise has one level throughout."""

    def __init__(self) -> None:
        super().__init__()
        layers = (
            part for width in (1, 128, 128, 128) for part in (nn.Linear(width, 128), nn.ReLU())
        )
        self.mean = nn.Sequential(*layers, nn.Linear(128, 1))
        self.log_variance = nn.Parameter(torch.tensor(-2.0))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.hstack([self.mean(x), self.log_variance.expand_as(x)])


def main() -> None:
    run = Experiment(__doc__, "co2.csv, with the columns date and co2")
    date, co2 = torch.tensor(np.genfromtxt(run.data, delimiter=",", skip_header=1)).T
    year = date // 10_000 + (date // 100 % 100 - 1 + (date % 100 - 1) / 31) / 12
    year, co2 = year[co2.isfinite()].float(), co2[co2.isfinite()].float()
    seen, steps = year < UNTIL, 5 if run.quick else 1500
    centre, scale = co2[seen].mean(), co2[seen].std()
    x = ((year - year[seen].mean()) / year[seen].std())[:, None]

    def measure() -> list[list[float]]:
        model = convert(Network(), 0.1)
        fit(model, x[seen], (co2[seen] - centre) / scale, "regression", steps, rate=0.005)
        return [part[:, 0].tolist() for part in predict(model, x, task="regression", draws=100)]

    mean, aleatoric, epistemic = torch.tensor(run.cached(("extrapolation", steps), measure))
    mean, model_spread = mean * scale + centre, epistemic.sqrt() * scale
    band, rows = 2 * (aleatoric + epistemic).sqrt() * scale, []
    for start, stop in (1958, UNTIL), (UNTIL, 1990), (1990, 1996), (1996, 2002):
        part = (start <= year) & (year < stop)
        error = (mean - co2)[part]
        figures = f"{model_spread[part].mean():.2f}", f"{error.square().mean().sqrt():.2f}"
        inside = f"{(error.abs() <= band[part]).float().mean():.0%}"
        rows.append([f"{start} to {stop - 1}{' (training)' * (stop == UNTIL)}", *figures, inside])
    run.table("extrapolation", ["Years", "Epistemic deviation, ppm", "RMSE", "In the band"], rows)

    figure, plot = plt.subplots(figsize=(8, 3))
    plot.plot(year[::4], co2[::4], "k", linewidth=0.6, label="Measured")
    low, high = (mean - band)[::8], (mean + band)[::8]
    plot.fill_between(year[::8], low, high, alpha=0.25, label="Two deviations")
    plot.plot(year[::8], mean[::8], label="Mean")
    plot.axvline(UNTIL, color="#666", linestyle=":", label="End of training")
    plot.set(xlabel="Year", ylabel="CO2, ppm")
    plot.legend()
    run.plot("extrapolation", figure)


if __name__ == "__main__":
    main()
