"""The control that fits gradient-boosted trees to each event's fields and recent past."""

from collections.abc import Iterator

import lightgbm
import numpy as np
import torch

from xpe.data.encode import Data
from xpe.settings import Run
from xpe.training.counts import recent_counts
from xpe.training.scores import Fit, Predictions

LAGS = 3
PATIENCE = 10  # rounds
MOST_CATEGORIES = 254  # codes run from the commonest value, so the rarest are merged


def fit(run: Run, data: Data) -> Fit:
    """Up to one round for each step of the recipe, stopped early on dev."""
    x, categorical = tree_features(data, run.recipe.length)
    settings = {
        "objective": "multiclass",
        "num_class": len(data.fitted.classes),
        "learning_rate": run.lr,
        "num_leaves": 15,
        "min_data_in_leaf": 100,
        "lambda_l2": 10.0,
        "feature_fraction": 0.3,
        "max_bin": 63,
        "seed": run.seed,
        "deterministic": True,
        "force_col_wise": True,
        "num_threads": torch.get_num_threads(),
        "verbose": -1,
    }
    y, train, dev = data.labels, data.positions("train"), data.positions("dev")
    rows = lightgbm.Dataset(x[train], y[train], categorical_feature=list(range(categorical)), params=settings)
    seen_in_training = np.isin(y[dev], y[train])
    known = dev[seen_in_training]
    stop = lightgbm.early_stopping(PATIENCE, verbose=False)
    model = lightgbm.train(settings, rows, run.recipe.steps, [rows.create_valid(x[known], y[known])], callbacks=[stop])

    def predict(split: str) -> Predictions:
        positions = data.positions(split)
        return Predictions(positions, np.log(np.asarray(model.predict(x[positions])) + 1e-9))

    nodes = sum(2 * tree["num_leaves"] - 1 for tree in model.dump_model()["tree_info"])
    return Fit(predict("dev"), predict("test"), nodes)


def tree_features(data: Data, window: int) -> tuple[np.ndarray, int]:
    """Features (events, n) of each event and its past, and how many of the leading ones are categorical."""
    here, first = np.arange(len(data.labels)), data.first

    def lagged(values: np.ndarray, lags: int = LAGS) -> Iterator[np.ndarray]:
        for lag in range(lags + 1):
            there = here - lag
            yield np.where(there >= first, values[there.clip(min=0)], np.nan)

    fields = len(data.fitted.vocabularies)
    categorical = list(data.codes[:, :fields].clip(max=MOST_CATEGORIES).T)
    numeric = [*data.codes[:, fields:].T, *(lag for column in data.numbers.T for lag in lagged(column))]
    if data.fitted.next:
        categorical = [*lagged(data.classes), *categorical]
        counts = [recent_counts(data, n) / np.minimum(here - first + 1, n)[:, None] for n in (8, window)]
    else:  # past labels are not inputs; how often the entity has had each of this event's values is
        counts = [sum(past == codes for past in lagged(codes, window - 1)) for codes in data.codes.T]
    columns = [*categorical, *numeric, np.minimum(here - first, window), *counts]
    return np.column_stack([np.asarray(column, np.float32) for column in columns]), len(categorical)
