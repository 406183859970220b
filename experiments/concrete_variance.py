"""Does Concrete dropout lose its epistemic variance? If so, through its masks or its rates?"""

from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from clinical import Clinical, account, answers

import demur


def with_many_draws(run: Clinical, checkpoint: Path) -> list[float]:
    """All stays share the ten stored draws, so their luck does not average out."""
    predictor = demur.load(checkpoint, draws=4 if run.quick else 100)
    return answers(predictor.predict_many(run.stays[:300]))[2].tolist()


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
    if not run.quick:
        changes = {"network.dropout": 0.5}
        models["Concrete, starting from 0.5"] = run.trained("regular-concrete", changes)
    figure, (left, right) = plt.subplots(1, 2, figsize=(8, 3.4))
    rows = []
    for name, checkpoint in models.items():
        key = "many draws", checkpoint.name
        epistemic = run.cached(key, partial(with_many_draws, run, checkpoint))
        mean_rate = np.mean(list(account(checkpoint)["rates"].values()))
        rows.append([name, f"{mean_rate:.2f}", f"{np.mean(epistemic):.5f}"])
        left.ecdf(epistemic, label=name)
    headings = ["Regular network", "Mean rate", "Mean epistemic variance"]
    run.table("concrete-variance", headings, rows)

    left.set(xscale="log", xlabel="Epistemic variance", ylabel="Share of stays at or below")
    right.bar_label(right.barh(list(rates), list(rates.values()), color="#666"), fmt=" %.2f")
    right.set(xlabel="Learned rate, starting from 0.1", xlim=(0, 0.6))
    right.invert_yaxis()
    figure.legend(loc="outside lower center", ncols=2)
    run.plot("concrete-variance", figure)


if __name__ == "__main__":
    main()
