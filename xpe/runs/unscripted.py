"""Bridges that have no script, such as those of a notebook's cell. They are named after their code, and pickled."""

import dis
import hashlib
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from xpe.errors import UserError, explained
from xpe.files import write
from xpe.settings import digest

SUFFIX = ".pickle"


def keep(bridge: Callable[..., Any], folder: Path) -> tuple[str, Path]:
    """The bridge's name, and the file from which another process can load it."""
    inner = bridge.func if isinstance(bridge, partial) else bridge
    label = getattr(inner, "__name__", type(inner).__name__)
    with explained(f"cannot use the bridge {label}"):
        code = digest(list(_parts(bridge, set())))
        if not (path := folder / f"{code}{SUFFIX}").exists():
            write(path, cloudpickle.dumps(bridge))
    return f"{label}@{code}", path


def load(path: Path) -> Callable[..., Any]:
    with explained(f"cannot load the bridge in {path}"):
        return cloudpickle.loads(path.read_bytes())


def _parts(value: Any, seen: set[int]) -> Iterator[str]:
    """All that a value's behaviour depends on, in words that are the same in every kernel."""
    yield type(value).__name__
    if isinstance(value, str | bytes | int | float | complex | range | slice | None) or value is Ellipsis:
        yield repr(value)
    elif isinstance(value, set | frozenset):
        yield from sorted(repr(list(_parts(each, seen))) for each in value)
    elif isinstance(value, list | tuple | dict):
        yield str(len(value))
        for each in value.items() if isinstance(value, dict) else value:
            yield from _parts(each, seen)
    elif isinstance(value, CodeType):
        yield from _parts([value.co_code, value.co_consts, value.co_names, value.co_varnames], seen)
    elif isinstance(value, partial):
        yield from _parts([value.func, value.args, sorted(value.keywords.items())], seen)
    elif isinstance(value, staticmethod | classmethod | property):
        yield from _parts(value.fget if isinstance(value, property) else value.__func__, seen)
    elif isinstance(value, ModuleType):
        yield from (value.__name__, _own_source(value))
    elif hasattr(value, "__array__") and not isinstance(value, type):
        yield from _parts((value.detach() if hasattr(value, "detach") else value).tolist(), seen)
    elif isinstance(value, FunctionType | type) and not _installed(value):
        yield value.__name__
        if id(value) not in seen:
            seen.add(id(value))
            yield from _parts(_contents(value), seen)
    elif callable(value) and hasattr(value, "__name__"):
        yield f"{getattr(value, '__module__', '')}.{value.__name__}"
    elif type(value).__name__ in ("dtype", "device"):
        yield str(value)
    else:
        raise UserError(f"it uses a {type(value).__name__} that was made outside it; make that inside the bridge")


def _contents(value: FunctionType | type) -> list[Any]:
    if isinstance(value, type):
        own = vars(value).items()
        return [value.__bases__, {name: each for name, each in own if not name.startswith("_") or callable(each)}]
    used = {name: value.__globals__[name] for name in sorted(_names(value.__code__)) if name in value.__globals__}
    closed = [cell.cell_contents for cell in value.__closure__ or ()]
    return [value.__code__, value.__defaults__, value.__kwdefaults__, used, closed]


def _names(code: CodeType) -> set[str]:
    own = {each.argval for each in dis.get_instructions(code) if each.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    return own.union(*(_names(each) for each in code.co_consts if isinstance(each, CodeType)))


def _installed(value: Any) -> bool:
    module = value if isinstance(value, ModuleType) else sys.modules.get(value.__module__)
    if module is None or module.__name__ == "__main__":
        return False
    folders = set(Path(getattr(module, "__file__", None) or "").parts)
    top = module.__name__.partition(".")[0]
    return top in (*sys.stdlib_module_names, "xpe") or bool(folders & {"site-packages", "dist-packages"})


def _own_source(module: ModuleType) -> str:
    file = None if _installed(module) else getattr(module, "__file__", None)
    return hashlib.sha256(Path(file).read_bytes()).hexdigest() if file else ""
