"""Settings out of a results folder's JSON. They are not checked again, so no later check locks them away."""

from typing import Any

from xpe.settings.arm import Arm
from xpe.settings.recipe import Recipe
from xpe.settings.run import Pretrained, Run, Setting, Task


def restore[T](kind: type[T], saved: dict[str, Any]) -> T:
    """A field that is newer than `saved` keeps its default."""
    restored = object.__new__(kind)
    vars(restored).update({name: _frozen(value) for name, value in saved.items()})
    return restored


def restore_setting(saved: dict[str, Any]) -> Setting:
    return restore(Setting, saved | _shared(saved))


def restore_run(saved: dict[str, Any]) -> Run:
    return restore(Run, saved | _shared(saved) | {"arm": restore(Arm, saved["arm"])})


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def _shared(saved: dict[str, Any]) -> dict[str, Any]:
    kinds: dict[str, type] = {"task": Task, "backbone": Pretrained, "recipe": Recipe}
    return {name: restore(kind, saved[name]) for name, kind in kinds.items()}
