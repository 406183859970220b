"""The plots of an evaluation, as SVG."""

import io
from collections.abc import Callable
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from demur import scores
from demur.evaluation.answers import Answers
from demur.evaluation.deferring import LABELS, doubts, most

_BLUE, _ORANGE, _GREEN, _PINK, _GREY = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#777777"
_STYLE: dict[Any, Any] = {
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#ececec",
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "svg.hashsalt": "demur",  # the same answers give the same file
}
_STAYS_IN_A_GROUP = 30  # the fewest, in the calibration plot


def plot(name: str, answers: Answers) -> bytes:
    """Draw one of `PLOTS`."""
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(4.6, 4.1), layout="constrained")
        axes = figure.subplots()
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(lambda value, _: f"{100 * value:.3g}%")
        PLOTS[name](axes, answers)
        figure.legend(loc="outside lower center", ncols=2)
        figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
    return svg.getvalue()


def _rankings(answers: Answers) -> list[tuple[str, str, scores.Floats, scores.Floats]]:
    """The name, colour and operating points of demur and of each severity score."""
    died = answers.final["died"]
    rankings = [("demur", _BLUE, *scores.operating_points(died, answers.final["probability"]))]
    for name, colour in (("SAPS-I", _ORANGE), ("SOFA", _GREEN)):
        known = ~np.isnan(score := answers.patients[name])
        if 0 < died[known].sum() < known.sum():
            rankings.append((name, colour, *scores.operating_points(died[known], score[known])))
    return rankings


def _roc(axes: Axes, answers: Answers) -> None:
    for name, colour, deaths, survivors in _rankings(answers):
        axes.plot(survivors / survivors[-1], deaths / deaths[-1], color=colour, label=name)
    axes.plot([0, 1], [0, 1], ":", color=_GREY, label="Chance")
    axes.set(xlabel="Survivors called high risk", ylabel="Deaths called high risk")


def _precision_recall(axes: Axes, answers: Answers) -> None:
    for name, colour, deaths, survivors in _rankings(answers):
        precision = deaths[1:] / (deaths + survivors)[1:]
        axes.step(deaths[1:] / deaths[-1], precision, color=colour, label=name)
    axes.axhline(answers.final["died"].mean(), linestyle=":", color=_GREY, label="Chance")
    axes.set(xlabel="Deaths called high risk", ylabel="High-risk stays that end in death")
    axes.set(ylim=(0, 1.03))


def _calibration(axes: Axes, answers: Answers) -> None:
    died, p = answers.final["died"], answers.final["probability"]
    groups = np.array_split(np.argsort(p), np.clip(len(p) // _STAYS_IN_A_GROUP, 1, 10))
    predicted, observed = (np.array([part[rows].mean() for rows in groups]) for part in (p, died))
    # Wilson's interval, which has a width in a group with no deaths too.
    k = 1.96**2 / np.array([len(rows) for rows in groups])
    centre = (observed + k / 2) / (1 + k)
    half = np.sqrt(k * observed * (1 - observed) + k**2 / 4) / (1 + k)
    axes.vlines(predicted, centre - half, centre + half, color=_BLUE, linewidth=1)
    axes.plot(predicted, observed, "o", color=_BLUE, markersize=4, label="Groups of equal size")
    top = max(predicted.max(), (centre + half).max())
    axes.plot([0, top], [0, top], ":", color=_GREY, label="Perfect")
    axes.set(xlabel="Predicted deaths", ylabel="Observed deaths")


def _risk_coverage(axes: Axes, answers: Answers) -> None:
    errors = _by_coverage(axes, answers, lambda result: result.error_rate)
    axes.plot([0.5, 1], [errors, errors], ":", color=_GREY, label=LABELS["random"])
    axes.set(ylabel="Wrong calls among the stays kept", ylim=(0, None))


def _missed_deaths(axes: Axes, answers: Answers) -> None:
    deaths = answers.final["died"].sum()
    missed = _by_coverage(axes, answers, lambda result: result.deaths_called_low / deaths)
    axes.plot([0.5, 1], [missed / 2, missed], ":", color=_GREY, label=LABELS["random"])
    axes.set(ylabel="Deaths called low risk", ylim=(0, None))


def _by_coverage(axes: Axes, answers: Answers, figure: Callable[[scores.Triage], float]) -> float:
    """Draw a figure as each rule defers up to half of the stays. Return it with none deferred."""
    table, threshold = answers.final, answers.thresholds.risk
    died, high = table["died"], table["probability"] >= threshold
    counts = np.linspace(0, len(table) // 2, 51).astype(int)
    colours = _ORANGE, _PINK, _GREEN, _BLUE
    for (name, doubt), colour in zip(doubts(table, threshold).items(), colours, strict=True):
        curve = [figure(scores.triage(died, high, most(doubt, count))) for count in counts]
        axes.plot(1 - counts / len(table), curve, color=colour, label=LABELS[name])
    own = scores.triage(died, high, table["deferred"])
    axes.plot(1 - own.deferred, figure(own), "o", color="black", label=LABELS["demur"])
    axes.set(xlabel="Stays kept")
    return curve[0]


def _decision(axes: Axes, answers: Answers) -> None:
    died, p = answers.final["died"], answers.final["probability"]
    thresholds = np.linspace(0.01, 0.6, 60)
    for name, colour, risks in (("demur", _BLUE, p), ("Act for all", _ORANGE, np.ones_like(p))):
        benefit = [scores.net_benefit(died, risks, threshold) for threshold in thresholds]
        axes.plot(thresholds, benefit, color=colour, label=name)
    axes.axhline(0, linestyle=":", color=_GREY, label="Act for none")
    axes.set(xlabel="Risk at which one would act", ylabel="Net benefit")
    axes.set(ylim=(-0.15 * died.mean(), 1.1 * died.mean()))


PLOTS: dict[str, Callable[[Axes, Answers], None]] = {
    "roc": _roc,
    "precision-recall": _precision_recall,
    "calibration": _calibration,
    "decision": _decision,
    "risk-coverage": _risk_coverage,
    "missed-deaths": _missed_deaths,
}
