"""From what the user typed to the studies that it means."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from xpe import hub
from xpe.data import tasks
from xpe.errors import UserError, check_choice, check_count
from xpe.experiment import Experiment, load_experiment
from xpe.profiles import PAPER_RATE, PROFILES
from xpe.settings import Setting
from xpe.store import Store
from xpe.study import Study


@dataclass(frozen=True)
class Options:
    """The command line's options; `xpe run --help` describes them."""

    profile: str
    task: str | None
    backbone: str | None
    layers: int | None
    readout: str | None
    seeds: int | None
    steps: int | None
    device: str
    precision: str
    checkpoint_every: float
    results: Path
    dry_run: bool
    slurm: bool

    def __post_init__(self) -> None:
        if self.task is not None:
            check_choice("--task", self.task, PROFILES[self.profile].presets)
        counts = {"--layers": self.layers, "--seeds": self.seeds, "--steps": self.steps}
        check_count(**{name: count for name, count in counts.items() if count is not None})
        if not re.fullmatch(r"auto|cpu|cuda(:(0|[1-9]\d?))?", self.device):
            raise UserError(f"--device must be auto, cpu, cuda or cuda:N, not {self.device!r}")
        if not self.checkpoint_every >= 0:
            raise UserError("--checkpoint-every must be a number of seconds")

    @property
    def store(self) -> Store:
        return Store(self.results / self.profile)


def studies_for(names: Sequence[str], options: Options) -> list[Study]:
    """A study for each experiment and each task that it suits."""
    profile = PROFILES[options.profile]
    experiments: dict[str, Experiment] = {}
    for name, loaded in map(load_experiment, names):
        if experiments.setdefault(name, loaded) != loaded:
            raise UserError(f"two experiments are called {name}, so they would share a table; rename one")
    task_names = [options.task] if options.task else list(profile.tasks)
    own_tasks = {experiment.task for experiment in experiments.values()}
    if not options.task and None not in own_tasks:
        task_names = sorted(filter(None, own_tasks))
    settings = [_setting(task, options) for task in task_names]
    if options.readout and not any(setting.recipe.readout for setting in settings):
        raise UserError("--readout is for text: transactions are read at every position")
    studies, idle = [], dict(experiments)
    for setting in settings:
        for name, whole in experiments.items():
            if whole.task in (None, setting.task.name) and (experiment := whole.on(setting.task.kind, options.profile)):
                own = setting
                if experiment.paper_recipe and options.profile == "paper":
                    own = replace(setting, recipe=replace(setting.recipe, backbone_dropout=True), rates=(PAPER_RATE,))
                studies.append(Study(f"{name}_{setting.task.name}", experiment, own, options.seeds or profile.seeds))
                idle.pop(name, None)
    for name, experiment in idle.items():
        reason = f"{name} runs on {experiment.task or 'the other testbed'}, not on {' or '.join(task_names)}"
        if not studies:
            raise UserError(reason)
        print(f"Left out: {reason}.")
    return studies


def _setting(task: str, options: Options) -> Setting:
    profile = PROFILES[options.profile]
    check_choice("the experiment's task", task, profile.presets)
    preset = profile.presets[task]
    recipe = replace(preset.recipe, steps=options.steps or preset.recipe.steps)
    if recipe.readout:
        recipe = replace(recipe, readout=options.readout or recipe.readout)
    backbone = hub.identify(options.backbone or preset.backbone, options.layers, at_most=preset.layers)
    return Setting(tasks.identify(task, preset.languages), backbone, recipe, preset.rates, profile.search_seeds)
