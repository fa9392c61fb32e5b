"""The table that papers print: the baseline, then a row for each change, with columns for each task and backbone."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from xpe.report import cells
from xpe.report.analysis import Analysis, Row
from xpe.report.gather import Key, Outcome
from xpe.report.notes import describe_setting, on_rounding
from xpe.report.settings import setting_names
from xpe.report.tables import Table
from xpe.report.verdicts import effect
from xpe.runs.metrics import METRICS
from xpe.settings import BASELINE, Arm, Setting, differences

NAMES = {  # of built-in arms, where their own table's word would not say what they change
    BASELINE: "baseline",
    Arm(layernorm=False): "no LayerNorm",
    Arm(activation="none"): "no activation",
    Arm(hidden_ratio=1.25): "hidden 1.25×",
    Arm(scale=0.1): "input ×0.1",
    Arm(scale=10): "input ×10",
    Arm("mlp"): "MLP head",
    Arm("lstm"): "LSTM head",
    Arm("attention"): "attention head",
    Arm("wide_mlp"): "wide MLP head",
}
LEGEND = (
    "Each row changes the first. Scores are means over seeds on the test split. "
    "Differences are paired, with 95% intervals that are not adjusted for their number."
)
OTHER_RATE = "§ The arm chose another rate than the baseline, which may be all that its difference shows."


class Column(NamedTuple):
    key: Key
    analyses: list[Analysis]  # of one setting


def ablation_table(analyses: Sequence[Analysis]) -> Table | None:
    """None where no study compares arms on a task's usual test group."""
    usable = [each for each in analyses if not each.study.experiment.paper_recipe and not each.study.tuned_on]
    usable = [each for each in usable if not each.study.experiment.only_quotes]
    labels = _labels(usable)
    if not labels:
        return None
    columns: dict[Setting, Column] = {}
    for each in sorted(usable, key=lambda each: each.primary.group != "unseen"):
        columns.setdefault(each.study.setting, Column(each.primary, [])).analyses.append(each)
    base = next(iter(labels))
    numbers: dict[str, list[object]] = {"arm": [*labels.values()], "control": [bool(arm.control) for arm in labels]}
    shown, notes = {("", "arm"): list(labels.values())}, [LEGEND]
    for setting, name in setting_names(columns).items():
        (group, metric), members = columns[setting]
        outcomes = {arm: _outcome(arm, columns[setting]) for arm in labels}
        rows = [_row(arm, outcome, base, columns[setting]) for arm, outcome in outcomes.items()]
        for field in ("params", "mean", "sd", "diff", "low", "high", "lr", "seeds"):
            numbers[f"{name} {field}"] = [getattr(row, field) for row in rows]
        span = f"{name}, {METRICS[metric].label}"
        shown[span, "params"] = [cells.size(row.params) for row in rows]
        shown[span, "score"] = [cells.number(row.mean, metric) or row.verdict or "" for row in rows]
        shown[span, "difference"] = [cells.difference(row) + "§" * row.rates_differ for row in rows]
        notes.append(f"{name} ({group}; {METRICS[metric].direction}): {describe_setting(members[0].study)}")
        notes += on_rounding({labels[arm]: outcome for arm, outcome in outcomes.items() if outcome})
    if any("§" in cell for (_, name), column in shown.items() if name == "difference" for cell in column):
        notes.append(OTHER_RATE)
    rule = sum(not arm.control for arm in labels)
    frame = pd.DataFrame(numbers)
    frame = frame.astype({name: "Int64" if name.endswith(" params") else float for name in frame.columns[2:]})
    return Table(frame, pd.DataFrame(shown), " ".join(notes), "Ablation of the bridge.", rules=(rule,))


def _labels(analyses: Sequence[Analysis]) -> dict[Arm, str]:
    """The rows: the baseline (or else the first arm), the changes, and last the controls."""
    labels: dict[Arm, str] = {}
    for each in sorted(analyses, key=lambda each: not each.study.built_in):
        arms = each.study.experiment.arms
        first = next(iter(arms.values()))
        for name, arm in arms.items():
            if not each.study.built_in:
                labels.setdefault(arm, f"{name} ({each.study.experiment_name})" if name in labels.values() else name)
            elif min(_changes(arm, BASELINE), _changes(arm, first)) <= 1:
                labels.setdefault(arm, NAMES.get(arm, name))
    return dict(sorted(labels.items(), key=lambda pair: (pair[0] != BASELINE, bool(pair[0].control))))


def _changes(arm: Arm, other: Arm) -> int:
    return len({name for name, _ in differences(arm).items() ^ differences(other).items()})


def _row(arm: Arm, outcome: Outcome | None, base: Arm, column: Column) -> Row:
    row = Row("", *column.key)
    if outcome is None:
        return row
    row.seeds, row.verdict = outcome.seeds, outcome.problem
    if scores := outcome.scores.get(column.key):
        means = pd.Series(scores.by_seed)
        row.mean, row.sd, row.params = means.mean(), means.std(), outcome.records[0].params
        row.lr = outcome.records[0].settings.get("lr")
        if arm != base and (reference := _outcome(base, column, outcome.seeds)):
            row.take_effect(effect({"arm": 1, "base": -1}, {"arm": outcome, "base": reference}, column.key))
            row.rates_differ = row.diff is not None and outcome.rate != reference.rate and not arm.departure.grid
    return row


def _outcome(arm: Arm, column: Column, seeds: int | None = None) -> Outcome | None:
    """From the complete table with the most seeds, or from one with just so many."""
    found = [
        each.outcomes[name]
        for each in column.analyses
        for name, other in each.study.experiment.arms.items()
        if other == arm and seeds in (None, each.study.seeds)
    ]
    return max(found, key=lambda outcome: (not outcome.problem, outcome.seeds), default=None)
