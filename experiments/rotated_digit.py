"""LeNet, with dropout before its last dense layer, meets a 1 that turns in twelve steps."""

import matplotlib.pyplot as plt
import numpy as np
import torch
from fitting import fit
from harness import Experiment
from torch import Tensor, nn

from demur.nn import StochasticLinear, moments, sample

DEGREES = torch.linspace(0, 110, 12)


def lenet() -> nn.Sequential:
    return nn.Sequential(
        *(nn.Conv2d(1, 6, 5), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(6, 16, 5), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(256, 120), nn.ReLU()),
        StochasticLinear(120, 10, dropout=0.5),
    )


def turned(image: Tensor) -> Tensor:
    cos, sin = DEGREES.deg2rad().cos(), DEGREES.deg2rad().sin()
    matrices = torch.stack([cos, sin, 0 * cos, -sin, cos, 0 * cos], dim=1).view(-1, 2, 3)
    images = image.expand(len(DEGREES), -1, -1, -1)
    grid = nn.functional.affine_grid(matrices, images.shape, align_corners=False)
    return nn.functional.grid_sample(images, grid, align_corners=False)


def main() -> None:
    run = Experiment(__doc__, "mnist_5k.csv.gz: 784 pixels and then the label, on each line")
    rows = torch.tensor(np.loadtxt(run.data, np.uint8, delimiter=","))
    rows = rows[torch.randperm(len(rows))]
    images, labels = rows[:, :-1].reshape(-1, 1, 28, 28) / 255, rows[:, -1].long()
    test, steps = len(rows) // 5, 3 if run.quick else 300
    digits = turned(images[:test][labels[:test] == 1][0])

    @torch.no_grad()
    def draws_of(model: nn.Sequential, x: Tensor) -> Tensor:
        return sample(model[-1], model[:-1](x), draws=100)  # only the last layer is stochastic

    def measure() -> dict:
        fit(model := lenet(), images[test:], labels[test:], "multiclass", steps)
        called = moments(draws_of(model, images[:test]), "multiclass").mean.argmax(1)
        accuracy = (called == labels[:test]).float().mean().item()
        return {"accuracy": accuracy, "draws": draws_of(model, digits).tolist()}

    found = run.cached(("rotated digit", steps), measure)
    draws = torch.tensor(found["draws"])
    mean, _, epistemic = moments(draws, "multiclass")
    table = [
        ["Called", *mean.argmax(1).tolist()],
        ["Its probability", *(f"{p:.2f}" for p in mean.amax(1))],
        ["Epistemic, all classes", *(f"{variance:.3f}" for variance in epistemic.sum(1))],
    ]
    headings = [f"Test accuracy {found['accuracy']:.1%}", *(f"{angle:.0f}°" for angle in DEGREES)]
    run.table("rotated-digit", headings, table)

    figure, (plot, strip) = plt.subplots(2, figsize=(8, 3.4), height_ratios=(4, 1))
    for at, digit in enumerate(mean.sum(0).topk(3).indices.tolist()):
        places = torch.arange(len(DEGREES)).repeat(40) + (at - 1) / 4
        plot.plot(places, draws.softmax(2)[:40, :, digit].ravel(), "_", alpha=0.5, label=str(digit))
    plot.set(xlim=(-0.5, len(DEGREES) - 0.5), xticks=[], ylabel="Probability in 40 of the draws")
    figure.legend(title="Digit", loc="outside right upper")
    strip.imshow(np.hstack(digits[:, 0].numpy()), cmap="gray_r", aspect="auto")
    strip.axis("off")
    run.plot("rotated-digit", figure)


if __name__ == "__main__":
    main()
