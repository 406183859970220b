"""Does Concrete dropout lose its epistemic variance? If so, through its masks or its rates?"""

import matplotlib.pyplot as plt
import numpy as np
from clinical import Clinical, account
from sklearn.metrics import log_loss, roc_auc_score


def main() -> None:
    run = Clinical(__doc__)
    concrete = run.trained("regular-concrete")
    rates = account(concrete)["rates"]
    rate = round(float(np.mean(list(rates.values()))), 2)
    models = {
        "Concrete": concrete,
        "Its weights and rates, with Bernoulli masks": run.trained(
            "regular-concrete", {"network.draw_noise": "bernoulli"}
        ),
        f"Trained with Bernoulli masks at its mean rate, {rate}": run.trained(
            "regular-0.3", {"network.dropout": rate}
        ),
        "Trained with Bernoulli masks at 0.3": run.trained("regular-0.3"),
    }
    figure, (left, right) = plt.subplots(1, 2, figsize=(8, 3.4))
    rows = []
    for name, checkpoint in models.items():
        p, aleatoric, epistemic = run.tested(checkpoint)
        scores = log_loss(run.died, p), roc_auc_score(run.died, p), aleatoric.mean()
        rows.append([name, *(f"{score:.4f}" for score in scores), f"{epistemic.mean():.5f}"])
        left.ecdf(epistemic, label=name)
    headings = ["Regular network", "Cross-entropy", "AUROC", "Aleatoric", "Epistemic"]
    run.table("concrete-variance", headings, rows)

    left.set(xscale="log", xlabel="Epistemic variance", ylabel="Share of set B at or below")
    right.bar_label(right.barh(list(rates), list(rates.values()), color="#666"), fmt=" %.2f")
    right.set(xlabel="Learned rate", xlim=(0, 0.6))
    right.invert_yaxis()
    figure.legend(loc="outside lower center", ncols=2)
    run.plot("concrete-variance", figure)


if __name__ == "__main__":
    main()
