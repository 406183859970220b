"""Does a terrain of 100 points have a hill or a valley? And what if it has neither?"""

from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import torch
from fitting import FORMS, fit
from harness import Experiment
from torch import Tensor, nn

from demur.nn import StochasticLinear, StochasticLSTM, predict

PUBLISHED = "", "0.56", "0.98"  # the probability given to one terrain that is neither


class Network(nn.Module):
    """The bump may lie anywhere, so the dense layer reads each unit's highest state."""

    def __init__(self, **noise: object) -> None:
        super().__init__()
        self.lstm = StochasticLSTM(1, 16, batch_first=True, **noise)
        self.head = StochasticLinear(16, 1, **noise)

    def forward(self, terrain: Tensor) -> Tensor:
        return self.head(self.lstm(standardised(terrain)[:, :, None])[0].amax(dim=1))[:, 0]


def standardised(terrain: Tensor) -> Tensor:
    """Each terrain has a height and a scale of its own."""
    return (terrain - terrain.mean(1, keepdim=True)) / terrain.std(1, keepdim=True)


def measure(train: Tensor, test: Tensor, flat: Tensor, noise: dict, steps: int) -> dict:
    model = Network(**noise)
    fit(model, train[:, :-1], train[:, -1], "binary", steps, rate=0.05)
    known, neither = (predict(model, x, task="binary", draws=32) for x in (test[:, :-1], flat))
    return {
        "accuracy": ((known.mean >= 0.5) == test[:, -1]).float().mean().item(),
        "epistemic": [known.epistemic.mean().item(), neither.epistemic.mean().item()],
        "neither": neither.mean.tolist(),
    }


def main() -> None:
    run = Experiment(__doc__, "the folder of the Hill_Valley_with_noise files")
    paths = (run.file(f"Hill_Valley_with_noise_{part}.data") for part in ("Training", "Testing"))
    train, test = (torch.tensor(np.loadtxt(one, "f4", delimiter=",", skiprows=1)) for one in paths)
    flat = torch.randn(200, 100)  # noise alone
    steps, rows = 2 if run.quick else 150, []
    figure, (left, right) = plt.subplots(1, 2, figsize=(8, 2.8))
    for (form, noise), published in zip(FORMS.items(), PUBLISHED, strict=True):
        found = run.cached((form, steps), partial(measure, train, test, flat, noise, steps))
        sure = np.median(np.abs(np.array(found["neither"]) - 0.5) + 0.5)
        variances = (f"{variance:.4f}" for variance in found["epistemic"])
        rows.append([form, f"{found['accuracy']:.4f}", *variances, f"{sure:.2f}", published])
        right.hist(found["neither"], np.linspace(0, 1, 21), histtype="step", label=form)
    headings = ["Form", "Accuracy", "Epistemic, test", "Epistemic, neither"]
    run.table("hill-valley", [*headings, "Median confidence, neither", "Published"], rows)

    examples = torch.stack([*(test[test[:, -1] == kind][0, :-1] for kind in (1, 0)), flat[0]])
    for at, terrain in enumerate(standardised(examples)):
        left.plot(terrain - 7 * at, color="#666", linewidth=1)
    left.set(yticks=[0, -7, -14], yticklabels=["Hill", "Valley", "Neither"], xlabel="Point")
    right.set(xlabel="Probability of a hill, for 200 terrains that are neither", ylabel="Terrains")
    right.legend()
    run.plot("hill-valley", figure)


if __name__ == "__main__":
    main()
