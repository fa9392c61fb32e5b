"""From predictions to the scores that a run keeps. Arms and controls all pass through here."""

from typing import Any

import numpy as np
import pandas as pd

from xpe.data.encode import Data

METRICS = ["accuracy", "nll"]


def outcomes(data: Data, positions: np.ndarray, log_p: np.ndarray) -> pd.DataFrame:
    """A row for each example, indexed by its position in the data, from its log-probabilities (examples, classes)."""
    labels = data.labels[positions]
    columns = {
        "accuracy": 100.0 * (log_p.argmax(axis=1) == labels),
        "nll": -log_p[np.arange(len(labels)), labels].astype(float),
        "log_odds": log_p[:, -1] - log_p[:, 0],  # of a binary label's positive class
    }
    return pd.DataFrame(columns, index=positions).sort_index()


def means(scored: pd.DataFrame) -> dict[str, float]:
    return {metric: float(scored[metric].to_numpy().mean()) for metric in METRICS}


def summarise(data: Data, scored: pd.DataFrame) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The test metrics of each group and language, and each group's scores by unit, as "<group>/<metric>"."""
    examples = data.examples[data.examples["split"] == "test"]
    if not scored.index.equals(examples.index):
        raise RuntimeError("a run must score each test example exactly once")
    scored = scored.assign(unit=examples["unit"], part=examples["part"])
    test, baselines = {}, {}
    arrays: dict[str, np.ndarray] = {}
    for group, parts in data.groups.items():
        rows = scored[scored["part"].isin(parts)]
        if rows.empty:
            continue  # a user's table may have source languages to train on and none to test on
        units = rows.groupby("unit")
        test[group] = means(rows)
        if data.fitted.get("binary"):
            from sklearn.metrics import average_precision_score

            test[group]["average_precision"] = float(average_precision_score(data.labels[rows.index], rows["log_odds"]))
        constant = _constant(data, rows.index.to_numpy())
        baselines[group] = means(constant)
        arrays |= {f"{group}/constant_{m}": constant[m].groupby(rows["unit"]).mean().to_numpy() for m in METRICS}
        arrays[f"{group}/weight"] = units.size().to_numpy()
        arrays |= {f"{group}/{metric}": units[metric].mean().to_numpy() for metric in METRICS}
    languages = scored.groupby("part")[METRICS].mean().to_dict("index") if "source" in data.groups else {}
    return {"test": test, "constant": baselines, "languages": languages}, arrays


def _constant(data: Data, positions: np.ndarray) -> pd.DataFrame:
    """The outcomes of the best prediction that ignores the input: these examples' own shares of the classes."""
    shares = np.bincount(data.labels[positions], minlength=len(data.fitted["classes"])) / len(positions)
    log_p = np.log(shares.clip(min=1e-30))
    return outcomes(data, positions, np.broadcast_to(log_p, (len(positions), len(log_p))))
