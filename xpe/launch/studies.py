"""From what the user typed to the studies that it means."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain

from xpe.data import tasks
from xpe.data.languages import check_languages, language_names, with_languages
from xpe.errors import UserError, check_choice, explained
from xpe.experiment import Experiment
from xpe.launch.options import TESTBED_OPTIONS, Options, flag
from xpe.model import hub
from xpe.profiles import Profile
from xpe.runs.scripts import OWN_NOISE, Script, load_script
from xpe.runs.study import Study
from xpe.settings import Arm, Setting, Task, differences


def load_scripts(names: Sequence[str], options: Options) -> dict[str, Script]:
    """Those that are named, or else the usual ones."""
    scripts: dict[str, Script] = {}
    usual = os.environ.get("XPE_EXPERIMENTS", "").split() or options.scale.experiments
    for name, loaded in map(load_script, names or usual):
        if scripts.setdefault(name, loaded).experiment != loaded.experiment:
            raise UserError(f"two experiments are called {name}, so they would share a table; rename one")
    return scripts


def studies_for(scripts: Mapping[str, Script], options: Options) -> list[Study]:
    """A study for each experiment, each task that it suits and each backbone."""
    profile = options.scale
    task_names = list(profile.tasks)
    own_tasks = {script.experiment.task for script in scripts.values()}
    if not options.task and None not in own_tasks:
        task_names = sorted(filter(None, own_tasks))
    found = _tasks(task_names, profile)
    _check_options(found, options)
    settings = dict.fromkeys(setting for task in found for setting in _settings(task, profile))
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


def _tasks(names: Sequence[str], profile: Profile) -> list[Task]:
    found, targets = [tasks.identify(name) for name in names], profile.targets or ()
    known = {task: language_names(task) for task in found if task.kind == "text"}
    if known:
        check_languages(targets, dict.fromkeys(chain(*known.values())))
    for i, task in enumerate(found):
        if task.left_out:
            print(f"Rows left out of {task.name}: {task.left_out}.")
        if task in known:
            usual = profile.languages.get(task.name, ())
            for name in usual:
                check_choice(f"a language of {task.name}", name, known[task])
            found[i] = with_languages(task, [name for name in targets if name in known[task]] or usual)
    return found


def _check_options(found: Sequence[Task], options: Options) -> None:
    kinds = {task.kind for task in found}
    for option, kind in TESTBED_OPTIONS.items():
        if getattr(options, option) is not None and kind not in kinds:
            raise UserError(f"{flag(option)} is for {kind}, and no task here is of that kind")
    if options.scale.margin and len(set(map(_verdict_metric, found))) > 1:
        raise UserError("a margin is in the units of one metric, and these tasks have several; run them one by one")


def _verdict_metric(task: Task) -> str:
    """With rare positives, a whole NLL is a few hundredths of a nat, and says little of their ranking."""
    return "average_precision" if tasks.table_of(task).binary else task.metric


def _settings(task: Task, profile: Profile) -> list[Setting]:
    preset = profile.preset(task.kind)
    backbones = [hub.identify(name, profile.layers, preset.layers) for name in profile.backbones or [preset.backbone]]
    return [Setting(task, backbone, preset.recipe, preset.rates, profile.search_seeds) for backbone in backbones]


def _study(name: str, script: Script, setting: Setting, options: Options) -> Study | None:
    whole, task, profile = script.experiment, setting.task, options.scale
    left_out = [] if profile.as_published else list(whole.paper_only)
    if script.built_in:
        left_out += [label for label, arm in whole.arms.items() if differences(arm).keys() & profile.without]
    experiment = whole.on(task.kind, left_out)
    if experiment is None or whole.task not in (None, task.name):
        return None
    if experiment.paper_recipe and profile.as_published:
        recipe = replace(setting.recipe, backbone_dropout=True)
        setting = replace(setting, recipe=recipe, rates=profile.published_rates)
    elif experiment.paper_recipe:
        experiment = replace(experiment, note=f"Scaled down: not the paper's backbone or recipe. {experiment.note}")
    with explained(f"cannot run {name} on {task.name}"):
        experiment = replace(experiment, group=_group(experiment, task))
        tuned_on = _tuned_on(experiment, task)
        for arm in experiment.arms.values():
            setting.recipe.changed(dict(arm.recipe))  # refuses an impossible value
    if setting.recipe.prompt:
        experiment = replace(experiment, arms={label: _with_noise(arm) for label, arm in experiment.arms.items()})
    study = Study(
        f"{name}_{task.name}",
        experiment,
        setting,
        profile.seeds,
        script="",
        tuned_on=tuned_on,
        grids={str(arm.control): arm.departure.grid for arm in experiment.arms.values() if arm.departure.grid},
        margin=profile.margin,
        verdict_metric=None if _verdict_metric(task) == task.metric else _verdict_metric(task),
    )
    if script.built_in:
        return study
    foreign = [label for label, arm in whole.arms.items() if not arm.suits(task.kind)]
    foreign += [label for label, terms in whole.contrasts.items() if terms.keys() & foreign]
    if foreign:
        print(f"Left out of {study.name}, since they belong to the other testbed: {', '.join(foreign)}.")
    origin = os.path.relpath(script.path, options.store.root) if script.path else f"<{name}>"
    return replace(study, script=origin, left_out=tuple(foreign))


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
