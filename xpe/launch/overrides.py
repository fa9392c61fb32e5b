"""Changes to a profile. The command's options, a profile file and `Experiment.run` all come through `changed`."""

import tomllib
from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from xpe.errors import UserError, check_choice, check_count, check_positive, check_type, explained, names
from xpe.profiles import PROFILES, Preset, Profile
from xpe.settings import Arm, Recipe
from xpe.settings.recipe import foreign_fields

TESTBEDS = ("text", "transactions")
RECIPE = [each.name for each in fields(Recipe)]
SPELLINGS = {"lr": "rates", "batch_size": "batch", "prompt_tokens": "prompt", "window": "length"}  # the options'
OF_A_PRESET = ["backbone", "layers", "rates", "recipe", *RECIPE, *SPELLINGS]
OF_A_PROFILE = [*(each.name for each in fields(Profile)), "task"]


def is_file(profile: str) -> bool:
    return profile.lower().endswith(".toml")


def load_profile(name: str, extending: tuple[Path, ...] = ()) -> Profile:
    if not is_file(name):
        check_choice("--profile, unless it is a .toml file,", name, PROFILES)
        return PROFILES[name]
    path = Path(name).expanduser().resolve()
    with explained(f"cannot use the profile {name}"):
        if path in extending:
            raise UserError("it extends itself")
        written = _beside(path, tomllib.loads(path.read_text("utf-8-sig")))
        base = written.pop("extends", None)
        if not isinstance(base, str):
            for key in written:
                check_choice("a field", key, ["extends", *OF_A_PROFILE, *OF_A_PRESET])
            raise UserError('it must name the profile that it changes, as in extends = "small"')
        return changed(load_profile(base, (*extending, path)), written)


def changed(profile: Profile, changes: Mapping[str, Any]) -> Profile:
    """A preset's field, given outside [text] and [transactions], goes to each testbed that has it."""
    for key in changes:
        check_choice("a field", key, [*OF_A_PROFILE, *OF_A_PRESET])
    own = {key: value for key, value in changes.items() if key in (*OF_A_PROFILE, "backbone")}
    shared = {key: value for key, value in changes.items() if key not in own}
    for testbed in TESTBEDS:
        check_type(dict, **{testbed: (table := own.pop(testbed, {}))})
        foreign = foreign_fields(testbed) | {"window" if testbed == "text" else "prompt_tokens"}
        suiting = {key: value for key, value in _flat(shared).items() if key not in foreign}
        wanted = _spelt(suiting) | _spelt(_flat(table))
        new: dict[str, Any] = {testbed: _preset(profile.preset(testbed), dict(wanted))}
        if testbed == "text" and "rates" in wanted:
            new["published_rates"] = new[testbed].rates
        profile = replace(profile, **new)
    for key, value in own.items():
        profile = replace(profile, **_field(profile, key, value))
    return profile


def _field(profile: Profile, key: str, value: Any) -> dict[str, Any]:
    match key:
        case "task" | "tasks" | "backbone" | "backbones":
            return {key.removesuffix("s") + "s": names(key, value)}
        case "languages" | "targets" if not isinstance(value, dict):
            return {"targets": names(key, value, ",")}
        case "languages":
            return {key: profile.languages | {task: names(key, codes, ",") for task, codes in value.items()}}
        case "experiments":
            return {key: names(key, value)}
        case "without":
            for name in names(key, value) if value else ():
                check_choice("a field of an arm", name, [each.name for each in fields(Arm)])
            return {key: names(key, value) if value else ()}
        case "published_rates":
            return {key: _rates(value)}
        case "layers" if value is False:
            return {key: None} | {each: replace(profile.preset(each), layers=None) for each in TESTBEDS}
        case "margin":
            check_positive(margin=value)
        case "as_published":
            check_type(bool, as_published=value)
        case _:
            check_count(**{key: value})
    return {key: value}


def _preset(preset: Preset, changes: dict[str, Any]) -> Preset:
    """TOML has no null, so `false` stands for "no limit"."""
    for key in ("layers", "evaluations", "patience"):
        if changes.get(key) is False:
            changes[key] = None
    backbone, layers = changes.pop("backbone", preset.backbone), changes.pop("layers", preset.layers)
    check_type(str, backbone=backbone)
    check_count(layers=1 if layers is None else layers)
    rates = _rates(changes.pop("rates", preset.rates))
    return Preset(backbone, layers, preset.recipe.changed(changes), rates)


def _flat(table: dict[str, Any]) -> dict[str, Any]:
    check_type(dict, recipe=table.get("recipe", {}))
    return {key: value for key, value in table.items() if key != "recipe"} | table.get("recipe", {})


def _spelt(table: dict[str, Any]) -> dict[str, Any]:
    for key in table:
        check_choice("a field of a testbed", key, OF_A_PRESET)
        if SPELLINGS.get(key) in table:
            raise UserError(f"{key} and {SPELLINGS[key]} are one field; give it once")
    return {SPELLINGS.get(key, key): value for key, value in table.items()}


def _rates(value: Any) -> tuple[float, ...]:
    listed = value if isinstance(value, list | tuple) else [value]
    try:
        rates = {float(each) for item in listed for each in str(item).split(",")}
    except ValueError:
        rates = set()
    if not rates:
        raise UserError(f"lr must be a rate or a list of rates, such as 3e-4,1e-3, not {value!r}")
    for rate in rates:
        check_positive(lr=rate)
    return tuple(sorted(rates))


def _beside(file: Path, written: Any, key: str = "") -> Any:
    """A path in a profile file is relative to that file, where there is something of that name."""
    if isinstance(written, dict):
        return {name: _beside(file, each, name) for name, each in written.items()}
    if isinstance(written, list):
        return [_beside(file, each, key) for each in written]
    is_path = key in ("extends", "task", "tasks", "experiments") and str(written).lower().endswith((".toml", ".py"))
    is_folder = key in ("backbone", "backbones") and isinstance(written, str)
    return str(file.parent / written) if (is_path or is_folder) and (file.parent / written).exists() else written
