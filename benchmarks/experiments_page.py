"""Copies the experiments' tables and plots into `docs/experiments.md`."""

import shutil
from pathlib import Path

from benchmarks.markers import fill

RESULTS, DOCS = Path("runs/experiments"), Path("docs")

if __name__ == "__main__":
    tables = {path.stem: path.read_text(encoding="utf-8").strip() for path in RESULTS.glob("*.md")}
    fill(DOCS / "experiments.md", tables)
    for plot in RESULTS.glob("*.svg"):
        shutil.copy(plot, DOCS / "plots")
