"""A results folder as frames, for notebooks. Like the report, it needs no model, no data and no torch."""

import io
from dataclasses import replace
from itertools import product
from pathlib import Path

import pandas as pd

from xpe.report.analysis import Analysis, analyse
from xpe.report.figures import draw
from xpe.report.findings import findings, readable
from xpe.report.plots import plots
from xpe.report.tables import tables
from xpe.runs.catalogue import require_studies
from xpe.runs.store import Store

GROUPS = ("source", "low_performing", "unseen", "seen")  # a language is shown in the first that holds it


class Results:
    def __init__(self, profile: str = "small", folder: Path | str = "results") -> None:
        self.store = Store(Path(folder) / profile)
        self.analyses = [analyse(study, self.store) for study in require_studies(self.store)]

    def of(self, experiment: str, kind: str | None = None) -> list[Analysis]:
        """The tables whose name starts with `experiment`, such as "02", on one testbed or both."""
        named = [each for each in self.analyses if each.study.name.startswith(experiment)]
        return [each for each in named if kind in (None, each.study.setting.task.kind)]

    def against(self, analysis: Analysis, reference: str) -> Analysis:
        """The same runs, with every arm compared with `reference`."""
        experiment = analysis.study.experiment
        experiment = replace(experiment, references=dict.fromkeys(experiment.arms, reference), headline=())
        return analyse(replace(analysis.study, experiment=experiment), self.store)

    def findings(self, *experiments: str) -> pd.DataFrame:
        """The report's opening table, or its rows for some experiments."""
        rows = readable(findings(self.analyses))
        return rows[rows["table"].str.startswith(experiments)] if experiments else rows

    def markdown(self, analysis: Analysis, suffix: str = "") -> str:
        """A table as the report would show it now. `suffix` is that of its files."""
        return tables(analysis)[suffix].markdown

    def plots(self, analysis: Analysis, *suffixes: str) -> list[bytes]:
        """Plots as the report would draw them now, as PNG, without those that have nothing to show."""
        gathered, images = plots(analysis, self.store), []
        for suffix in suffixes or [""]:
            if gathered[suffix].series:
                png = io.BytesIO()
                draw([gathered[suffix]], png)
                images.append(png.getvalue())
        return images

    def runs(self, analysis: Analysis) -> pd.DataFrame:
        """Each arm's finished runs at any rate of its grid: arm, seed, rate, and dev, early and curve measures."""
        study, rows = analysis.study, []
        for name, arm in study.experiment.arms.items():
            for seed, rate in product(range(study.seeds), study.grid(arm)):
                record = self.store.record(study.run(arm, seed, rate))
                if record and record.dev:
                    scores = {"dev": record.dev[study.setting.task.metric], "curve": record.training_curve}
                    rows.append({"arm": name, "seed": seed, "rate": rate} | scores | record.early)
        return pd.DataFrame(rows)

    def languages(self, analysis: Analysis) -> pd.DataFrame:
        """Test accuracy by arm, seed and language, with the language's script (in SIB-200) and narrowest group."""
        rows = []
        for name, outcome in analysis.outcomes.items():
            for record in outcome.records:
                for language, scores in record.languages.items():
                    narrowest = next(group for group in GROUPS if language in record.groups.get(group, ()))
                    rows.append((name, record.seed, language, narrowest, scores["accuracy"]))
        frame = pd.DataFrame(rows, columns=["arm", "seed", "language", "group", "accuracy"])
        return frame.assign(script=frame["language"].str.partition("_")[2])
