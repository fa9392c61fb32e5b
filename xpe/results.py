"""A results folder as frames, for notebooks. Like the report, it needs no model, no data and no torch."""

import io
from dataclasses import replace
from pathlib import Path

import pandas as pd

from xpe.catalogue import require_studies
from xpe.compare import Comparison, compare
from xpe.figures import draw
from xpe.findings import findings, readable
from xpe.plots import plots
from xpe.store import Store
from xpe.tables import tables

GROUPS = ("source", "low_performing", "unseen", "seen")  # a language is shown in the first that holds it


class Results:
    def __init__(self, profile: str = "small", folder: Path | str = "results") -> None:
        self.store = Store(Path(folder) / profile)
        self.comparisons = [compare(study, self.store) for study in require_studies(self.store)]

    def of(self, experiment: str, kind: str | None = None) -> list[Comparison]:
        """The tables whose name starts with `experiment`, such as "02", on one testbed or both."""
        named = [each for each in self.comparisons if each.study.name.startswith(experiment)]
        return [each for each in named if kind in (None, each.study.setting.task.kind)]

    def against(self, comparison: Comparison, reference: str) -> Comparison:
        """The same runs, with every arm compared with `reference`."""
        experiment = comparison.study.experiment
        experiment = replace(experiment, references=dict.fromkeys(experiment.arms, reference), headline=())
        return compare(replace(comparison.study, experiment=experiment), self.store)

    def findings(self, *experiments: str) -> pd.DataFrame:
        """The report's opening table, or its rows for some experiments."""
        rows = readable(findings(self.comparisons))
        return rows[rows["table"].str.startswith(experiments)] if experiments else rows

    def markdown(self, comparison: Comparison, suffix: str = "") -> str:
        """A table as the report would show it now. `suffix` is that of its files."""
        return tables(comparison)[suffix].markdown

    def plots(self, comparison: Comparison, *suffixes: str) -> list[bytes]:
        """Plots as the report would draw them now, as PNG, without those that have nothing to show."""
        gathered, images = plots(comparison, self.store), []
        for plot in (gathered[suffix] for suffix in suffixes or [""]):
            if plot["series"]:
                draw(plot, png := io.BytesIO())
                images.append(png.getvalue())
        return images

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
            for name, result in comparison.outcomes.items()
            for record in result.records
            for language, scores in record["metrics"].get("languages", {}).items()
            for group in [next(g for g in GROUPS if language in record["groups"].get(g, ()))]
        ]
        frame = pd.DataFrame(rows, columns=["arm", "seed", "language", "group", "accuracy"])
        return frame.assign(script=frame["language"].str.partition("_")[2])
