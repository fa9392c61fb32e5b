"""The control that fits gradient-boosted trees to each event's fields and recent past."""

from collections.abc import Iterator

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

from xpe.data.encode import Data
from xpe.settings import Run
from xpe.training.counts import recent_counts
from xpe.training.scores import Fit, Predictions

LAGS = 3
MOST_CATEGORIES = 254  # scikit-learn's limit; codes run from the commonest value, so the rarest are merged


def fit(run: Run, data: Data) -> Fit:
    """Up to one round for each step of the recipe, stopped early on dev."""
    x, categorical = tree_features(data, run.recipe.length)
    model = HistGradientBoostingClassifier(
        learning_rate=run.lr,
        max_iter=run.recipe.steps,
        max_leaf_nodes=15,
        min_samples_leaf=100,
        l2_regularization=10.0,
        max_features=0.3,
        categorical_features=list(range(categorical)),
        early_stopping=True,
        random_state=run.seed,
    )
    y, train, dev = data.labels, data.positions("train"), data.positions("dev")
    known = dev[np.isin(y[dev], y[train])]
    model.fit(x[train], y[train], X_val=x[known], y_val=y[known])

    def predict(split: str) -> Predictions:
        positions = data.positions(split)
        p = np.full((len(positions), len(data.fitted.classes)), 1e-9)
        p[:, model.classes_] += model.predict_proba(x[positions])
        return Predictions(positions, np.log(p))

    return Fit(predict("dev"), predict("test"), sum(len(tree.nodes) for trees in model._predictors for tree in trees))


def tree_features(data: Data, window: int) -> tuple[np.ndarray, int]:
    """Features (events, n) of each event and its past, and how many of the leading ones are categorical."""
    here, first = np.arange(len(data.labels)), data.first

    def lagged(values: np.ndarray, lags: int = LAGS) -> Iterator[np.ndarray]:
        return (np.where(here - lag >= first, values[np.maximum(here - lag, 0)], np.nan) for lag in range(lags + 1))

    fields = len(data.fitted.vocabularies)
    categorical = list(np.minimum(data.codes[:, :fields], MOST_CATEGORIES).T)
    numeric = [*data.codes[:, fields:].T, *(lag for column in data.numbers.T for lag in lagged(column))]
    if data.fitted.next:
        categorical = [*lagged(data.classes), *categorical]
        counts = [recent_counts(data, n) / np.minimum(here - first + 1, n)[:, None] for n in (8, window)]
    else:  # past labels are not inputs; how often the entity has had each of this event's values is
        counts = [sum(past == codes for past in lagged(codes, window - 1)) for codes in data.codes.T]
    return np.column_stack([*categorical, *numeric, np.minimum(here - first, window), *counts]), len(categorical)
