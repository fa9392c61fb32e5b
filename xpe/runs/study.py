"""A study is one experiment in one setting: one table. It knows which runs that takes."""

from dataclasses import dataclass, field, replace

from xpe.experiment import Experiment
from xpe.runs.scripts import BUILT_IN
from xpe.settings import XPE_HEADS, Arm, Recipe, Run, Setting


@dataclass(frozen=True, eq=False)
class Study:
    name: str  # "<experiment>_<task>", with a suffix if other settings had that name first
    experiment: Experiment
    setting: Setting
    seeds: int
    script: str | None = None  # where the experiment is defined, seen from the results folder; "" if it is built in
    left_out: tuple[str, ...] = ()  # the script's arms and contrasts that belong to the other testbed
    tuned_on: tuple[str, ...] = ()  # the languages of `experiment.tune_on` that the task scores
    grids: dict[str, tuple[float, ...]] = field(default_factory=dict)  # of its fitted controls, when it was run
    rate_metric: str = "nll"  # the dev score that chooses rates
    cross_checked: bool = True  # False: it was last run before rates were cross-checked, and those runs are not owed
    margin: float | None = None  # of equivalence, in place of the metric's own
    verdict_metric: str | None = None  # in place of the testbed's

    @property
    def metric(self) -> str:
        """The test score that verdicts rest on."""
        return self.verdict_metric or self.setting.task.metric

    @property
    def experiment_name(self) -> str:
        return self.name.rpartition(f"_{self.setting.task.name}")[0] or self.name

    @property
    def built_in(self) -> bool:
        if self.script is None:  # format 1 did not record it
            return (BUILT_IN / f"{self.experiment_name}.py").exists()
        return self.script == ""

    def run(self, arm: Arm, seed: int, rate: float) -> Run:
        """An arm's changes to the recipe move into the run's, so it is the same run as under an option."""
        s, plain = self.setting, replace(arm, recipe=()) if arm.recipe else arm
        return Run(plain, s.task, s.backbone, self.recipe(arm), seed, rate * arm.lr_scale, method=s.method)

    def recipe(self, arm: Arm) -> Recipe:
        return self.setting.recipe.changed(dict(arm.recipe)) if arm.recipe else self.setting.recipe

    def grid(self, arm: Arm) -> tuple[float, ...]:
        """The rates that an arm tries. A fitted control searches its own grid, or takes the middle of it."""
        own = tuple(self.grids.get(arm.control or "", arm.departure.grid))
        if not own:
            return self.setting.rates
        return own if len(self.setting.rates) > 1 else (own[len(own) // 2],)

    def search(self, arm: Arm) -> dict[float, list[Run]]:
        seeds = range(min(self.seeds, self.setting.search_seeds))
        return {rate: [self.run(arm, seed, rate) for seed in seeds] for rate in self.grid(arm)}

    def tuned(self, parent: Run) -> list[Run]:
        """The paper's supervised phase: `parent`, trained further on each language of `tuned_on`."""
        if not self.tuned_on:
            return []
        recipe = replace(parent.recipe, steps=max(1, parent.recipe.steps // 4), warmup=0.05)
        if recipe.patience is not None:
            recipe = replace(recipe, patience=30)
        arm = replace(parent.arm, dropout=0.0) if parent.arm.bridge in XPE_HEADS else parent.arm
        return [
            replace(parent, arm=replace(arm, sources=language), recipe=recipe, parent=parent.id)
            for language in self.tuned_on
        ]
