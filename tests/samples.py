"""The example tables, and task files for changed copies of them."""

import json
import tomllib

import pandas as pd
from conftest import ROOT

from xpe.data import tasks

EXAMPLES = ROOT / "examples"


def example(name):
    """Its keys, and its table as text."""
    keys = tomllib.loads((EXAMPLES / f"{name}.toml").read_text())
    return keys, pd.read_csv(EXAMPLES / keys["path"], dtype=str, keep_default_na=False)


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {toml(each)}" for key, each in value.items()) + "}"
    return json.dumps(value)


def task_file(folder, keys, frame=None, **changes):
    if frame is not None:
        frame.to_csv(folder / keys["path"], index=False)
    lines = [f"{key} = {toml(value)}" for key, value in (keys | changes).items() if value is not None]
    (path := folder / "mine.toml").write_text("\n".join(lines))
    tasks._load.cache_clear()
    return str(path)


def load(*arguments, **changes):
    return tasks.table_of(tasks.identify(task_file(*arguments, **changes)))
