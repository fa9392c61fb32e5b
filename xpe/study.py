"""A study is one experiment in one setting: one table. It knows which runs that takes, and is saved with them."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from xpe.data import sib200
from xpe.errors import UserError
from xpe.experiment import Experiment
from xpe.files import write_json
from xpe.settings import CLASSICAL, HEADS, Arm, Run, Setting, digest, read_shared
from xpe.store import FORMAT, Store, read_versioned


@dataclass(frozen=True, eq=False)
class Study:
    name: str  # "<experiment>_<task>", with a suffix if other settings had that name first
    experiment: Experiment
    setting: Setting
    seeds: int

    def run(self, arm: Arm, seed: int, rate: float) -> Run:
        s = self.setting
        return Run(arm, s.task, s.backbone, s.recipe, seed, rate * arm.lr_scale, method=s.method)

    def grid(self, arm: Arm) -> tuple[float, ...]:
        """The rates that an arm tries. A classical control tries as many values of its own setting."""
        if arm.control not in CLASSICAL:
            return self.setting.rates
        return CLASSICAL[arm.control] if len(self.setting.rates) > 1 else CLASSICAL[arm.control][1:2]

    def search(self, arm: Arm) -> dict[float, list[Run]]:
        seeds = range(min(self.seeds, self.setting.search_seeds))
        return {rate: [self.run(arm, seed, rate) for seed in seeds] for rate in self.grid(arm)}

    def rate(self, arm: Arm, store: Store) -> float | None:
        """The best rate on dev, or None until the search is complete. If all diverged, the lowest."""
        if len(grid := self.grid(arm)) == 1:
            return grid[0]
        ranks = {}
        for rate, runs in self.search(arm).items():
            records = [record for run in runs if (record := store.record(run))]
            if len(records) < len(runs):
                return None
            each = [rank(record["metrics"].get("dev"), self.setting.task.metric) for record in records]
            ranks[rate] = [sum(column) for column in zip(*each, strict=True)]
        return min(ranks, key=ranks.__getitem__)

    @property
    def tuned_on(self) -> list[str]:
        """The languages of `tune_on` that are among the task's targets."""
        group, sample = self.experiment.tune_on, self.setting.task.languages
        return [each for each in sib200.members(group) if not sample or each in sample] if group else []

    def tuned(self, parent: Run) -> list[Run]:
        """The paper's supervised phase: `parent`, trained further on each language of `tuned_on`."""
        if self.experiment.tune_on is None:
            return []
        recipe = parent.recipe
        recipe = replace(recipe, steps=max(1, recipe.steps // 4), warmup=0.05, patience=recipe.patience and 30)
        arm = parent.arm
        if arm.bridge in HEADS:
            arm = replace(arm, dropout=0.0)
        return [
            replace(parent, arm=replace(arm, sources=language), recipe=recipe, parent=parent.id)
            for language in self.tuned_on
        ]


def rank(dev: dict[str, float] | None, metric: str) -> tuple[float, float]:
    """The selection rule for checkpoints and rates; lower is better. Ties in accuracy go to the lower loss."""
    if dev is None:
        return float("inf"), float("inf")
    return -dev["accuracy"] if metric == "accuracy" else dev["nll"], dev["nll"]


def register(study: Study, store: Store) -> Study:
    """Save a study for `xpe report` and `xpe status`, and return it as saved.

    A table keeps its settings: other settings get another name, and fewer seeds never replace more that are finished.
    """
    with store.lock("studies"):
        saved = _read(store, study.name)
        if saved and digest(saved.setting) != digest(study.setting):
            study = replace(study, name=f"{study.name}_{digest(study.setting)[:6]}")
            saved = _read(store, study.name)
        if saved and saved.experiment.arms == study.experiment.arms and _complete(saved, store):
            study = replace(study, seeds=max(study.seeds, saved.seeds))
        write_json(store.root / "studies" / f"{study.name}.json", {"format": FORMAT} | asdict(study))
    return study


def load_studies(store: Store) -> list[Study]:
    return [study for path in sorted(store.root.glob("studies/*.json")) if (study := _read(store, path.stem))]


def require_studies(store: Store) -> list[Study]:
    if studies := load_studies(store):
        return studies
    others = sorted(path.parent.name for path in store.root.parent.glob("*/studies"))
    raise UserError(f"nothing has been run in {store.root}" + (f"; try the profile {others[0]}" if others else ""))


def _complete(study: Study, store: Store) -> bool:
    for arm in study.experiment.arms.values():
        rate = study.rate(arm, store)
        if rate is None or not all(store.finished(study.run(arm, seed, rate)) for seed in range(study.seeds)):
            return False
    return True


def _read(store: Store, name: str) -> Study | None:
    saved = read_versioned(store.root / "studies" / f"{name}.json")
    if saved is None:
        return None
    experiment: dict[str, Any] = saved["experiment"]
    experiment["arms"] = {label: Arm(**arm) for label, arm in experiment["arms"].items()}
    experiment |= {name: tuple(value) for name, value in experiment.items() if isinstance(value, list)}
    setting = read_shared(saved["setting"], rates=tuple(saved["setting"]["rates"]))
    return Study(name, Experiment(**experiment), Setting(**setting), saved["seeds"])
