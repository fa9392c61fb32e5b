"""Load experiment scripts, and name the bridges that they define after their code, so that an edit makes new runs."""

import ast
import runpy
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from xpe.errors import UserError, explained
from xpe.experiment import Experiment
from xpe.settings import Arm, digest

BUILT_IN = Path(__file__).parent / "experiments"


def load_experiment(name: str) -> tuple[str, Experiment]:
    """The name and content of an experiment, given its number, its name or the path of its script."""
    scripts = sorted(BUILT_IN.glob("[0-9]*.py"))
    path = next((script for script in scripts if name.zfill(2) in (script.stem, script.stem[:2])), Path(name))
    if not path.is_file():
        raise UserError(f"no experiment {name!r}: give a script or one of {', '.join(s.stem for s in scripts)}")
    return path.stem, _load(path.resolve())[0]


@cache
def own_bridge(arm: Arm) -> Callable[..., Any]:
    """The function or class that `arm.bridge` stands for."""
    bridges = _load(Path(str(arm.script)))[1]
    if arm.bridge not in bridges:
        raise UserError(f"{arm.script} has changed since this run was planned, and no longer has its bridge")
    return bridges[arm.bridge]


def _load(path: Path) -> tuple[Experiment, dict[Any, Callable[..., Any]]]:
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # for the modules beside it, as under `python script.py`
    with explained(f"cannot load {path}"):
        experiment = runpy.run_path(str(path)).get("EXPERIMENT")
        if not isinstance(experiment, Experiment):
            raise UserError("it must define EXPERIMENT = Experiment(...)")
        arms, bridges = dict(experiment.arms), {}
        own = {label: arm.bridge for label, arm in arms.items() if callable(arm.bridge)}
        code = digest(sorted(_code(path, {}).values())) if own else None
        for label, bridge in own.items():
            name = f"{_spell(bridge)}@{code}"
            arms[label], bridges[name] = replace(arms[label], bridge=name, script=str(path)), bridge
    return replace(experiment, arms=arms), bridges


def _spell(value: Any) -> str:
    """A bridge and its arguments, in words that are the same in every process."""
    if isinstance(value, partial):
        keywords = (f"{key}={_spell(argument)}" for key, argument in sorted(value.keywords.items()))
        return f"{_spell(value.func)}({', '.join([*map(_spell, value.args), *keywords])})"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_spell, value))}]"
    if isinstance(value, str | int | float | None):
        return repr(value)
    if "<" in (name := getattr(value, "__qualname__", "<")):
        raise UserError(
            "a bridge must be a top-level function or class, or a functools.partial of one with plain values"
        )
    return f"{value.__module__}.{name}".removeprefix("<run_path>.")


def _code(path: Path, found: dict[Path, str]) -> dict[Path, str]:
    """A file and the user's modules that it imports, without comments, docstring or the EXPERIMENT statement."""
    tree = ast.parse(path.read_bytes())
    statements = map(ast.unparse, tree.body[bool(ast.get_docstring(tree)) :])
    found[path] = "\n".join(line for line in statements if not line.startswith("EXPERIMENT = "))
    imported = [alias.name for node in ast.walk(tree) if isinstance(node, ast.Import) for alias in node.names]
    imported += [node.module or "" for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) and not node.level]
    for name in {name.partition(".")[0] for name in imported} - {"xpe", *sys.stdlib_module_names}:
        if spec := find_spec(name):
            folders = spec.submodule_search_locations
            for place in map(Path, folders or [str(spec.origin)]):
                if not {"site-packages", "dist-packages"} & set(place.parts):
                    for file in place.rglob("*.py") if folders else [place]:
                        if file.suffix == ".py" and file not in found:
                            _code(file, found)
    return found
