"""Load experiment scripts, and name the bridges that they define after their code, so that an edit makes new runs."""

import ast
import re
import runpy
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib.util import find_spec
from inspect import isbuiltin, ismethod
from pathlib import Path
from typing import Any

from xpe.errors import UserError, explained
from xpe.experiment import Experiment
from xpe.runs import neighbours, unscripted
from xpe.settings import Arm, digest

BUILT_IN = Path(__file__).parents[1] / "experiments"
OWN_NOISE = "+noise"  # ends the name of a prompt's bridge that draws random numbers outside nn.Dropout
RUN_NAME = "<run_path>"


@dataclass(frozen=True)
class Script:
    path: Path | None  # None: it is defined in a notebook
    experiment: Experiment  # with each of the user's bridges replaced by its name
    bridges: dict[str, Callable[..., Any]]

    @property
    def built_in(self) -> bool:
        return self.path is not None and self.path.parent == BUILT_IN.resolve()


def load_script(name: str) -> tuple[str, Script]:
    """The name and content of an experiment's script, given its number, its name or its path."""
    scripts = sorted(BUILT_IN.glob("[0-9]*.py"))
    path = next((script for script in scripts if name.zfill(2) in (script.stem, script.stem[:2])), Path(name))
    if not path.is_file():
        raise UserError(f"no experiment {name!r}: give a script or one of {', '.join(s.stem for s in scripts)}")
    return path.stem, _run(path.resolve())


class Launching(BaseException):
    """Ends the loading of a script at the line where it calls `EXPERIMENT.run()`."""


def script_of(experiment: Experiment, caller: dict[str, Any], bridges: Path) -> tuple[str, Script]:
    """The same, given the experiment itself and the globals of the code that runs it."""
    if caller.get("__name__") == RUN_NAME:
        raise Launching(dict(caller))
    own = {label: arm.bridge for label, arm in experiment.arms.items() if callable(arm.bridge)}
    for names in (caller, *(getattr(module, "__dict__", {}) for module in list(sys.modules.values()))):
        if names.get("EXPERIMENT") is experiment and (path := Path(names.get("__file__") or "")).suffix == ".py":
            return path.stem, _run(path.resolve()) if own else Script(path.resolve(), experiment, {})
    arms = dict(experiment.arms)
    for label, bridge in own.items():
        name, path = unscripted.keep(bridge, bridges)
        arms[label] = replace(arms[label], bridge=name, script=str(path))
    words = "_".join(re.findall(r"\w+", experiment.claim.lower()))[:32].strip("_")
    return f"{words or 'experiment'}_{digest(experiment.claim)[:4]}", Script(None, replace(experiment, arms=arms), {})


def own_bridge(arm: Arm) -> Callable[..., Any]:
    """The function or class that `arm.bridge` stands for, with its script's own modules ready to import."""
    path = Path(str(arm.script)).resolve()
    if path.suffix == unscripted.SUFFIX:
        return unscripted.load(path)
    bridge = _find_bridge(path, str(arm.bridge).removesuffix(OWN_NOISE))
    neighbours.switch_to(path.parent)
    return bridge


@cache
def _find_bridge(path: Path, name: str) -> Callable[..., Any]:
    changed = UserError(f"{path} has changed since this run was planned, and no longer has its bridge")
    with explained(f"cannot load {path}"), neighbours.loading(path.parent):
        # Only running a script that edits sys.path shows which modules it imports.
        may_run = name.endswith(f"@{_code_hash(path)}") or b"sys.path" in path.read_bytes()
    if not may_run or name not in (bridges := _run(path).bridges):
        raise changed
    return bridges[name]


def _run(path: Path) -> Script:
    with explained(f"cannot load {path}"), neighbours.loading(path.parent):
        try:
            namespace = runpy.run_path(str(path), run_name=RUN_NAME)
        except Launching as stop:
            (namespace,) = stop.args
        experiment = namespace.get("EXPERIMENT")
        if not isinstance(experiment, Experiment):
            raise UserError("it must define EXPERIMENT = Experiment(...)")
        arms, bridges = dict(experiment.arms), {}
        own = {label: arm.bridge for label, arm in arms.items() if callable(arm.bridge)}
        code = _code_hash(path) if own else None
        for label, bridge in own.items():
            name = f"{_spell(bridge, namespace)}@{code}"
            arms[label], bridges[name] = replace(arms[label], bridge=name, script=str(path)), bridge
    return Script(path, replace(experiment, arms=arms), bridges)


def _spell(value: Any, namespace: dict[str, Any]) -> str:
    """A bridge and its arguments, in words that are the same in every process and mean nothing else."""
    spell = partial(_spell, namespace=namespace)
    if isinstance(value, partial):
        keywords = (f"{key}={spell(argument)}" for key, argument in sorted(value.keywords.items()))
        return f"{spell(value.func)}({', '.join([*map(spell, value.args), *keywords])})"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(spell, value))}]"
    if isinstance(value, str | int | float | None):
        return repr(value)
    if ismethod(value):
        return f"{spell(value.__self__)}.{value.__name__}"
    name = getattr(value, "__qualname__", "<")
    if "<" in name:
        raise UserError(
            "a bridge must be a top-level function or class, or a functools.partial of one with plain values"
        )
    if not isbuiltin(value) and _look_up(value.__module__, name, namespace) is not value:
        raise UserError(
            f"{name} is defined more than once, so its runs could not be told apart; give each its own name"
        )
    return f"{value.__module__}.{name}".removeprefix(f"{RUN_NAME}.")


def _look_up(module: str, qualified_name: str, namespace: dict[str, Any]) -> Any:
    first, *rest = qualified_name.split(".")
    found = namespace.get(first) if module == RUN_NAME else getattr(sys.modules.get(module), first, None)
    for name in rest:
        found = getattr(found, name, None)
    return found


def _code_hash(path: Path) -> str:
    return digest(sorted(_code(path, {}).values()))


def _code(path: Path, found: dict[Path, str]) -> dict[Path, str]:
    """A file and the user's modules that it imports, without comments, docstring or the EXPERIMENT statement."""
    tree = ast.parse(path.read_bytes())
    statements = map(ast.unparse, tree.body[1:] if ast.get_docstring(tree) else tree.body)
    found[path] = "\n".join(line for line in statements if not line.startswith("EXPERIMENT = "))
    imported = [alias.name for node in ast.walk(tree) if isinstance(node, ast.Import) for alias in node.names]
    imported += [node.module or "" for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) and not node.level]
    for name in {name.partition(".")[0] for name in imported} - {"xpe", *sys.stdlib_module_names}:
        for file in _own_files(name):
            if file not in found:
                _code(file, found)
    return found


def _own_files(module: str) -> list[Path]:
    """The source of a module or package, unless it is an installed library."""
    spec = find_spec(module)
    if spec is None:
        return []
    files: list[Path] = []
    for place in map(Path, spec.submodule_search_locations or [str(spec.origin)]):
        if not {"site-packages", "dist-packages"} & set(place.parts):
            files += place.rglob("*.py") if place.is_dir() else [place]
    return [file for file in files if file.suffix == ".py"]
