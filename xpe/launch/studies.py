"""From what the user typed to the studies that it means."""

import os
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

from xpe.data import tasks
from xpe.errors import UserError, check_choice, explained
from xpe.experiment import Experiment
from xpe.launch.options import Options
from xpe.model import hub
from xpe.profiles import PAPER_RATE, PROFILES
from xpe.runs.scripts import OWN_NOISE, Script, load_script
from xpe.runs.study import Study
from xpe.settings import Arm, Setting, Task, differences


def studies_for(names: Sequence[str], options: Options) -> list[Study]:
    """A study for each experiment and each task that it suits."""
    profile = PROFILES[options.profile]
    scripts: dict[str, Script] = {}
    for name, loaded in map(load_script, names):
        if scripts.setdefault(name, loaded).experiment != loaded.experiment:
            raise UserError(f"two experiments are called {name}, so they would share a table; rename one")
    task_names = [options.task] if options.task else list(profile.tasks)
    own_tasks = {script.experiment.task for script in scripts.values()}
    if not options.task and None not in own_tasks:
        task_names = sorted(filter(None, own_tasks))
    settings = [_setting(task, options) for task in task_names]
    if options.readout and not any(setting.recipe.readout for setting in settings):
        raise UserError("--readout is for text: transactions are read at every position")
    studies, idle = [], dict(scripts)
    for setting in settings:
        for name, script in scripts.items():
            if study := _study(name, script, setting, options):
                studies.append(study)
                idle.pop(name, None)
    for name, script in idle.items():
        reason = f"{name} runs on {script.experiment.task or 'the other testbed'}, not on {' or '.join(task_names)}"
        if not studies:
            raise UserError(reason)
        print(f"Left out: {reason}.")
    return studies


def _setting(name: str, options: Options) -> Setting:
    profile = PROFILES[options.profile]
    task = tasks.identify(name, profile.languages.get(name, ()))
    if task.left_out:
        print(f"Rows left out of {task.name}: {task.left_out}.")
    preset = profile.preset(task.kind)
    recipe = replace(preset.recipe, steps=options.steps or preset.recipe.steps, head=options.head or preset.recipe.head)
    if recipe.readout:
        recipe = replace(recipe, readout=options.readout or recipe.readout)
    backbone = hub.identify(options.backbone or preset.backbone, options.layers, at_most=preset.layers)
    return Setting(task, backbone, recipe, preset.rates, profile.search_seeds)


def _study(name: str, script: Script, setting: Setting, options: Options) -> Study | None:
    whole, task = script.experiment, setting.task
    profile = PROFILES[options.profile]
    left_out = [] if profile.as_published else list(whole.paper_only)
    if script.built_in:
        left_out += [label for label, arm in whole.arms.items() if differences(arm).keys() & profile.without]
    experiment = whole.on(task.kind, left_out)
    if experiment is None or whole.task not in (None, task.name):
        return None
    if experiment.paper_recipe and profile.as_published:
        setting = replace(setting, recipe=replace(setting.recipe, backbone_dropout=True), rates=(PAPER_RATE,))
    elif experiment.paper_recipe:
        experiment = replace(experiment, note=f"Scaled down: not the paper's backbone or recipe. {experiment.note}")
    with explained(f"cannot run {name} on {task.name}"):
        experiment = replace(experiment, group=_group(experiment, task))
        tuned_on = _tuned_on(experiment, task)
    if setting.recipe.prompt:
        experiment = replace(experiment, arms={label: _with_noise(arm) for label, arm in experiment.arms.items()})
    grids = {str(arm.control): arm.departure.grid for arm in experiment.arms.values() if arm.departure.grid}
    seeds = options.seeds or PROFILES[options.profile].seeds
    study = Study(f"{name}_{task.name}", experiment, setting, seeds, script="", tuned_on=tuned_on, grids=grids)
    if script.built_in:
        return study
    foreign = [label for label, arm in whole.arms.items() if not arm.suits(task.kind)]
    foreign += [label for label, terms in whole.contrasts.items() if terms.keys() & foreign]
    if foreign:
        print(f"Left out of {study.name}, since they belong to the other testbed: {', '.join(foreign)}.")
    return replace(study, script=os.path.relpath(script.path, options.store.root), left_out=tuple(foreign))


def _group(experiment: Experiment, task: Task) -> str:
    """The group that the verdicts rest on, once it is sure that the runs will score it."""
    table = tasks.table_of(task)
    by_arm = [table.groups(arm.sources, task.languages) for arm in experiment.arms.values()]
    groups = ["source"] if experiment.tune_on else list(dict.fromkeys(chain(*by_arm)))
    for group in chain(*experiment.published.values()):
        check_choice("a published figure's group", group, dict.fromkeys([*groups, *table.language_sets]))
    if experiment.group == "unseen" and "unseen" not in groups:
        return "source"  # every language that is scored is trained on
    check_choice("group", experiment.group, groups)
    return experiment.group


def _tuned_on(experiment: Experiment, task: Task) -> tuple[str, ...]:
    if experiment.tune_on is None:
        return ()
    table = tasks.table_of(task)
    if not table.language_sets:
        raise UserError("tune_on needs a text task")
    check_choice("tune_on", experiment.tune_on, table.language_sets)
    group = table.language_sets[experiment.tune_on]
    languages = tuple(code for code in group if code in (task.languages or group))
    if not languages:
        raise UserError(f"this profile scores no language of {experiment.tune_on}")
    for code in languages:
        table.groups(code)  # refuses a language that lacks a split
    return languages


def _with_noise(arm: Arm) -> Arm:
    """Format 1 drew such a bridge's noise once for a batch, not for each example, so its runs must not stand in."""
    if not arm.script:
        return arm
    from xpe.model.assembly import draws_own_noise

    return replace(arm, bridge=f"{arm.bridge}{OWN_NOISE}") if draws_own_noise(arm) else arm
