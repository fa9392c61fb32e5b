"""An arm's scores over all its seeds, from the run records."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from xpe.runs.metrics import METRICS
from xpe.runs.record import Record
from xpe.runs.store import Store
from xpe.runs.study import Study
from xpe.settings import Arm, Run


class Key(NamedTuple):
    group: str
    metric: str


@dataclass(frozen=True)
class Scores:
    """One metric on one group. A measure of training has one unit."""

    values: np.ndarray  # (seeds, units)
    weights: np.ndarray  # (units,): the examples in each
    constant: np.ndarray | None = None  # (units,): the constant prediction's score, which format 1 did not record

    @property
    def by_seed(self) -> np.ndarray:
        return np.average(self.values, axis=1, weights=self.weights)


@dataclass(frozen=True)
class Outcome:
    """What became of one arm at one rate. It has scores only if every seed has them."""

    rate: float | None
    problem: str = ""  # "diverged k/n" or "missing k/n"
    seeds: int = 0  # that are done
    records: list[Record] = field(default_factory=list)
    scores: dict[Key, Scores] = field(default_factory=dict)


def gather(study: Study, arm: Arm, rate: float | None, store: Store) -> Outcome:
    if rate is None:
        return Outcome(None, f"missing {study.seeds}/{study.seeds}")
    runs = [study.run(arm, seed, rate) for seed in range(study.seeds)]
    scored = [study.tuned(run) or [run] for run in runs]
    states = [_state([run, *parts], store) for run, parts in zip(runs, scored, strict=True)]
    problems = [f"{state} {states.count(state)}/{len(runs)}" for state in ("diverged", "missing") if state in states]
    records = [record for parts in scored for run in parts if (record := store.record(run))]
    scores = {}
    if not problems:
        seeds = [[_scores(run, store) for run in parts] for parts in scored]
        # Older records lack the newer metrics.
        shared = [key for key in seeds[0][0] if all(key in part for parts in seeds for part in parts)]
        scores = {key: _stacked([_pooled([part[key] for part in parts]) for parts in seeds]) for key in shared}
    return Outcome(rate, ", ".join(problems), states.count("done"), records, scores)


def precision(outcomes: Mapping[str, Outcome]) -> str:
    """Such as "bf16", or "bf16+fp32" if the runs differ."""
    named = [record.precision for outcome in outcomes.values() for record in outcome.records if record.precision]
    return "+".join(sorted({each for name in named for each in name.split("+")}))


def _state(runs: list[Run], store: Store) -> str:
    states = {record.status if record else "missing" for record in map(store.record, runs)}
    return next(state for state in ("diverged", "missing", "done") if state in states)


def _scores(run: Run, store: Store) -> dict[Key, Scores]:
    arrays, record = store.scores(run), store.record(run)
    assert record is not None
    scores = {}
    for group, means in (record.test | {"train": record.early}).items():
        for metric, mean in means.items():
            if (by_unit := arrays.get(f"{group}/{metric}")) is None:
                scores[Key(group, metric)] = Scores(np.array([[mean]]), np.ones(1))
            elif METRICS[metric].of_group:  # its units are the jackknife's blocks, which count alike
                sizes = np.full(len(by_unit), arrays[f"{group}/weight"].sum() / len(by_unit))
                guess = np.full(len(by_unit), record.constant(group)[metric])
                scores[Key(group, metric)] = Scores(by_unit[None], sizes, guess)
            else:
                constant = arrays.get(f"{group}/constant_{metric}")
                scores[Key(group, metric)] = Scores(by_unit[None], arrays[f"{group}/weight"], constant)
    return scores


def _pooled(parts: list[Scores]) -> Scores:
    """One seed's scores, from the runs that were each tuned on one language."""
    weights = np.array([part.weights for part in parts], float)
    values = np.average([part.values[0] for part in parts], axis=0, weights=weights)
    constants = [part.constant for part in parts if part.constant is not None]
    constant = np.average(constants, axis=0, weights=weights) if len(constants) == len(parts) else None
    return Scores(values[None], weights.sum(axis=0), constant)


def _stacked(seeds: list[Scores]) -> Scores:
    if len({len(seed.weights) for seed in seeds}) > 1:  # an older record has the mean alone
        return Scores(np.array([seed.by_seed for seed in seeds]), np.ones(1))
    constant = next((seed.constant for seed in seeds if seed.constant is not None), None)
    return Scores(np.concatenate([seed.values for seed in seeds]), seeds[0].weights, constant)
