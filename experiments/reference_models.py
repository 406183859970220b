"""The reference networks on the challenge's data, with every published metric."""

import matplotlib.pyplot as plt
import numpy as np
from clinical import Clinical, account
from sklearn import metrics

FORMS = ("deterministic", "0.3", "0.5", "concrete", "gaussian")
# Validation loss on MIMIC-III, for the first four forms
PUBLISHED = {
    "regular": (0.2795, 0.2928, 0.3116, 0.2882),
    "channel-wise": (0.2783, 0.2904, 0.3137, 0.2824),
}
HEADINGS = [
    "Model", "Epoch kept", "Cross-entropy", "Accuracy", "Precision, lived", "Recall, lived",
    "Precision, died", "Recall, died", "AUROC", "AUPRC", "Aleatoric", "Epistemic",
]  # fmt: skip


def main() -> None:
    run = Clinical(__doc__)
    forms = FORMS[1:2] if run.quick else FORMS
    models = {
        f"{kind}-{form}": run.trained(f"{kind}-{form}") for kind in PUBLISHED for form in forms
    }
    # Every recipe is fully stochastic. The published code drew no mask on the output layer.
    undrawn = {"network.draw_output": "false"}
    models["regular-0.3, output not drawn"] = run.trained("regular-0.3", undrawn)

    rows, losses = [], {}
    for name, checkpoint in models.items():
        p, aleatoric, epistemic = run.tested(checkpoint)
        losses[name], fit = metrics.log_loss(run.died, p), account(checkpoint)
        precision, recall, *_ = metrics.precision_recall_fscore_support(
            run.died, p >= 0.5, zero_division=np.nan
        )
        shares = [
            metrics.accuracy_score(run.died, p >= 0.5),
            *np.column_stack([precision, recall]).ravel(),
            metrics.roc_auc_score(run.died, p),
            metrics.average_precision_score(run.died, p),
        ]
        rows.append(
            [name, f"{fit['kept_epoch']} of {fit['epochs']}", f"{losses[name]:.4f}"]
            + [f"{share:.3f}" for share in shares]
            + [f"{aleatoric.mean():.4f}", f"{epistemic.mean():.5f}"]
        )
    run.table("reference-models", HEADINGS, rows)

    figure, axes = plt.subplots(1, 2, figsize=(8, 3), sharey=True)
    for plot, (kind, published) in zip(axes, PUBLISHED.items(), strict=True):
        plot.plot(FORMS[:4], published, "s", label="Published: MIMIC-III, 14,681 training stays")
        ours = [losses[f"{kind}-{form}"] for form in forms]
        plot.plot(forms, ours, "o", label="Ours: set B, 3,333 training stays")
        plot.set_title(f"The {kind} network")
        plot.margins(0.1)
    axes[0].set_ylabel("Cross-entropy")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    run.plot("reference-models", figure)


if __name__ == "__main__":
    main()
