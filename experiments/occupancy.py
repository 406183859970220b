"""Is a room occupied? From five minutes of its sensors."""

from functools import partial

import numpy as np
import torch
from fitting import FORMS, Sequential, fit
from harness import Experiment
from sklearn.metrics import accuracy_score, roc_auc_score

from demur.nn import predict

MINUTES = 5
PUBLISHED = (0.9869, 0.9606), (0.9835, 0.9665), (0.9872, 0.9680)  # AUROC and accuracy


def measure(train: np.ndarray, test: np.ndarray, noise: dict, steps: int) -> list[float]:
    def windows(rows: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        sensors = (rows - train.mean(0))[:, :-1] / train.std(0)[:-1]
        return torch.tensor(sensors).unfold(0, MINUTES, 1).mT, torch.tensor(rows[MINUTES - 1 :, -1])

    model = Sequential(train.shape[1] - 1, 16, 1, **noise)
    fit(model, *windows(train), "binary", steps)
    x, y = windows(test)
    p, aleatoric, epistemic = (part[:, 0].numpy() for part in predict(model, x, task="binary"))
    scores = roc_auc_score(y, p), accuracy_score(y, p >= 0.5), aleatoric.mean(), epistemic.mean()
    return list(map(float, scores))


def main() -> None:
    run = Experiment(__doc__, "the folder of datatraining.txt and datatest.txt")
    train, test = (
        np.loadtxt(run.file(name), np.float32, delimiter=",", skiprows=1, usecols=range(2, 8))
        for name in ("datatraining.txt", "datatest.txt")
    )
    steps, rows = 5 if run.quick else 400, []
    for (form, noise), published in zip(FORMS.items(), PUBLISHED, strict=True):
        found = run.cached((form, steps), partial(measure, train, test, noise, steps))
        figures = found[0], published[0], found[1], published[1], *found[2:]
        rows.append([form, *(f"{figure:.4f}" for figure in figures)])
    headings = ["Form", "AUROC", "Published", "Accuracy", "Published", "Aleatoric", "Epistemic"]
    run.table("occupancy", headings, rows)


if __name__ == "__main__":
    main()
