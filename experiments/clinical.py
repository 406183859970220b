"""What the experiments on the challenge's data share: train on set A, and test on set B."""

import csv
import gc
import json
import shutil
import subprocess
import sys
import tarfile
from collections.abc import Iterable
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np
from harness import Experiment

import demur

RECIPES = Path(__file__).parents[1] / "models" / "reference"
# As published, nothing is calibrated. Training stops early, at 30 epochs or fewer.
SETTINGS = {"calibrate": "false", "schedule.epochs": 30, "schedule.patience": 5}
QUICK_STAYS = 150


class Clinical(Experiment):
    """Trains with `demur train`, and keeps each checkpoint for every script that wants it."""

    def __init__(self, about: str | None) -> None:
        super().__init__(about, "the folder that `demur download physionet2012` fills")

    @cached_property
    def stays(self) -> list[demur.Stay]:
        """Set B."""
        stays = demur.read_stays(self.file("set-b.tar.gz"))
        kept = list(islice(stays, QUICK_STAYS if self.quick else None))
        gc.freeze()  # spares the collector two million observations
        return kept

    @cached_property
    def died(self) -> np.ndarray:
        with self.file("Outcomes-b.txt").open() as file:
            outcomes = {row["RecordID"]: row["In-hospital_death"] for row in csv.DictReader(file)}
        return np.array([outcomes[stay.id] == "1" for stay in self.stays])

    def trained(self, recipe: str, changes: dict[str, object] | None = None) -> Path:
        """Return the checkpoint of a reference recipe, with some of its keys changed."""
        settings = SETTINGS | (changes or {}) | ({"schedule.epochs": 1} if self.quick else {})
        path = RECIPES / f"{recipe}.toml"
        folder = self.place(path.read_text(), sorted(settings.items()))
        if not (folder / "manifest.json").exists():
            print(f"Training {recipe} {changes or ''}", file=sys.stderr)
            command = [Path(sys.executable).with_name("demur"), "train", self._set_a(), "--resume"]
            command += [
                "--outcomes",
                self.file("Outcomes-a.txt"),
                "--recipe",
                path,
                "--out",
                folder,
            ]
            command += [f"--set={key}={value}" for key, value in settings.items()]
            subprocess.run(command, check=True, stdout=sys.stderr)
        return folder

    def tested(self, checkpoint: Path) -> np.ndarray:
        """Return `answers` for set B."""

        def score() -> list[list[float]]:
            return answers(demur.load(checkpoint).predict_many(self.stays)).tolist()

        return np.array(self.cached(("set B", checkpoint.name), score))

    def _set_a(self) -> Path:
        if not self.quick:
            return self.file("set-a.tar.gz")
        folder = self.place("part of set A")
        shutil.rmtree(folder, ignore_errors=True)
        with tarfile.open(self.file("set-a.tar.gz")) as archive:
            archive.extractall(folder, islice(archive, QUICK_STAYS), filter="data")
        return folder


def answers(predictions: Iterable[demur.Prediction]) -> np.ndarray:
    """Return three rows: the probabilities, the aleatoric variances and the epistemic ones."""
    return np.array(
        [(p.mortality_probability, p.aleatoric_variance, p.epistemic_variance) for p in predictions]
    ).T


def account(checkpoint: Path) -> dict:
    """Return how the training went: its stays, epochs, validation scores and dropout rates."""
    return json.loads((checkpoint / "manifest.json").read_text())["provenance"]["members"][0]
