"""Both variances on shifted test stays, with range checks off, and what the service does with them.

The shifts change the charted values, so they come before standardising.
"""

import math
import random
from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from clinical import Clinical, answers

import demur

STAYS = 1000


def cubic(x: float) -> float:
    return 0.2 * (x**3 + x**2 + x + 1) / (1 + math.exp(-x))


def squashed(x: float) -> float:
    return 0.3 * math.atan(x) + 0.3 * math.asinh(x) + 0.4


SHIFTS = {
    "None": {},
    "Random GCS": {"GCS": lambda _: float(random.randint(3, 15))},
    "Heart rate 400": {"HR": lambda _: 400.0},
    "Cubic": dict.fromkeys(["DiasABP", "NIDiasABP", "Temp", "pH"], cubic),
    "Squashed": dict.fromkeys(["Glucose", "SysABP", "NISysABP"], squashed),
}
SHIFTS["All four"] = {name: change for shift in SHIFTS.values() for name, change in shift.items()}


def shifted(stays: list[demur.Stay], shift: str):
    random.seed(0)
    changes = SHIFTS[shift]
    for stay in stays:
        observations = [
            one._replace(value=changes[one.name](one.value)) if one.name in changes else one
            for one in stay.observations
        ]
        yield replace(stay, observations=observations)


def variances(run: Clinical, checkpoint: Path) -> list[list[float]]:
    """Return the mean probability and the mean of each variance, under each shift."""
    predictor, stays = demur.load(checkpoint, range_checks=False), run.stays[:STAYS]
    return [answers(predictor.predict_many(shifted(stays, one))).mean(1).tolist() for one in SHIFTS]


def guarded(predictor: demur.Predictor, stays: list[demur.Stay], shift: str) -> list[str]:
    predictions = list(predictor.predict_many(shifted(stays, shift)))
    reasons = Counter(reason.code for one in predictions for reason in one.defer_reasons)
    counts = [sum(one.defer for one in predictions), sum(not p.fit_to_show for p in predictions)]
    counts += [reasons[code] for code in ("bad_data", "unfamiliar", "high_variance")]
    return [shift, *(f"{count / len(stays):.1%}" for count in counts)]


def main() -> None:
    run = Clinical(__doc__)
    names = [f"{kind}-{p}" for kind in ("regular", "channel-wise") for p in (0.3, 0.5, "concrete")]
    figure, axes = plt.subplots(1, 2, figsize=(8, 3.4), sharey=True)
    rows = []
    for at, name in enumerate(names[:1] if run.quick else names):
        checkpoint = run.trained(name)
        key = "shifts", checkpoint.name, STAYS
        _, aleatoric, epistemic = np.array(run.cached(key, partial(variances, run, checkpoint))).T
        rows.append(
            [name, *(f"{a:.3f} / {e:.4f}" for a, e in zip(aleatoric, epistemic, strict=True))]
        )
        for plot, values in zip(axes, (aleatoric, epistemic), strict=True):
            places, style = np.arange(len(SHIFTS)) + (at - 2.5) / 10, f"C{at % 3}{'ox'[at // 3]}"
            plot.plot(values, places, style, label=name, markersize=4)
    run.table("shifted-data", ["Aleatoric / epistemic", *SHIFTS], rows)
    for plot, kind in zip(axes, ("aleatoric", "epistemic"), strict=True):
        plot.set(title=f"Mean {kind} variance", xlim=0)
    axes[0].set_yticks(range(len(SHIFTS)), SHIFTS)
    axes[0].invert_yaxis()
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right center")
    run.plot("shifted-data", figure)

    service = demur.load(run.trained("regular-0.3"))  # not the shipped model, which has seen set B
    headings = [
        "Shift",
        "Deferred",
        "Not fit to show",
        "`bad_data`",
        "`unfamiliar`",
        "`high_variance`",
    ]
    run.table("shifted-guards", headings, [guarded(service, run.stays[:STAYS], s) for s in SHIFTS])


if __name__ == "__main__":
    main()
