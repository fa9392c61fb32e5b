"""From run records to a study's table: means, paired differences and verdicts."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from xpe.settings import CONTROLS, Arm, Run
from xpe.stats import holm, paired_difference, seeds_to_settle, verdict
from xpe.store import Store
from xpe.study import Study

COLUMNS = ["arm", "group", "metric", "mean", "sd", "seeds", "diff", "low", "high", "p_holm", "verdict", "params", "lr"]
MARGINS = {"accuracy": 1.0, "nll": 0.01, "early_loss": 0.01}  # differences within these are "equivalent"
Key = tuple[str, str]  # group and metric


@dataclass
class Result:
    """What became of one arm at one rate. It has scores only if every seed has them."""

    rate: float | None
    problem: str = ""  # "diverged k/n" or "missing k/n"
    seeds: int = 0
    records: list[dict[str, Any]] = field(default_factory=list)
    scores: dict[Key, np.ndarray] = field(default_factory=dict)  # (seeds, units)
    weights: dict[Key, np.ndarray] = field(default_factory=dict)  # (units,)

    def by_seed(self, key: Key) -> np.ndarray:
        return np.average(self.scores[key], axis=1, weights=self.weights[key])


@dataclass(frozen=True)
class Comparison:
    study: Study
    results: dict[str, Result]  # each arm at its chosen rate
    table: pd.DataFrame  # a row for each arm, group and metric. Its column "points" holds each seed's difference.
    effects: pd.DataFrame  # the same for each contrast

    @property
    def primary(self) -> Key:
        return self.study.experiment.group, self.study.setting.task.metric

    def rows(self, group: str, metric: str) -> pd.DataFrame:
        return self.table[(self.table["group"] == group) & (self.table["metric"] == metric)]


def compare(study: Study, store: Store) -> Comparison:
    experiment, task = study.experiment, study.setting.task
    results = {name: _gather(study, arm, study.rate(arm, store), store) for name, arm in experiment.arms.items()}
    primary = experiment.group, task.metric
    shown = {task.metric, "accuracy", "average_precision"}
    keys = dict.fromkeys([primary, *(key for result in results.values() for key in result.scores if key[1] in shown)])
    rows = [row for key in keys for row in _rows(study, results, key, judged=key == primary)]
    if experiment.stability:
        rates = {name: results[experiment.reference(name)].rate for name in results}
        common = {name: _gather(study, arm, rates[name], store) for name, arm in experiment.arms.items()}
        rows += _rows(study, common, ("train", "early_loss"), judged=True)
        rows += _rows(study, common, ("train", "early_peak_gradient"), judged=False)
    effects = [
        {"arm": name, "group": primary[0], "metric": primary[1], "seeds": study.seeds}
        | _contrast([(c, results[arm]) for arm, c in terms.items()], primary)
        for name, terms in experiment.contrasts.items()
    ]
    return Comparison(study, results, _frame(rows), _frame(_judged(effects)))


def _gather(study: Study, arm: Arm, rate: float | None, store: Store) -> Result:
    if rate is None:
        return Result(None, f"missing {study.seeds}/{study.seeds}")
    runs = [study.run(arm, seed, rate) for seed in range(study.seeds)]
    scored = [study.tuned(run) or [run] for run in runs]
    states = [_state([run, *parts], store) for run, parts in zip(runs, scored, strict=True)]
    problems = [f"{state} {states.count(state)}/{len(runs)}" for state in ("diverged", "missing") if state in states]
    records = [record for parts in scored for run in parts if (record := store.record(run))]
    result = Result(rate, ", ".join(problems), states.count("done"), records)
    if not problems:
        seeds = [[_scores(run, store) for run in parts] for parts in scored]
        for key in seeds[0][0]:
            cells = np.array([[part[key] for part in parts] for parts in seeds])  # (seeds, parts, 2, units)
            result.scores[key] = np.average(cells[:, :, 0], axis=1, weights=cells[:, :, 1])
            result.weights[key] = cells[0, :, 1].sum(axis=0)
    return result


def _state(runs: list[Run], store: Store) -> str:
    states = {(store.record(run) or {"status": "missing"})["status"] for run in runs}
    return next(state for state in ("diverged", "missing", "done") if state in states)


def _scores(run: Run, store: Store) -> dict[Key, tuple[np.ndarray, np.ndarray]]:
    """Scores and weights by unit. A measure of training, or of the whole test set, has one unit."""
    arrays, metrics = store.scores(run), (store.record(run) or {})["metrics"]
    return {
        (group, metric): (
            (arrays[name], arrays[f"{group}/weight"])
            if (name := f"{group}/{metric}") in arrays
            else (np.array([mean]), np.ones(1))
        )
        for group, means in (metrics["test"] | {"train": metrics.get("train", {})}).items()
        for metric, mean in means.items()
    }


def _rows(study: Study, results: dict[str, Result], key: Key, judged: bool) -> Iterator[dict[str, Any]]:
    experiment, rows = study.experiment, []
    for name, result in results.items():
        if key not in result.scores and not result.problem and not judged:
            continue  # a group that is empty for this arm's source languages
        arm, reference = experiment.arms[name], experiment.reference(name)
        row = {"arm": name, "group": key[0], "metric": key[1], "seeds": result.seeds, "reference": reference}
        row |= _rate(study, arm, result.rate) | {"params": result.records[0]["params"] if result.records else None}
        if key in result.scores:
            means = pd.Series(result.by_seed(key))
            row |= {"mean": means.mean(), "sd": means.std()}
        if key[1] == study.setting.task.metric:
            row["published"] = experiment.published.get(name, {}).get(key[0])
        if result.problem or reference == name:
            row["verdict"] = result.problem or ("reference" if judged else None)
        else:
            row |= _contrast([(1, result), (-1, results[reference])], key)
        rows.append(row)
    yield from _judged(rows) if judged else rows


def _rate(study: Study, arm: Arm, rate: float | None) -> dict[str, Any]:
    """The rate that the arm's own part trained at, and whether it lies at the edge of the grid."""
    if rate is None:
        return {}
    recipe, grid = study.setting.recipe, study.grid(arm)
    scale = (
        recipe.soft_lr_scale if arm.ratio == 0 else recipe.readout_lr_scale if arm.control in CONTROLS["text"] else 1
    )
    return {"lr": rate * arm.lr_scale * scale, "lr_at_edge": len(grid) > 1 and rate in (grid[0], grid[-1])}


def _contrast(terms: list[tuple[float, Result]], key: Key) -> dict[str, Any]:
    """The sum of coefficient × score over the arms, against zero."""
    weights = [result.weights.get(key) for _, result in terms]
    if any(w is None or not np.array_equal(w, weights[0]) for w in weights):  # type: ignore[arg-type]
        return {"verdict": "not compared"}
    total = np.sum([c * result.scores[key] for c, result in terms], axis=0)
    d = paired_difference(total, np.zeros_like(total), weights[0])
    points = np.average(total, axis=1, weights=weights[0]).tolist()
    if key[1] == "average_precision":  # it has no score by unit, and an interval over seeds alone would be too narrow
        return {"diff": d.estimate, "points": points}
    settle = partial(seeds_to_settle, total, np.zeros_like(total), weights[0])
    return {"diff": d.estimate, "low": d.low, "high": d.high, "p": d.p, "points": points, "settle": settle}


def _judged(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Add verdicts. A comparison that could not be made still counts towards Holm's family."""
    family = [row for row in rows if row["arm"] != row.get("reference")]
    for row, p_holm in zip(family, holm([row.get("p", 1.0) for row in family]), strict=True):
        if "p" in row:
            word = verdict(row["low"], row["high"], p_holm, MARGINS[row["metric"]], row["metric"] == "accuracy")
            row |= {"p_holm": p_holm, "verdict": word}
            if word == "inconclusive":
                row["seeds_needed"] = row["settle"](MARGINS[row["metric"]], len(family))
    return rows


def _frame(rows: list[dict[str, Any]]) -> pd.DataFrame:
    frame = pd.DataFrame(rows, columns=[*COLUMNS, "lr_at_edge", "seeds_needed", "reference", "published", "points"])
    numbers = dict.fromkeys(
        ["mean", "sd", "diff", "low", "high", "p_holm", "lr", "seeds_needed", "published"], "float64"
    )
    return frame.astype(numbers | {"params": "Int64", "lr_at_edge": "boolean"}).fillna({"lr_at_edge": False})
