"""Hashes of settings. A field at its default is left out, so a new field moves no existing id."""

import hashlib
import json
from dataclasses import fields, is_dataclass
from typing import Any


def differences(settings: Any) -> dict[str, Any]:
    """The fields that identify a dataclass and are not at their default."""
    identifying = [each for each in fields(settings) if each.compare]
    return {
        each.name: getattr(settings, each.name) for each in identifying if getattr(settings, each.name) != each.default
    }


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(_plain(value), sort_keys=True).encode()).hexdigest()[:16]


def _plain(item: Any) -> Any:
    if is_dataclass(item):
        return {name: _plain(value) for name, value in differences(item).items()}
    if isinstance(item, list | tuple):
        return [_plain(value) for value in item]
    return float(item) if isinstance(item, int) else item  # 2 and 2.0 are one setting
