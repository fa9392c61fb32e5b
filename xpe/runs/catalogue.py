"""The studies that a results folder holds, and the names of their tables. No table is replaced by another's.

A study's file is named after its content, so copying one results folder over another loses no study of either.
"""

import json
import re
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from xpe.data.builtin import sib200
from xpe.errors import UserError
from xpe.experiment import Expect, Experiment
from xpe.files import write_json
from xpe.runs.rates import chosen_rates
from xpe.runs.store import FORMAT, Store
from xpe.runs.study import Study
from xpe.settings import Arm, digest
from xpe.settings.stored import restore, restore_setting

# A study's tables and plots are called after it, with one of these.
SUFFIXES = ("", "_published", "_effects", "_matched", "_early", "_curves", "_rates", "_params", "_trend", "_pr")


def load_studies(store: Store) -> list[Study]:
    return _told_apart(list(_read_all(store).values()))


def require_studies(store: Store) -> list[Study]:
    if studies := load_studies(store):
        return studies
    for path, cause in store.damaged.items():
        raise UserError(f"cannot read {path} ({cause}); run its command again")
    others = sorted(path.parent.name for path in store.root.parent.glob("*/studies"))
    raise UserError(f"nothing has been run in {store.root}" + (f"; try the profile {others[0]}" if others else ""))


def place(study: Study, saved: Sequence[Study], store: Store) -> Study:
    """`study` as it would be saved: in the place of its earlier self, or else under a name that is free.

    A table keeps its settings, the seeds that it has finished, and the rules for its rates and verdicts.
    """
    earlier = [other for other in saved if _continues(study, other)]
    for other in sorted(earlier, key=lambda other: not _same_experiment(other, study)):
        finished = _finished_seeds(other, store)
        new_arms = set(study.experiment.arms.values()) - set(other.experiment.arms.values())
        if finished <= study.seeds or not new_arms:
            rules: Any = {"rate_metric": other.rate_metric, "verdict_metric": other.verdict_metric}
            margin = other.margin if study.margin is None else study.margin
            return replace(study, name=other.name, seeds=max(study.seeds, finished), margin=margin, **rules)
    return replace(study, name=_free_name(study, saved))


def register(study: Study, store: Store) -> Study:
    """Save a study for `xpe report` and `xpe status`, say what is not as asked, and return it as saved."""
    with store.lock("studies"):
        saved = {other.name: other for other in load_studies(store)}
        placed = place(study, list(saved.values()), store)
        _save_only([*(saved | {placed.name: placed}).values()], store)
    if placed.name != study.name:
        print(f"The table {study.name} holds other settings, arms or seeds, so these go to {placed.name}.")
    if placed.seeds != study.seeds:
        print(f"The table {placed.name} keeps the {placed.seeds} seeds that it has.")
    if placed.margin != saved.get(placed.name, placed).margin:
        print(f"The table {placed.name} now has a margin of {placed.margin:g}.")
    before = saved.get(placed.name, placed).experiment.arms
    if gone := [name for name, arm in before.items() if arm not in placed.experiment.arms.values()]:
        print(f"The table {placed.name} loses the rows of {', '.join(gone)}, which its script has changed or dropped.")
    return placed


def tidy(store: Store) -> list[Study]:
    """The folder's studies, after saving any that a merge of two folders has made change their names."""
    with store.lock("studies"):
        studies = load_studies(store)
        _save_only(studies, store)
    return studies


def _continues(study: Study, saved: Study) -> bool:
    """Whether `saved` asks the same: it is of the same script, or has nothing that `study` lacks."""
    if not re.fullmatch(re.escape(study.name) + "(_[0-9a-f]{6})*", saved.name):
        return False
    if digest(saved.setting) != digest(study.setting):
        return False
    if saved.script is None:  # format 1 did not record it
        same_claim = saved.experiment.claim == study.experiment.claim
        return same_claim and set(saved.experiment.arms.values()) <= set(study.experiment.arms.values())
    return saved.script == study.script or _same_experiment(saved, study)


def _finished_seeds(study: Study, store: Store) -> int:
    rates, arms = chosen_rates(study, store), study.experiment.arms
    for seed in range(study.seeds):
        if not all(rate and store.finished(study.run(arms[name], seed, rate)) for name, rate in rates.items()):
            return seed
    return study.seeds


def _file_stems(name: str) -> set[str]:
    return {(name + suffix).casefold() for suffix in SUFFIXES}  # some file systems ignore case


def _free_name(study: Study, others: Sequence[Study], plain: bool = True) -> str:
    taken = set().union(*(_file_stems(other.name) for other in others))
    if plain and not taken & _file_stems(study.name):
        return study.name
    names = (f"{study.name}_{digest([study.setting, n] if n else study.setting)[:6]}" for n in count())
    return next(name for name in names if not taken & _file_stems(name))


def _told_apart(studies: list[Study]) -> list[Study]:
    """Of one table's copies, that with the most seeds. Different tables whose names meet all get new names."""
    distinct: list[Study] = []
    for study in sorted(studies, key=lambda study: (-study.seeds, not study.cross_checked)):
        if not any(_same_table(study, other) for other in distinct):
            distinct.append(study)
    uses = Counter(stem for study in distinct for stem in _file_stems(study.name))
    for i, study in enumerate(distinct):
        if any(uses[stem] > 1 for stem in _file_stems(study.name)):
            distinct[i] = replace(study, name=_free_name(study, distinct, plain=False))
    return sorted(distinct, key=lambda study: study.name)


def _same_experiment(a: Study, b: Study) -> bool:
    return a.experiment == b.experiment and list(a.experiment.arms) == list(b.experiment.arms)


def _same_table(a: Study, b: Study) -> bool:
    same_rules = digest(a.setting) == digest(b.setting) and a.rate_metric == b.rate_metric
    same_rules = same_rules and (a.margin, a.metric) == (b.margin, b.metric)
    return a.name == b.name and same_rules and _same_experiment(a, b)


def _save_only(studies: Sequence[Study], store: Store) -> None:
    """Make `studies` the folder's studies. A file that already holds one of them is left as it is."""
    stored = _read_all(store)
    paths = {_path(study, store): study for study in studies}
    outdated = [path for path, study in stored.items() if _path(study, store) not in paths]
    for path in paths.keys() - {_path(study, store) for study in stored.values()}:
        write_json(path, {"format": FORMAT} | asdict(paths[path]))
    names = {study.name for study in studies}
    kept = set().union(*map(_file_stems, names))
    for name in sorted({stored[path].name for path in outdated} - names):
        renamed = ", ".join(sorted(other for other in names if other.startswith(f"{name}_")))
        print(f"Several tables were called {name}. They are now {renamed}.", file=sys.stderr)
        for file in [*store.root.glob("tables/*"), *store.root.glob("plots/*")]:
            if file.stem.casefold() in _file_stems(name) - kept:
                file.unlink()
    replaced = [path for path in store.damaged if path not in paths and path.name.partition(".")[0] in names]
    for path in outdated + [path for path in replaced if path.parent.name == "studies"]:
        path.unlink(missing_ok=True)
        store.damaged.pop(path, None)
    for path in paths:
        store.damaged.pop(path, None)


def _path(study: Study, store: Store) -> Path:
    return store.root / "studies" / f"{study.name}.{digest(json.dumps(asdict(study)))[:8]}.json"


def _read_all(store: Store) -> dict[Path, Study]:
    paths = sorted(store.root.glob("studies/*.json"))
    return {path: study for path in paths if (study := store.read(path, partial(_study, file_stem=path.stem)))}


def _study(saved: dict[str, Any], file_stem: str) -> Study:
    arms = {name: restore(Arm, arm) for name, arm in saved["experiment"]["arms"].items()}
    expects = [restore(Expect, each) for each in saved["experiment"].get("expects", ())]
    experiment = restore(Experiment, saved["experiment"] | {"arms": arms, "expects": expects})
    setting = restore_setting(saved["setting"])
    if saved.pop("format") == 1:
        group = sib200.members(experiment.tune_on) if experiment.tune_on else []
        saved["tuned_on"] = [code for code in group if code in (setting.task.languages or group)]
        saved["grids"] = {"counts": (1.0, 3.0, 9.0), "trees": (0.02, 0.05, 0.12)}
        saved |= {"name": file_stem, "rate_metric": setting.task.metric, "cross_checked": False}
    return restore(Study, saved | {"experiment": experiment, "setting": setting})
