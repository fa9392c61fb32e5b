"""Short names that tell the settings of a results folder apart."""

from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

from xpe.settings import Setting, digest


def backbone_name(setting: Setting) -> str:
    name = setting.backbone.name
    return Path(name).name if Path(name).is_absolute() else name


def setting_names(settings: Iterable[Setting]) -> dict[Setting, str]:
    """The task, and whatever else differs between the settings of that task."""
    facts = {setting: _facts(setting) for setting in settings}
    names = {}
    for setting, own in facts.items():
        rivals = [theirs for other, theirs in facts.items() if other.task.name == setting.task.name]
        telling = [text for key, text in own.items() if any(theirs[key] != text for theirs in rivals)]
        names[setting] = ", ".join([setting.task.name, *telling])
    taken = list(names.values())
    return {each: name if taken.count(name) == 1 else f"{name}, {digest(each)[:6]}" for each, name in names.items()}


def _facts(setting: Setting) -> dict[str, str]:
    return {
        "backbone": backbone_name(setting).rpartition("/")[2],
        "layers": f"{setting.backbone.layers} layers",
        **{name: f"{name} {value}" for name, value in asdict(setting.recipe).items()},
        "rates": "rate " + "/".join(f"{rate:.2g}" for rate in setting.rates),
        "languages": f"{len(setting.task.languages) or 'all'} languages",
    }
