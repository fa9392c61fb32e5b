"""What a command prints when it has written the report."""

from collections.abc import Sequence

import pandas as pd
from tabulate import tabulate

from xpe.report.analysis import Analysis
from xpe.report.findings import readable
from xpe.report.tables import display
from xpe.runs.metrics import METRICS


def summary(analyses: Sequence[Analysis], found: pd.DataFrame) -> str:
    """Each arm's score in `analyses`, then the findings."""
    lines = []
    for each in analyses:
        group, primary = each.primary
        shown = display(each.rows(group, primary), "arm").filter(["arm", "mean ± sd", "difference", "95% interval"])
        shown = shown.rename(columns={"mean ± sd": METRICS[primary].label})
        for name, metric in METRICS.items():
            if metric.only == "binary" and name != primary and len(rows := each.rows(group, name)) == len(shown):
                shown[metric.label] = display(rows, "arm").get("mean ± sd", "")
        lines += [f"{each.study.name}, {group}", _plain(shown), ""]
    brief = readable(found)[["table", "comparison", "effect", "95% interval", "verdict", "answer"]]
    lines += [_plain(brief.loc[:, (brief != "").any()]), ""]
    doubted = found.dropna(subset="withheld")
    lines += [f"No verdict for {row.comparison} in {row.table}: {row.withheld}." for row in doubted.itertuples()]
    return "\n".join(lines)


def _plain(shown: pd.DataFrame) -> str:
    return tabulate(shown.to_numpy(), list(shown), disable_numparse=True)
