"""The score against a numeric field, for arms that differ in nothing else."""

from collections import defaultdict
from dataclasses import asdict
from typing import Any

from xpe.report.analysis import Analysis
from xpe.report.palette import colour
from xpe.report.panels import ByArm, Series
from xpe.report.verdicts import effect
from xpe.runs.metrics import METRICS
from xpe.settings import digest

Line = dict[float, str]  # the field's value → the arm


def trend(analysis: Analysis, setting: str) -> ByArm:
    """The band is the paired interval of each arm's difference from the first one, around the arm's own score."""
    key, arms = analysis.primary, analysis.study.experiment.arms
    scored = [name for name, outcome in analysis.outcomes.items() if key in outcome.scores]
    field, lines = _varying(analysis, scored)
    if not lines:
        return ByArm("trend", "", setting, "", "", [])
    first, metric = scored[0], METRICS[key.metric]
    level = float(analysis.outcomes[first].scores[key].by_seed.mean())
    series = []
    for line in lines:
        names = [line[value] for value in sorted(line)]
        y = [float(analysis.outcomes[name].scores[key].by_seed.mean()) for name in names]
        found = [effect({name: 1, first: -1}, analysis.outcomes, key) if name != first else None for name in names]
        found = found if analysis.study.seeds > 1 else [None] * len(names)
        least, most = metric.bounds
        low = [max(least, level + each.low) if each else own for each, own in zip(found, y, strict=True)]
        high = [min(most, level + each.high) if each else own for each, own in zip(found, y, strict=True)]
        earliest = min(names, key=scored.index)
        label = f"{names[0]} to {names[-1]}"
        series.append(Series(label, colour(arms[earliest]), sorted(line), y, low, high))
    words = field.replace("_", " ")
    note = f"Band: 95% interval of the difference from “{first}”. Light grey: the margin of equivalence."
    margin = level - analysis.margin, level + analysis.margin
    y_label = f"{metric.label}\n{metric.direction}"
    return ByArm("trend", f"How does the score move with the {words}?", setting, words, y_label, series, margin, note)


def _varying(analysis: Analysis, names: list[str]) -> tuple[str, list[Line]]:
    """The field along which the most arms line up, three or more to a line."""
    study, lines = analysis.study, defaultdict[str, dict[str, Line]](lambda: defaultdict(dict))
    for name in names:
        arm = study.experiment.arms[name]
        values: dict[str, Any] = asdict(arm) | {"recipe": None} | asdict(study.recipe(arm))
        if "context" not in dict(arm.recipe):
            del values["context"]  # it follows the length
        for field, value in values.items():
            if isinstance(value, int | float) and not isinstance(value, bool):
                lines[field][digest([value for other, value in values.items() if other != field])][value] = name
    long = {field: [line for line in found.values() if len(line) >= 3] for field, found in lines.items()}
    return max(long.items(), key=lambda pair: sum(map(len, pair[1])), default=("", []))
