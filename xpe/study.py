"""A study is one experiment in one setting: one table. It knows which runs that takes."""

from dataclasses import dataclass, replace

from xpe.data import sib200
from xpe.experiment import Experiment
from xpe.settings import CLASSICAL, HEADS, Arm, Run, Setting


@dataclass(frozen=True, eq=False)
class Study:
    name: str  # "<experiment>_<task>", with a suffix if other settings had that name first
    experiment: Experiment
    setting: Setting
    seeds: int
    script: str | None = None  # where the experiment is defined, seen from the results folder; "" if it is built in
    left_out: tuple[str, ...] = ()  # the script's arms and contrasts that belong to the other testbed
    rate_metric: str = "nll"  # the dev score that chooses rates
    cross_checked: bool = True  # False: it was last run before rates were cross-checked, and those runs are not owed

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
    """The order of dev scores; lower is better. Ties in accuracy go to the lower loss."""
    if dev is None:
        return float("inf"), float("inf")
    return -dev["accuracy"] if metric == "accuracy" else dev["nll"], dev["nll"]
