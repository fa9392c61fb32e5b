"""From predictions to the scores that a run keeps. Arms and controls all pass through here."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from xpe.data.encode import Data
from xpe.runs.metrics import METRICS
from xpe.runs.record import Means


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
        own, units = Predictions(predictions.positions[inside], predictions.log_p[inside]), examples["unit"][inside]
        constant = by_example(data, _constant(data, own.positions))
        test[group], constants[group] = _means(scored[inside]) | _of_group(data, own), _means(constant)
        arrays[f"{group}/weight"] = units.groupby(units).size().to_numpy()
        for prefix, frame in {"": scored[inside], "constant_": constant}.items():
            for metric, by_unit in frame.groupby(units).mean().items():
                arrays[f"{group}/{prefix}{metric}"] = by_unit.to_numpy()
    languages = scored.groupby(examples["part"]).mean().to_dict("index") if data.is_text else {}
    return {"test": test, "constant": constants, "languages": languages}, arrays


def as_frame(data: Data, predictions: Predictions) -> pd.DataFrame:
    """Each example's unit, language, label, likeliest class and probabilities, in the data's order."""
    examples, names = data.examples.loc[predictions.positions], pd.Index(data.fitted.names)
    columns = {
        "unit": examples["unit"].array,
        "language": examples["part"].array if data.is_text else None,
        "label": names[data.labels[predictions.positions]],
        "prediction": names[predictions.log_p.argmax(axis=1)],
    }
    probabilities = pd.DataFrame(np.exp(predictions.log_p, dtype=np.float32), columns="p_" + names)
    return pd.DataFrame(columns).join(probabilities)


def _means(scored: pd.DataFrame) -> Means:
    return {metric: float(column.to_numpy().mean()) for metric, column in scored.items()}


def _of_group(data: Data, predictions: Predictions) -> Means:
    return {
        name: float(metric.of_group(predictions.log_p, data.labels[predictions.positions]))
        for name, metric in METRICS.items()
        if metric.of_group and {None: True, "text": data.is_text, "binary": data.fitted.binary}[metric.only]
    }


def _constant(data: Data, positions: np.ndarray) -> Predictions:
    """The best prediction that ignores the input: these examples' own shares of the classes."""
    shares = np.bincount(data.labels[positions], minlength=len(data.fitted.classes)) / len(positions)
    return Predictions(positions, np.broadcast_to(np.log(shares.clip(min=1e-30)), (len(positions), len(shares))))
