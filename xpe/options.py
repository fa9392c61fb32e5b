"""From what the user typed to the studies that it means."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from xpe import hub
from xpe.data import tasks
from xpe.data.tables import Texts
from xpe.errors import UserError, check_count
from xpe.experiment import Experiment
from xpe.profiles import PAPER_RATE, PROFILES
from xpe.scripts import load_experiment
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
    head: str | None
    seeds: int | None
    steps: int | None
    device: str
    precision: str
    checkpoint_every: float
    results: Path
    dry_run: bool
    slurm: bool

    def __post_init__(self) -> None:
        counts = {"--layers": self.layers, "--seeds": self.seeds, "--steps": self.steps}
        check_count(**{name: count for name, count in counts.items() if count is not None})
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
                studies.append(_study(name, experiment, setting, options))
                idle.pop(name, None)
    for name, experiment in idle.items():
        reason = f"{name} runs on {experiment.task or 'the other testbed'}, not on {' or '.join(task_names)}"
        if not studies:
            raise UserError(reason)
        print(f"Left out: {reason}.")
    return studies


def _setting(name: str, options: Options) -> Setting:
    profile = PROFILES[options.profile]
    task = tasks.identify(name, profile.sib200_languages if name == "sib200" else ())
    if task.left_out:
        print(f"Rows left out of {task.name}: {task.left_out}.")
    preset = profile.text if task.kind == "text" else profile.transactions
    recipe = replace(preset.recipe, steps=options.steps or preset.recipe.steps, head=options.head or preset.recipe.head)
    if recipe.readout:
        recipe = replace(recipe, readout=options.readout or recipe.readout)
    backbone = hub.identify(options.backbone or preset.backbone, options.layers, at_most=preset.layers)
    return Setting(task, backbone, recipe, preset.rates, profile.search_seeds)


def _study(name: str, experiment: Experiment, setting: Setting, options: Options) -> Study:
    if experiment.paper_recipe and options.profile == "paper":
        setting = replace(setting, recipe=replace(setting.recipe, backbone_dropout=True), rates=(PAPER_RATE,))
    elif experiment.paper_recipe:
        experiment = replace(experiment, note=f"Scaled down: not the paper's backbone or recipe. {experiment.note}")
    table = tasks.table_of(setting.task)
    if isinstance(table, Texts) and experiment.group == "unseen" and "unseen" not in table.groups(None):
        experiment = replace(experiment, group="source")  # a user's table whose languages are all trained on
    return Study(f"{name}_{setting.task.name}", experiment, setting, options.seeds or PROFILES[options.profile].seeds)
