"""The modules beside a script. Python keeps one module of each name, but two scripts may each have a `helper`."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType


@dataclass
class _Neighbourhood:
    paths: list[str]  # a script's folder, and whatever the script added to sys.path
    modules: dict[str, ModuleType] = field(default_factory=dict)  # set aside while another script's are in use


_known: dict[Path, _Neighbourhood] = {}
_current: Path | None = None


@contextmanager
def loading(folder: Path) -> Iterator[None]:
    """As under `python script.py`, the folder comes first, and its modules are read as they are on disk now."""
    switch_to(folder)
    own = _known[folder]
    _take_modules(own.paths)
    before, bytecode = list(sys.path), sys.dont_write_bytecode
    sys.path[:0] = own.paths
    sys.dont_write_bytecode = True  # a cached copy misses an edit within the same second
    importlib.invalidate_caches()
    try:
        yield
    finally:
        added = [str(entry) for entry in dict.fromkeys(sys.path) if entry not in before]
        own.paths += added
        sys.path[:] = before + added  # last, so that a user's datasets.py cannot hide a library from xpe
        sys.dont_write_bytecode = bytecode


def switch_to(folder: Path) -> None:
    """Make imports find this folder's modules, and no other script's."""
    global _current
    if folder == _current:
        return
    if _current is not None:
        previous = _known[_current]
        previous.modules = _take_modules(previous.paths)
        for entry in previous.paths:
            _remove_last(entry)
    own = _known.setdefault(folder, _Neighbourhood([str(folder)]))
    sys.path += own.paths
    sys.modules.update(own.modules)
    _current = folder


def _remove_last(entry: str) -> None:
    places = [i for i, each in enumerate(sys.path) if each == entry]
    if places:
        del sys.path[places[-1]]


def _take_modules(paths: list[str]) -> dict[str, ModuleType]:
    """Remove from sys.modules those that were found through `paths`. Installed libraries and xpe stay."""
    folders = {Path(entry).resolve() for entry in paths if not entry.endswith(("site-packages", "dist-packages"))}
    names = {child.name.partition(".")[0] for folder in folders if folder.is_dir() for child in folder.iterdir()}
    own = {name for name in (names - {"xpe"}) & sys.modules.keys() if _found_in(sys.modules[name]) & folders}
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in own}


def _found_in(module: ModuleType) -> set[Path]:
    places = getattr(module, "__path__", None) or [getattr(module, "__file__", None) or ""]
    return {Path(place).parent.resolve() for place in places if place}
