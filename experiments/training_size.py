"""Both variances against the number of training stays, on the regular network."""

import matplotlib.pyplot as plt
import numpy as np
from clinical import Clinical, account
from sklearn.metrics import roc_auc_score


def measure(run: Clinical, form: str, fraction: float, seed: int) -> list[float]:
    changes = {"fraction": fraction} if fraction < 1 else {}
    checkpoint = run.trained(f"regular-{form}", changes | ({"seed": seed} if seed else {}))
    p, aleatoric, epistemic = run.tested(checkpoint)
    fit = account(checkpoint)
    rate = np.mean(list(fit["rates"].values()))
    return [fit["stays"], rate, roc_auc_score(run.died, p), aleatoric.mean(), epistemic.mean()]


def main() -> None:
    run = Clinical(__doc__)
    fractions, seeds = ((1,), [0]) if run.quick else ((0.1, 0.25, 0.5, 1), [0, 1, 2])
    figure, axes = plt.subplots(1, 2, figsize=(8, 3))
    rows = []
    for at, form in enumerate(["0.3", "concrete"]):
        seeds = seeds[:1] if form == "concrete" else seeds  # for contrast, one is enough
        found = np.array([[measure(run, form, part, seed) for seed in seeds] for part in fractions])
        for plot, values in zip(axes, (found[:, :, 3], found[:, :, 4]), strict=True):
            plot.plot(found[:, 0, 0], values.mean(1), color=f"C{at}", label=f"regular-{form}")
            plot.plot(found[:, 0, 0], values, ".", color=f"C{at}")
        for fraction, runs in zip(fractions, found, strict=True):
            stays, rate, auroc, *_ = runs.mean(0)
            variances = (
                f"{one.mean():.4f}" + (f" ± {one.std(ddof=1):.4f}" if len(one) > 1 else "")
                for one in runs.T[3:]
            )
            size = f"{stays:,.0f} ({fraction:.0%})"
            rows.append([f"regular-{form}", size, f"{rate:.2f}", f"{auroc:.3f}", *variances])
    headings = ["Model", "Training stays", "Mean rate", "AUROC", "Aleatoric", "Epistemic"]
    run.table("training-size", headings, rows)
    for plot, kind in zip(axes, ("aleatoric", "epistemic"), strict=True):
        plot.set(title=f"Mean {kind} variance on set B", xlabel="Training stays", ylim=0)
    axes[0].legend(title="A dot for each seed")
    run.plot("training-size", figure)


if __name__ == "__main__":
    main()
