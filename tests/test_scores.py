import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from demur import scores

DIED = np.array([1, 1, 0, 1, 0, 0], bool)
P = np.array([0.9, 0.6, 0.5, 0.1, 0.1, 0.05])


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 8)), max_size=30))
def test_rankings_agree_with_scikit_learn_through_ties(rows):
    died, p = map(np.array, zip((True, 3), (False, 3), *rows, strict=True))
    assert scores.auroc(died, p / 8) == pytest.approx(metrics.roc_auc_score(died, p))
    assert scores.auprc(died, p / 8) == pytest.approx(metrics.average_precision_score(died, p))


def test_figures_worked_out_by_hand():
    assert scores.brier(DIED, P) == pytest.approx(1.2425 / 6)
    assert scores.observed_over_expected(DIED, P) == pytest.approx(3 / 2.25)
    assert scores.min_sensitivity_precision(DIED, P) == pytest.approx(2 / 3)
    assert scores.net_benefit(DIED, P, 0.2) == pytest.approx(2 / 6 - 1 / 6 / 4)
    deferred = np.array([0, 1, 0, 0, 0, 1], bool)
    assert scores.triage(DIED, P >= 0.2, deferred) == pytest.approx(
        (1 / 3, 1 / 3, 1, 0.5, 0.5, 0.5)
    )


def test_the_slope_shows_overconfidence():
    random = np.random.default_rng(0)
    logits = random.normal(-2, 1.5, 50_000)
    died = random.logistic(size=len(logits)) < logits
    assert scores.calibration_slope(died, scores.sigmoid(2 * logits)) == pytest.approx(
        0.5, abs=0.02
    )


def test_one_class_has_no_ranking_and_no_slope():
    assert math.isnan(scores.auroc(np.zeros(6, bool), P))
    assert math.isnan(scores.calibration_slope(np.zeros(6, bool), P))


def test_an_interval_has_the_textbook_width_and_a_lead_is_paired():
    died, p = np.arange(1000) < 200, np.full(1000, 0.2)
    ratio = scores.estimate(scores.observed_over_expected, died, p)
    assert ratio.high - ratio.low == pytest.approx(2 * 1.96 * math.sqrt(0.16 / 1000) / 0.2, rel=0.1)
    assert scores.estimate(scores.brier, died, p, minus=p) == scores.Estimate(0, 0, 0)
