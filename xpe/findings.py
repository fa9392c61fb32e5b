"""One row for each claim and task: the comparison that speaks to it most, and how the controls fare."""

from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from xpe.compare import Comparison
from xpe.metrics import METRICS
from xpe.settings import BASELINE
from xpe.tables import interval, number, rates, versus

URGENCY = {"better": 1, "worse": 1, "inconclusive": 2, "equivalent": 3}  # a comparison that could not be made is 0


def findings(comparisons: Sequence[Comparison]) -> pd.DataFrame:
    rows = []
    for each in comparisons:
        control = _best_control(each, comparisons)
        rows += [row | {"control": control} for row in _claims(each)]
    return pd.DataFrame(rows)


def readable(found: pd.DataFrame) -> pd.DataFrame:
    rows = [
        {
            "table": row.table,
            "claim": row.claim,
            "comparison": row.comparison + (f" (of {row.among})" if row.among > 1 else ""),
            "effect": "" if pd.isna(row.diff) else f"{number(row.diff, row.metric, '+')} {METRICS[row.metric].unit}",
            "95% interval": interval(row),
            "verdict": row.verdict,
            "to settle it": _to_settle(row),
            "best control − baseline": row.control,
            "rates": rates(row),
        }
        for row in found.itertuples()
    ]
    return pd.DataFrame(rows)


def _to_settle(row: Any) -> str:
    if row.verdict != "inconclusive":
        return ""
    if pd.notna(row.withheld):
        return row.withheld
    if pd.isna(row.seeds_needed):
        return "at least 2 seeds"
    return "the test set is too small" if np.isinf(row.seeds_needed) else f"{row.seeds_needed:,.0f} seeds"


def _claims(comparison: Comparison) -> Iterator[dict[str, Any]]:
    """The row for a study's claim, and one for its second verdict if it has one."""
    study, experiment = comparison.study, comparison.study.experiment
    rows = pd.concat([comparison.table, comparison.effects]) if len(comparison.effects) else comparison.table
    rows = rows[rows["arm"] != rows["reference"]] if experiment.pairs or experiment.contrasts else rows
    if headline := experiment.compared(experiment.headline):
        rows = rows[rows["arm"].isin(headline)]
    for group, metric in [comparison.primary, *[("train", "early_loss")] * experiment.stability]:
        candidates = rows[(rows["group"] == group) & (rows["metric"] == metric)].to_dict("records")
        for row in sorted(candidates, key=lambda row: (URGENCY.get(row["verdict"], 0), -abs(row["diff"])))[:1]:
            yield row | {
                "table": study.name,
                "task": study.setting.task.name,
                "claim": experiment.claim,
                "comparison": versus(SimpleNamespace(**row)),
                "among": len(candidates),
            }


def _best_control(comparison: Comparison, everything: Sequence[Comparison]) -> str:
    """The control that does best against the baseline, in the study's setting and on the group of its verdicts."""
    (group, metric), study = comparison.primary, comparison.study
    for other in everything:
        experiment, arms = other.study.experiment, other.study.experiment.arms
        names = [name for name, arm in arms.items() if arm.control and arms[experiment.reference(name)] == BASELINE]
        if names and (other.study.setting, experiment.tune_on) == (study.setting, study.experiment.tune_on):
            rows = other.rows(group, metric).dropna(subset="diff")
            if controls := [row for row in rows.itertuples() if row.arm in names]:
                row = (max if metric == "accuracy" else min)(controls, key=lambda row: row.diff)
                effect = f"{row.arm}: {number(row.diff, metric, '+')} {interval(row)}"
                return effect if pd.isna(row.verdict) else f"{effect}, {row.verdict}"
    return "not run"
