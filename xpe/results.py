"""A results folder as frames, for notebooks. Like the report, it needs no model, no data and no torch."""

from pathlib import Path

import pandas as pd

from xpe.compare import Comparison, compare
from xpe.findings import findings, readable
from xpe.store import Store
from xpe.study import load_studies

GROUPS = ("source", "low_performing", "unseen", "seen")  # a language is shown in the first that holds it


class Results:
    def __init__(self, profile: str = "small", folder: Path | str = "results") -> None:
        self.store = Store(Path(folder) / profile)
        self.comparisons = [compare(study, self.store) for study in load_studies(self.store)]

    def of(self, experiment: str, kind: str | None = None) -> list[Comparison]:
        """The tables whose name starts with `experiment`, such as "02", on one testbed or both."""
        named = [each for each in self.comparisons if each.study.name.startswith(experiment)]
        return [each for each in named if kind in (None, each.study.setting.task.kind)]

    def findings(self, *experiments: str) -> pd.DataFrame:
        """The report's opening table, or its rows for some experiments."""
        rows = readable(findings(self.comparisons))
        return rows[rows["table"].str.startswith(experiments)] if experiments and len(rows) else rows

    def markdown(self, comparison: Comparison, suffix: str = "") -> str:
        return (self.store.root / "tables" / f"{comparison.study.name}{suffix}.md").read_text("utf-8")

    def plot(self, comparison: Comparison, suffix: str = "") -> Path:
        return self.store.root / "plots" / f"{comparison.study.name}{suffix}.png"

    def runs(self, comparison: Comparison) -> pd.DataFrame:
        """Each arm's finished runs at any rate of its grid: arm, seed, rate, and dev, early and curve measures."""
        study, rows = comparison.study, []
        for name, arm in study.experiment.arms.items():
            for seed, rate in ((seed, rate) for seed in range(study.seeds) for rate in study.grid(arm)):
                if (record := self.store.record(study.run(arm, seed, rate))) and record["status"] == "done":
                    metrics, row = record["metrics"], {"arm": name, "seed": seed, "rate": rate}
                    row |= {"dev": metrics["dev"][study.setting.task.metric], "curve": record["curves"]["train"]}
                    rows.append(row | metrics.get("train", {}))
        return pd.DataFrame(rows)

    def languages(self, comparison: Comparison) -> pd.DataFrame:
        """Test accuracy by arm, seed and language, with the language's script (in SIB-200) and narrowest group."""
        rows = [
            (name, record["settings"]["seed"], language, group, scores["accuracy"])
            for name, result in comparison.results.items()
            for record in result.records
            for language, scores in record["metrics"].get("languages", {}).items()
            for group in [next(g for g in GROUPS if language in record["groups"].get(g, ()))]
        ]
        frame = pd.DataFrame(rows, columns=["arm", "seed", "language", "group", "accuracy"])
        return frame.assign(script=frame["language"].str.partition("_")[2])
