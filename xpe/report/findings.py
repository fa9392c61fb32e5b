"""One row for each claim and task: the comparison that speaks to it most, and how the controls fare."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from xpe.report.analysis import EARLY_LOSS, Analysis
from xpe.report.cells import interval, number, rates, versus
from xpe.runs.metrics import METRICS
from xpe.settings import BASELINE

URGENCY = {"better": 1, "worse": 1, "inconclusive": 2, "equivalent": 3}  # a comparison that could not be made is 0


def findings(analyses: Sequence[Analysis]) -> pd.DataFrame:
    rows = []
    for each in analyses:
        control = _best_control(each, analyses)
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


def _claims(analysis: Analysis) -> Iterator[dict[str, Any]]:
    """The row for a study's claim, and one for its second verdict if it has one."""
    study, experiment = analysis.study, analysis.study.experiment
    rows = pd.concat([analysis.table, analysis.effects]) if len(analysis.effects) else analysis.table
    rows = rows[rows["arm"] != rows["reference"]] if experiment.pairs or experiment.contrasts else rows
    if headline := experiment.compared(experiment.headline):
        rows = rows[rows["arm"].isin(headline)]
    keys = [analysis.primary, EARLY_LOSS] if experiment.stability else [analysis.primary]
    for group, metric in keys:
        candidates = list(rows[(rows["group"] == group) & (rows["metric"] == metric)].itertuples(index=False))
        if candidates:
            row = min(candidates, key=lambda row: (URGENCY.get(row.verdict, 0), -abs(row.diff)))
            yield row._asdict() | {
                "table": study.name,
                "task": study.setting.task.name,
                "claim": experiment.claim,
                "comparison": versus(row),
                "among": len(candidates),
            }


def _best_control(analysis: Analysis, everything: Sequence[Analysis]) -> str:
    """The control that does best against the baseline, in the study's setting and on the group of its verdicts."""
    (group, metric), study = analysis.primary, analysis.study
    for other in everything:
        experiment, arms = other.study.experiment, other.study.experiment.arms
        names = [name for name, arm in arms.items() if arm.control and arms[experiment.reference(name)] == BASELINE]
        if names and (other.study.setting, experiment.tune_on) == (study.setting, study.experiment.tune_on):
            rows = other.rows(group, metric).dropna(subset="diff")
            if controls := [row for row in rows.itertuples() if row.arm in names]:
                row = min(controls, key=lambda row: METRICS[metric].loss(row.diff))
                effect = f"{row.arm}: {number(row.diff, metric, '+')} {interval(row)}"
                return effect if pd.isna(row.verdict) else f"{effect}, {row.verdict}"
    return "not run"
