"""What the experiments share: their arguments, a cache of finished runs, and their output."""

import argparse
import hashlib
import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import torch
from matplotlib.figure import Figure

plt.switch_backend("svg")
plt.rcParams.update(
    {
        "axes.prop_cycle": plt.cycler(color=["#0072b2", "#d55e00", "#009e73", "#7b3294", "#666"]),
        "axes.spines.right": False,
        "axes.spines.top": False,
        "axes.titlesize": 10,
        "figure.constrained_layout.use": True,
        "font.size": 9,
        "legend.frameon": False,
        "svg.fonttype": "none",
        "svg.hashsalt": "demur",
    }
)


class Experiment:
    """One run of a script. `options` are further arguments, each with its help."""

    def __init__(self, about: str | None, data: str | None, **options: str) -> None:
        parser = argparse.ArgumentParser(description=about)
        if data:
            parser.add_argument("data", type=Path, help=data)
        else:
            parser.set_defaults(data=Path())
        parser.add_argument("--out", type=Path, default=Path("runs/experiments"))
        parser.add_argument("--quick", action="store_true", help="a tiny run, to see that it works")
        for name, meaning in options.items():
            parser.add_argument(f"--{name}", help=meaning)
        self.options, self.fail = parser.parse_args(), parser.error
        self.data, self.quick = self.options.data, self.options.quick
        if not self.data.exists():
            self.fail(f"{self.data} does not exist")
        self.out = self.options.out / "quick" if self.quick else self.options.out
        (self.out / "cache").mkdir(parents=True, exist_ok=True)
        torch.set_num_threads(1)
        torch.manual_seed(0)

    def file(self, name: str) -> Path:
        """Return a file that the data's folder must hold."""
        if not (self.data / name).is_file():
            self.fail(f"{self.data} must be a folder that holds {name}")
        return self.data / name

    def place(self, *key: object) -> Path:
        """Return where the run that `key` describes is kept."""
        digest = hashlib.sha256(repr((str(self.data.resolve()), key)).encode()).hexdigest()
        return self.out / "cache" / digest[:16]

    def cached(self, key: Sequence[object], compute: Callable[[], Any]) -> Any:
        """Compute something that JSON can hold, unless an earlier run has finished it."""
        path = self.place(*key).with_suffix(".json")
        if not path.exists():
            torch.manual_seed(0)
            partial = path.with_suffix(".part")
            partial.write_text(json.dumps(compute()))
            partial.replace(path)
        return json.loads(path.read_text())

    def table(self, name: str, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        """Print a table in Markdown, and save it."""
        lines = headings, ["---"] * len(headings), *rows
        text = "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)
        (self.out / f"{name}.md").write_text(text, encoding="utf-8")
        print(text)

    def plot(self, name: str, figure: Figure) -> None:
        figure.savefig(self.out / f"{name}.svg", metadata={"Date": None})
        print(f"Wrote {self.out / name}.svg")
