"""What a hospital would otherwise use: boosted trees, a logistic regression, a severity score."""

from collections.abc import Callable
from typing import Any, TypeAlias

import lightgbm
import numpy as np
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import QuantileTransformer, StandardScaler

from demur.engine.folded import Array
from demur.scores import Flags, Floats

Model: TypeAlias = Callable[[Array], Floats]
Settings: TypeAlias = dict[str, Any]

TRIALS = 30
_FIXED = {"objective": "binary", "learning_rate": 0.02, "bagging_freq": 1, "max_bin": 63}
_QUIET = {"num_threads": 1, "force_col_wise": True, "verbose": -1, "seed": 0}
_SPACE: dict[str, list[Any]] = {
    "num_leaves": [4, 8, 15, 31],
    "min_data_in_leaf": [10, 20, 40, 80],
    "feature_fraction": [0.03, 0.07, 0.15, 0.3],
    "bagging_fraction": [0.5, 0.8, 1.0],
    "lambda_l2": [1, 10, 50],
    "extra_trees": [False, True],
}


def tune_trees(features: Array, died: Flags, fold: np.ndarray, trials: int = TRIALS) -> Settings:
    """Search at random for the lowest log loss over the folds that the models are compared on.

    The second half of the trials each change two settings of the best so far.
    """
    random = np.random.default_rng(0)
    best: Settings = {}
    least = np.inf
    for trial in range(trials):
        keys = random.choice(list(_SPACE), 2, replace=False) if trial > trials / 2 else _SPACE
        tried = best | {str(key): _SPACE[key][random.integers(len(_SPACE[key]))] for key in keys}
        loss, tried = with_best_length(features, died, fold, tried)
        print(f"trial {trial + 1} of {trials}: log loss {loss:.5f} with {tried}", flush=True)
        if loss < least:
            best, least = tried, loss
    return best


def with_best_length(
    features: Array, died: Flags, fold: np.ndarray, settings: Settings
) -> tuple[float, Settings]:
    """Return the lowest log loss over the folds, and `settings` with the trees that it takes."""
    splits = [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in np.unique(fold)]
    stop = lightgbm.early_stopping(100, verbose=False)
    parameters = _FIXED | _QUIET | settings | {"num_iterations": 4000}
    history = lightgbm.cv(
        parameters, lightgbm.Dataset(features, died), folds=splits, callbacks=[stop]
    )
    losses = np.asarray(history["valid binary_logloss-mean"])
    return float(losses[-1]), settings | {"num_iterations": len(losses)}


def fit_trees(features: Array, died: Flags, settings: Settings) -> Model:
    trees = lightgbm.train(_FIXED | _QUIET | settings, lightgbm.Dataset(features, died))
    return lambda features: np.asarray(trees.predict(features, num_threads=1))


def fit_logistic(features: Array, died: Flags) -> Model:
    """On normal scores, with the strength of its penalty chosen within the training stays."""
    search = GridSearchCV(
        LogisticRegression(max_iter=1000),
        {"C": np.logspace(-3, -1.5, 4)},
        scoring="neg_log_loss",
        cv=3,
    )
    model = make_pipeline(
        QuantileTransformer(n_quantiles=100, output_distribution="normal"),
        SimpleImputer(keep_empty_features=True),
        StandardScaler(),
        search,
    ).fit(features, died)
    return lambda features: np.asarray(model.predict_proba(features)[:, 1])


def fit_score(score: Array, died: Flags) -> Model:
    """Turn a severity score [stays, 1] into a probability. A missing one counts as the mean."""
    model = make_pipeline(SimpleImputer(), LogisticRegression()).fit(score, died)
    return lambda score: np.asarray(model.predict_proba(score)[:, 1])
