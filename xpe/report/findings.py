"""One row for each claim, task and backbone: the comparison that was named to decide it, and the answer."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from xpe.report.analysis import EARLY_LOSS, Analysis
from xpe.report.cells import interval, number, rates, versus
from xpe.report.notes import PLAIN_RATE, compares_a_plain_prompt, describe_setting
from xpe.report.settings import backbone_name, setting_names
from xpe.report.tables import Table
from xpe.runs.metrics import METRICS
from xpe.runs.study import Study
from xpe.settings import BASELINE, Setting

COLUMNS = (
    *("experiment", "task", "backbone", "claim", "comparison", "diff", "low", "high", "verdict", "answer"),
    *("table", "setting", "group", "metric", "margin", "seeds", "seeds_needed", "withheld", "lr", "reference_lr"),
)
LEGEND = (
    "An effect is an arm's score minus its reference's, with a 95% interval over seeds and test units. "
    "In points higher is better, and in nats lower is."
)
NO_ANSWER = "A row that gives a verdict in brackets is of a study that named no deciding comparison."


def findings(analyses: Sequence[Analysis]) -> pd.DataFrame:
    names, rows = setting_names(each.study.setting for each in analyses), []
    for each in analyses:
        study = each.study
        shared = {
            "experiment": study.experiment_name,
            "task": study.setting.task.name,
            "backbone": backbone_name(study.setting),
            "table": study.name,
            "setting": names[study.setting],
            "control": _best_control(each, analyses),
        }
        rows += [row | shared for row in _claims(each)]
    return pd.DataFrame(rows)


def findings_table(found: pd.DataFrame, analyses: Sequence[Analysis]) -> Table:
    shown = readable(found).assign(task=found["setting"])
    answered = shown["answer"] != ""
    shown["answer"] = shown["answer"].where(answered, "(" + shown["verdict"] + ")")
    shown["effect"] = shown["effect"].mask(answered & found["diff"].isna(), shown["verdict"])  # why it has none
    first: dict[Setting, Study] = {}  # as in the ablation table, a setting's first study describes it
    for each in analyses:
        first.setdefault(each.study.setting, each.study)
    notes = [LEGEND, *(f"{name}: {describe_setting(first[setting])}" for setting, name in setting_names(first).items())]
    if any(compares_a_plain_prompt(each.study) for each in analyses):
        notes.append(PLAIN_RATE)
    if found["answer"].isna().any():
        notes.append(NO_ANSWER)
    columns = ["claim", "task", "answer", "comparison", "effect", "95% interval"]
    printed = shown[columns].assign(claim=shown["claim"].mask(shown["claim"] == shown["claim"].shift(), ""))
    return Table(found[list(COLUMNS)], shown[columns], " ".join(notes), "Each claim, and its answer.", printed)


def readable(found: pd.DataFrame) -> pd.DataFrame:
    rows = [
        {
            "table": row.table,
            "claim": row.claim,
            "comparison": row.comparison,
            "effect": "" if pd.isna(row.diff) else f"{number(row.diff, row.metric, '+')} {METRICS[row.metric].unit}",
            "95% interval": interval(row),
            "verdict": "" if pd.isna(row.verdict) else row.verdict,
            "to settle it": _to_settle(row),
            "best control − baseline": row.control,
            "rates": rates(row),
            "answer": "" if pd.isna(row.answer) else row.answer,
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
    """Without named comparisons, each row that has a verdict stands for itself."""
    experiment = analysis.study.experiment

    def row(name: str, early: bool) -> dict[str, Any]:
        rows = analysis.rows(*(EARLY_LOSS if early else analysis.primary))
        rows = analysis.effects if name in experiment.contrasts else rows
        (own,) = rows[rows["arm"] == name].itertuples(index=False)
        margin = METRICS[own.metric].margin if early else analysis.margin
        return own._asdict() | {"comparison": versus(own), "margin": margin, "claim": experiment.claim, "answer": None}

    for expect in experiment.expects:
        found = row(expect.comparison, expect.early)
        yield found | {"claim": expect.claim or experiment.claim, "answer": expect.answer(found["verdict"])}
    if not experiment.expects:
        names = experiment.compared(experiment.headline) or [*experiment.pairs, *experiment.contrasts]
        yield from (row(name, early=False) for name in names or experiment.arms)
        if experiment.stability:
            yield from (row(name, early=True) for name in names if name in experiment.pairs)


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
