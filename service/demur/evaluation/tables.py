"""An evaluation's figures as tables of text, for a page or a model card."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from demur.evaluation.deferring import LABELS
from demur.evaluation.metrics import Figures, Metrics
from demur.scores import Estimate

_GROUPS = {"sex": "Sex", "age": "Age", "icu_type": "ICU"}
_REASONS = {
    "uncertain": "Too close to call",
    "high_variance": "The model's estimates disagree widely",
    "unfamiliar": "Values unlike those of the training stays",
    "insufficient_data": "Too early, too sparse, or the feed stopped",
    "bad_data": "Impossible or frozen values",
    "out_of_population": "Under 18",
}


class TextTable(NamedTuple):
    headings: list[str]
    rows: list[list[str]]


def shown(value: float, style: str = ".3f") -> str:
    return format(value, style) if math.isfinite(value) else "–"


def with_interval(estimate: Estimate, style: str = ".3f") -> str:
    value = shown(estimate.value, style)
    if not math.isfinite(estimate.low + estimate.high):
        return value
    return f"{value} ({estimate.low:{style}} to {estimate.high:{style}})"


def tables_of(metrics: Metrics) -> dict[str, TextTable]:
    groups = {
        f"{_GROUPS[column]}: {name.replace('_', ' ')}": figures
        for column, named in metrics.subgroups.items()
        for name, figures in named.items()
    }
    return {
        "overall": _overall(metrics),
        "severity": _severity(metrics),
        "deferral": _deferral(metrics),
        "reasons": TextTable(
            ["Reason", "Code", "Stays"],
            [
                [_REASONS[code], code, f"{share:.1%}"]
                for code, share in metrics.deferral.reasons.items()
            ],
        ),
        "hours": _breakdown("Hour", {str(hour): one for hour, one in metrics.by_hour.items()}),
        "subgroups": _breakdown("Group", groups),
    }


def _overall(metrics: Metrics) -> TextTable:
    figures, rate = metrics.overall, metrics.overall.deaths / metrics.overall.stays
    rows = [
        [
            "AUROC",
            with_interval(figures.auroc),
            "How often a death is ranked above a survivor. Chance gives 0.5.",
        ],
        [
            "AUPRC",
            with_interval(figures.auprc),
            f"How many high-risk calls are right, over all thresholds. Chance gives {rate:.2f}.",
        ],
        [
            "Brier score",
            with_interval(figures.brier, ".4f"),
            f"The mean squared error. The death rate alone scores {rate * (1 - rate):.4f}.",
        ],
        [
            "Calibration slope",
            with_interval(figures.calibration_slope, ".2f"),
            "1 is ideal. Below 1, the risks are too extreme.",
        ],
        [
            "Observed / expected deaths",
            with_interval(figures.observed_over_expected, ".2f"),
            "1 is ideal. Above 1, the risks are too low.",
        ],
        [
            "min(sensitivity, precision)",
            with_interval(metrics.min_sensitivity_precision),
            "The 2012 challenge's score, at the best threshold for these very stays.",
        ],
    ]
    return TextTable(["Measure", "Result (95% interval)", "Meaning"], rows)


def _severity(metrics: Metrics) -> TextTable:
    rows = [
        [name, f"{one.stays:,}", *map(with_interval, (one.auroc, one.auprc, one.auroc_lead))]
        for name, one in metrics.severity_scores.items()
    ]
    return TextTable(["Score", "Stays", "AUROC", "AUPRC", "demur's lead in AUROC"], rows)


def _deferral(metrics: Metrics) -> TextTable:
    rows = [
        [
            LABELS[name],
            f"{rule.deferred:.1%}",
            shown(rule.deaths_deferred, ".1%"),
            shown(rule.sensitivity),
            shown(rule.specificity),
            f"{rule.deaths_called_low:.0f}",
            shown(rule.fewer_deaths_called_low, ".0%"),
        ]
        for name, rule in metrics.deferral.rules.items()
    ]
    headings = ["Stays deferred", "Deaths deferred", "Sensitivity", "Specificity"]
    return TextTable(["Defer by", *headings, "Deaths called low risk", "Fewer by"], rows)


def _breakdown(heading: str, parts: Mapping[str, Figures]) -> TextTable:
    rows = [
        [
            name,
            f"{one.stays:,}",
            f"{one.deaths:,}",
            with_interval(one.auroc),
            with_interval(one.calibration_slope, ".2f"),
            with_interval(one.observed_over_expected, ".2f"),
            f"{one.deferred:.0%}",
        ]
        for name, one in parts.items()
    ]
    headings = ["Stays", "Deaths", "AUROC", "Calibration slope", "Observed / expected", "Deferred"]
    return TextTable([heading, *headings], rows)
