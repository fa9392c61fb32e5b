"""From predictions to the scores that a run keeps. Arms and controls all pass through here."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from xpe.data.encode import Data
from xpe.data.reading.distinct import as_categories
from xpe.runs.metrics import METRICS, precision_curve
from xpe.runs.record import Means
from xpe.stats import blocks_of, pseudo_values


class Predictions(NamedTuple):
    positions: np.ndarray  # (examples,): where in the data each stands, rising
    log_p: np.ndarray  # (examples, classes)


class Fit(NamedTuple):
    """What a fitted control gives."""

    dev: Predictions
    test: Predictions
    params: int


def by_example(data: Data, predictions: Predictions) -> pd.DataFrame:
    """Each metric that is a mean over examples, indexed by their positions."""
    log_p, labels = predictions.log_p, data.labels[predictions.positions]
    columns = {name: metric.of_example(log_p, labels) for name, metric in METRICS.items() if metric.of_example}
    return pd.DataFrame(columns, index=predictions.positions)


def means(data: Data, predictions: Predictions) -> Means:
    return _means(by_example(data, predictions))


def summarise(data: Data, predictions: Predictions) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The test metrics of each group and language, and each group's scores by unit, as "<group>/<metric>"."""
    examples = data.examples[data.examples["split"] == "test"]
    if not np.array_equal(predictions.positions, examples.index):
        raise RuntimeError("a run must score each test example exactly once")
    scored = by_example(data, predictions)
    test, constants, arrays = {}, {}, {}
    for group, parts in data.groups.items():
        inside = examples["part"].isin(parts).to_numpy()
        if not inside.any():
            continue  # a user's table may have source languages to train on and none to test on
        own = Predictions(predictions.positions[inside], predictions.log_p[inside])
        units = as_categories(examples["unit"][inside]).cat.codes  # in the order of their names
        constant = _constant(data, own.positions)
        guessed = by_example(data, constant)
        arrays[f"{group}/weight"] = np.bincount(units)
        for prefix, frame in {"": scored[inside], "constant_": guessed}.items():
            for metric, by_unit in frame.groupby(units).mean().items():
                arrays[f"{group}/{prefix}{metric}"] = by_unit.to_numpy()
        by_block, labels = _by_block(data, own, units.to_numpy()), data.labels[own.positions]
        test[group] = _means(scored[inside]) | {metric: float(values.mean()) for metric, values in by_block.items()}
        constants[group] = _means(guessed)
        for metric, values in by_block.items():
            arrays[f"{group}/{metric}"] = values
            constants[group][metric] = _of_group(metric, constant.log_p, labels)
        if data.fitted.binary:
            arrays[f"{group}/precision"] = precision_curve(own.log_p, labels).astype(np.float32)
    languages = scored.groupby(examples["part"]).mean().to_dict("index") if data.is_text else {}
    return {"test": test, "constant": constants, "languages": languages}, arrays


def as_frame(data: Data, predictions: Predictions) -> pd.DataFrame:
    """Each example's unit, language, label, likeliest class and probabilities, in the data's order."""
    examples, names = data.examples.loc[predictions.positions], pd.Index(data.fitted.names)
    columns = {
        "unit": examples["unit"].astype("str").array,
        "language": examples["part"].array if data.is_text else None,
        "label": names[data.labels[predictions.positions]],
        "prediction": names[predictions.log_p.argmax(axis=1)],
    }
    probabilities = pd.DataFrame(np.exp(predictions.log_p, dtype=np.float32), columns="p_" + names)
    return pd.DataFrame(columns).join(probabilities)


def _means(scored: pd.DataFrame) -> Means:
    return {metric: float(column.to_numpy().mean()) for metric, column in scored.items()}


def _by_block(data: Data, predictions: Predictions, units: np.ndarray) -> dict[str, np.ndarray]:
    """Each metric of a whole group that the task has, as the jackknife's scores for blocks of units."""
    has = {None: True, "text": data.is_text, "binary": data.fitted.binary}
    log_odds = predictions.log_p[:, 0] - predictions.log_p[:, -1]
    order = log_odds.argsort()  # sorting it again is then quick
    log_p, labels = predictions.log_p[order], data.labels[predictions.positions[order]]
    blocks = blocks_of(units[order], labels == 1 if data.fitted.binary else np.ones(len(labels), bool))

    def measure(name: str, kept: np.ndarray) -> float:
        return _of_group(name, log_p[kept], labels[kept])

    names = [name for name, metric in METRICS.items() if metric.of_group and has[metric.only]]
    return {name: pseudo_values(partial(measure, name), blocks) for name in names}


def _of_group(name: str, log_p: np.ndarray, labels: np.ndarray) -> float:
    measure = METRICS[name].of_group
    assert measure is not None
    return float(measure(log_p, labels))


def _constant(data: Data, positions: np.ndarray) -> Predictions:
    """The best prediction that ignores the input: these examples' own shares of the classes."""
    shares = np.bincount(data.labels[positions], minlength=len(data.fitted.classes)) / len(positions)
    return Predictions(positions, np.broadcast_to(np.log(shares.clip(min=1e-30)), (len(positions), len(shares))))
