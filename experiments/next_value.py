"""The next value of a series, with a mean and a variance, against the last value as a baseline.

The CSV's first column holds dates, in any order, and its values are positive.
The first 70% of the series trains, the next 10% sets the temperature, and the last 20% tests.
"""

import csv
import math
from contextlib import suppress
from datetime import datetime
from functools import partial
from statistics import NormalDist

import matplotlib.pyplot as plt
import torch
from fitting import Sequential, fit
from harness import Experiment
from torch import Tensor

from demur.nn import fit_temperature, predict, sample

WINDOW = 50
GAPS = "", "null", "na", "n/a"
COVERAGES = 0.5, 0.9, 0.95
FORMS = {
    "Deterministic": {"dropout": 0.0},
    "p = 0.1": {"dropout": 0.1},
    "Concrete": {"noise": "concrete"},
}


def read(run: Experiment) -> Tensor:
    """Return the series, oldest first, with NaN for an empty cell."""
    try:
        lines = run.data.read_text(encoding="utf-8-sig").strip().splitlines()
        header, *rows = csv.reader(lines, csv.Sniffer().sniff("".join(lines[:1]), ",;\t"))
    except (OSError, UnicodeDecodeError, csv.Error):
        run.fail(f"{run.data} must be a CSV in UTF-8 that begins with its header")
    names = [name.strip().casefold() for name in header]
    wanted = (run.options.column or (names[1] if len(names) == 2 else "close")).casefold()
    if wanted not in names:
        run.fail(f"give --column, as one of {', '.join(header[1:])}")
    dates, values = [], []
    for line, row in enumerate(rows, 2):
        if not "".join(row).strip():
            continue
        try:
            cell = dict(zip(names, row, strict=True))[wanted].strip().lstrip("$€£")
            values.append(math.nan if cell.casefold() in GAPS else float(cell))
            if values[-1] <= 0 or math.isinf(values[-1]):
                raise ValueError
        except ValueError:
            run.fail(f"line {line} needs a cell for each heading, and a positive number like 12.5")
        dates.append(row[0].strip())
    if len(orders := possible_orders(dates)) != 1:
        run.fail("the first column must hold dates that differ. Write them as 2030-01-31")
    return torch.tensor(values, dtype=torch.float64)[list(orders.pop())]


def possible_orders(dates: list[str]) -> set[tuple[int, ...]]:
    """Sort the rows under each spelling that reads all their dates. Two results are a doubt."""
    orders = set()
    for spelling in None, "%m/%d/%Y", "%d/%m/%Y", "%d.%m.%Y":
        with suppress(ValueError):
            times = [
                datetime.strptime(date, spelling) if spelling else datetime.fromisoformat(date)
                for date in dates
            ]
            if len(set(times)) == len(times):
                orders.add(tuple(sorted(range(len(times)), key=times.__getitem__)))
    return orders


def forecast(windows: Tensor, noise: dict, steps: int) -> list[list[float]]:
    """Return the mean and the deviation of each test window's last change, in logs."""
    changes = windows.log().diff().float()
    train, held, test = changes.tensor_split([len(changes) * 7 // 10, len(changes) * 8 // 10])
    scale = train[:, -1].std()
    (x, y), (held_x, held_y), (test_x, _) = (
        (part[:, :-1, None] / scale, part[:, -1] / scale) for part in (train, held, test)
    )
    model = Sequential(1, 16, 2, **noise)
    fit(model, x, y, "regression", steps, rate=0.02)
    with torch.no_grad():
        temperature = fit_temperature(sample(model, held_x, draws=32), held_y, "regression")
    mean, *variances = predict(model, test_x, task="regression", draws=32, temperature=temperature)
    return [(part[:, 0] * scale).tolist() for part in (mean, sum(variances).sqrt())]


def main() -> None:
    run = Experiment(__doc__, "a CSV", column="the heading of the values, if not Close")
    series = read(run)
    windows = series.unfold(0, min(WINDOW + 2, len(series)), 1)
    windows = windows[windows.isfinite().all(dim=1)]
    if len(windows) < 100 or not (windows[: len(windows) * 7 // 10, -2:].diff() != 0).any():
        run.fail(f"the series must vary, and have 100 runs of {WINDOW + 2} values with no gap")
    last, actual = windows[len(windows) * 8 // 10 :, -2:].T
    steps, change = 2 if run.quick else 300, (actual / last).log()

    spread = windows[: len(windows) * 8 // 10, -2:].log().diff().square().mean().sqrt()
    forecasts = {"The last value": (0 * change, spread.expand_as(change))}
    for form, noise in FORMS.items():
        key = form, steps, hash(tuple(windows[:, -1].tolist()))
        forecasts[form] = torch.tensor(run.cached(key, partial(forecast, windows, noise, steps)))
    rows = []
    for name, (mean, deviation) in forecasts.items():
        z, error = (change - mean) / deviation, (last * mean.exp() - actual).square().mean().sqrt()
        density = (-(z**2) / 2 - (deviation * actual * math.sqrt(2 * math.pi)).log()).mean()
        inside = ((z.abs() <= NormalDist().inv_cdf(0.5 + c / 2)).float().mean() for c in COVERAGES)
        rows.append([name, f"{error:.4g}", f"{density:.3f}", *(f"{share:.1%}" for share in inside)])
    coverages = (f"In the {coverage:.0%} interval" for coverage in COVERAGES)
    run.table("next-value", ["Forecast", "RMSE", "Log-likelihood", *coverages], rows)

    figure, plot = plt.subplots(figsize=(8, 2.8))
    mean, deviation = forecasts["Concrete"]
    low, middle, high = (
        (last * (mean + z * deviation).exp() - last)[-150:] for z in (-1.645, 0, 1.645)
    )
    plot.fill_between(range(len(low)), low, high, alpha=0.25, label="90% interval")
    plot.plot(middle, label="Forecast, Concrete")
    plot.plot((actual - last)[-150:], "k.", markersize=3, label="Actual")
    plot.set(xlabel="The last test steps", ylabel="Change")
    plot.legend(loc="upper center", ncols=3)
    plot.margins(y=0.2)
    run.plot("next-value", figure)


if __name__ == "__main__":
    main()
