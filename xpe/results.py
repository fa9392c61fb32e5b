"""A results folder as frames, for notebooks. Like the report, it needs no model, no data and no torch."""

import io
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from xpe.errors import UserError, check_choice
from xpe.experiment import Experiment
from xpe.launch.options import Options, store_of
from xpe.report.ablation import ablation_table
from xpe.report.analysis import Analysis, analyse, analyse_all
from xpe.report.figures import draw
from xpe.report.findings import findings, findings_table, readable
from xpe.report.gather import gather
from xpe.report.plots import plots
from xpe.report.settings import backbone_name, setting_names
from xpe.report.shown import Markdown, Png, Several
from xpe.report.tables import tables
from xpe.report.verdicts import effect
from xpe.runs.catalogue import load_studies, require_studies
from xpe.runs.plan import plan
from xpe.runs.scripts import script_of
from xpe.runs.store import PREDICTIONS, RECORD
from xpe.settings import Arm, Setting
from xpe.stats import Difference

GROUPS = ("source", "low_performing", "unseen", "seen")  # a language is shown in the first that holds it


class Table(Analysis):
    """A study's analysis, which Jupyter displays."""

    def _repr_markdown_(self) -> str:
        return tables(self)[""].markdown

    def __repr__(self) -> str:
        return f"<table {self.study.name}>"


class Results:
    """With `only`, just the tables of those names."""

    def __init__(
        self, profile: str | Path = "small", folder: Path | str = "results", only: Sequence[str] | None = None
    ) -> None:
        self.store = store_of(profile, folder)
        studies = require_studies(self.store) if only is None else load_studies(self.store)
        self._all = [Table(**vars(each)) for each in analyse_all(studies, self.store)]
        self.analyses = [each for each in self._all if only is None or each.study.name in only]

    def _repr_markdown_(self) -> str:
        if not self.analyses:
            return "Nothing has been run."
        own = self.analyses[0]._repr_markdown_() if len(self.analyses) == 1 else self.ablation()
        return f"{findings_table(findings(self.analyses), self.analyses).markdown}\n{own}"

    def of(self, experiment: str = "", kind: str | None = None) -> Several[Table]:
        """The tables whose name starts with `experiment`, such as "02", on one testbed or both."""
        named = [each for each in self.analyses if each.study.name.startswith(experiment)]
        return Several(each for each in named if kind in (None, each.study.setting.task.kind))

    def against(self, analysis: Analysis, reference: str) -> Table:
        """The same runs, with every arm compared with `reference`."""
        experiment = analysis.study.experiment
        experiment = replace(experiment, references=dict.fromkeys(experiment.arms, reference), headline=(), expects=())
        return Table(**vars(analyse(replace(analysis.study, experiment=experiment), self.store)))

    def findings(self, *experiments: str) -> pd.DataFrame:
        """Each claim's comparison, verdict and answer, or the rows of some experiments."""
        rows = readable(findings(self.analyses))
        return rows[rows["table"].str.startswith(experiments)] if experiments else rows

    def ablation(self) -> Markdown:
        table = ablation_table(self.analyses)
        return Markdown(table.markdown if table else "")

    def markdown(self, analysis: Analysis, suffix: str = "") -> Markdown:
        """A table as the report would show it now. `suffix` is that of its files."""
        found = tables(analysis)
        check_choice("suffix", suffix, found)
        return Markdown(found[suffix].markdown)

    def plots(self, analysis: Analysis, *suffixes: str) -> Several[Png]:
        """Plots as the report would draw them now, as PNG, without those that have nothing to show."""
        gathered, images = plots(analysis, self.store), Several[Png]()
        for suffix in suffixes or [""]:
            check_choice("suffix", suffix, gathered)
            if gathered[suffix].series:
                png = io.BytesIO()
                draw([gathered[suffix]], png)
                images.append(Png(png.getvalue()))
        return images

    def frame(self) -> pd.DataFrame:
        """A row for each finished run, under the first table and name that its arm has."""
        rows: dict[str, dict[str, Any]] = {}
        for each in self.analyses:
            study, chosen = each.study, {record.id for record in each.records}
            for item in plan([study], self.store):
                if item.ready and (record := self.store.record(item.run)) and record.id not in rows:
                    rows[record.id] = {
                        **{"id": record.id, "table": study.name, "arm": item.label.removeprefix(f"{study.name}: ")},
                        **{"task": study.setting.task.name, "backbone": backbone_name(study.setting)},
                        **{"seed": record.seed, "rate": item.run.lr, "chosen": record.id in chosen},
                        **{name: getattr(record, name) for name in ("status", "steps", "params", "seconds")},
                        **{f"dev_{name}": x for name, x in (record.dev or {}).items() if name != "step"},
                        **{f"test_{name}": x for name, x in record.test.get(each.primary.group, {}).items()},
                        **{f"{group}_{name}": x for group, means in record.test.items() for name, x in means.items()},
                    }
        return pd.DataFrame(rows.values())

    def compare(
        self, a: str, b: str, task: str | None = None, backbone: str | None = None, setting: str | None = None
    ) -> Difference:
        """Arm `a` minus arm `b`, each at its chosen rate, on the seeds that both have. It is not adjusted."""
        (first, name_a), (second, name_b) = self._find(a, b, task, backbone, setting)
        seeds, outcomes = min(first.study.seeds, second.study.seeds), {}
        for side, each, name in (("a", first, name_a), ("b", second, name_b)):
            study = replace(each.study, seeds=seeds)
            outcomes[side] = gather(study, study.experiment.arms[name], each.outcomes[name].rate, self.store)
            if problem := outcomes[side].problem:
                raise UserError(f"{name!r} has no score: {problem}")
        if (found := effect({"a": 1, "b": -1}, outcomes, first.primary)) is None:
            raise UserError(f"{a!r} and {b!r} were scored on different test examples")
        if outcomes["a"].rate != outcomes["b"].rate:
            warnings.warn(f"{a!r} and {b!r} chose different rates, which may be all that this shows", stacklevel=2)
        return Difference(found.estimate, found.low, found.high, found.p)

    def _find(
        self, a: str, b: str, task: str | None, backbone: str | None, setting: str | None
    ) -> list[tuple[Table, str]]:
        for name in (a, b):
            check_choice("an arm", name, dict.fromkeys(arm for each in self._all for arm in each.outcomes))
        names = setting_names(each.study.setting for each in self._all)

        def fits(each: Setting) -> bool:
            on_task = task is None or Path(task).stem == each.task.name or task == each.task.name
            on_backbone = backbone is None or Path(backbone).name == Path(each.backbone.name).name
            return on_task and on_backbone and setting in (None, names[each])

        def holders(name: str, each: Setting) -> Iterator[Table]:
            return (table for table in self._all if table.study.setting == each and name in table.outcomes)

        found = [each for each in names if fits(each) and all(any(holders(name, each)) for name in (a, b))]
        found = [each for each in found if any(own.study.setting == each for own in self.analyses)] or found
        if len(found) != 1:
            choices = "; ".join(repr(names[each]) for each in found or names)
            problem = "several settings have" if found else "no such setting has"
            raise UserError(f"{problem} both {a!r} and {b!r}; name a task, a backbone or a setting of: {choices}")
        both = [each for each in holders(a, found[0]) if b in each.outcomes]
        both = [each for each in both if any(each is own for own in self.analyses)] or both
        pair = []
        for name in (a, b):
            candidates = both or list(holders(name, found[0]))
            meanings: set[tuple[Arm, tuple[str, ...]]] = {
                (each.study.experiment.arms[name], each.study.tuned_on) for each in candidates
            }
            if len(meanings) > 1:
                raise UserError(f"{name!r} means different arms in {', '.join(each.study.name for each in candidates)}")
            pair.append((max(candidates, key=lambda each: each.study.seeds), name))
        return pair

    def predictions(self, run: str | Path) -> pd.DataFrame:
        """Each test example's unit, language, label, prediction and probabilities. `run` is an id or a folder."""
        path = self.store.path(Path(run).name, PREDICTIONS)
        if not path.with_name(RECORD).exists():
            raise UserError(f"{self.store.root} has no finished run {str(run)!r}; frame() gives the ids")
        if not path.exists():
            raise UserError(f"{path.parent} has no predictions: git ignores them, and older or diverged runs have none")
        return pd.read_parquet(path)

    def runs(self, analysis: Analysis) -> pd.DataFrame:
        """Each arm's finished runs at any rate of its grid: arm, seed, rate, and dev, early and curve measures."""
        study, rows = analysis.study, []
        for name, arm in study.experiment.arms.items():
            for seed, rate in product(range(study.seeds), study.grid(arm)):
                record = self.store.record(study.run(arm, seed, rate))
                if record and record.dev:
                    dev = {"dev": record.dev[study.setting.task.metric], "dev_nll": record.dev["nll"]}
                    curve = {"curve": record.training_curve}
                    rows.append({"arm": name, "seed": seed, "rate": rate} | dev | curve | record.early)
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


def run_experiment(experiment: Experiment, caller: dict[str, Any], given: dict[str, Any]) -> Results:
    """`Experiment.run`."""
    from xpe.data import tasks
    from xpe.launch import sweep

    options = Options.of(**given)
    name, script = script_of(experiment, caller, options.store.root / "bridges")
    tasks.forget()
    swept = sweep.run({name: script}, options)
    if swept.missing:
        warnings.warn(f"{swept.missing} runs are missing; `xpe status` gives the causes", stacklevel=3)
    return Results(options.profile, options.results, only=[study.name for study in swept.studies])
