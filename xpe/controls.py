"""The transaction controls that use no neural network: smoothed per-card counts, and gradient-boosted trees."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from xpe.data.encode import Data
from xpe.scores import outcomes
from xpe.settings import Run

LAGS = 3
MOST_CATEGORIES = 254  # scikit-learn's limit; codes run from the commonest value, so the rarest are merged


def fit_control(run: Run, data: Data) -> tuple[dict[str, pd.DataFrame], int]:
    """Its outcomes on dev and on test, and its number of fitted values."""
    at = {split: rows.index.to_numpy() for split, rows in data.examples.groupby("split")}
    probabilities, size = (_counts if run.arm.control == "counts" else _trees)(run, data, at)
    return {split: outcomes(data, at[split], np.log(p)) for split, p in probabilities.items()}, size


def _counts(run: Run, data: Data, at: dict[str, np.ndarray]) -> tuple[dict[str, np.ndarray], int]:
    """The card's own classes over a window's length, plus `run.lr` pseudo-events from the training prior.

    A label is never an input, so for a label this is the prior.
    """
    prior = np.bincount(data.labels[at["train"]], minlength=len(data.fitted["classes"])) + 1.0
    seen = recent_counts(data, run.recipe.length) if data.fitted["next"] else np.zeros((len(data.labels), 1))
    counts = seen + run.lr * prior / prior.sum()
    return {split: counts[at[split]] / counts[at[split]].sum(1, keepdims=True) for split in ("dev", "test")}, len(prior)


def _trees(run: Run, data: Data, at: dict[str, np.ndarray]) -> tuple[dict[str, np.ndarray], int]:
    """Up to one round for each step of the recipe, stopped early on dev."""
    from sklearn.ensemble import HistGradientBoostingClassifier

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
    y = data.labels
    known = at["dev"][np.isin(y[at["dev"]], y[at["train"]])]
    model.fit(x[at["train"]], y[at["train"]], X_val=x[known], y_val=y[known])
    probabilities = {}
    for split in ("dev", "test"):
        p = probabilities[split] = np.full((len(at[split]), len(data.fitted["classes"])), 1e-9)
        p[:, model.classes_] += model.predict_proba(x[at[split]])
    return probabilities, sum(len(tree.nodes) for trees in model._predictors for tree in trees)


def tree_features(data: Data, window: int) -> tuple[np.ndarray, int]:
    """Features (events, n) of each event and its past, and how many of the leading ones are categorical."""
    here, first = np.arange(len(data.labels)), data.first

    def lagged(values: np.ndarray, lags: int = LAGS) -> Iterator[np.ndarray]:
        return (np.where(here - lag >= first, values[np.maximum(here - lag, 0)], np.nan) for lag in range(lags + 1))

    fields = len(data.fitted["vocabularies"])
    categorical = list(np.minimum(data.codes[:, :fields], MOST_CATEGORIES).T)
    numeric = [*data.codes[:, fields:].T, *(lag for column in data.numbers.T for lag in lagged(column))]
    if data.fitted["next"]:
        categorical = [*lagged(data.classes), *categorical]
        counts = [recent_counts(data, n) / np.minimum(here - first + 1, n)[:, None] for n in (8, window)]
    else:  # past labels are not inputs; how often the entity has had each of this event's values is
        counts = [sum(past == codes for past in lagged(codes, window - 1)) for codes in data.codes.T]
    return np.column_stack([*categorical, *numeric, np.minimum(here - first, window), *counts]), len(categorical)


def recent_counts(data: Data, window: int) -> np.ndarray:
    """How often each class occurs in the entity's last `window` events up to and including each, (events, classes)."""
    here = np.arange(len(data.labels))
    totals = np.zeros((len(here) + 1, len(data.fitted["classes"])), np.int32)
    totals[here + 1, data.classes] = 1
    totals.cumsum(axis=0, out=totals)
    return totals[1:] - totals[np.maximum(here + 1 - window, data.first)]
