"""The tasks, by name."""

from functools import cache
from importlib import import_module

from xpe.data.tables import Events, Texts, content_hash
from xpe.errors import UserError
from xpe.settings import Task


@cache
def _load(name: str) -> tuple[Texts | Events, str]:
    table = import_module(f"xpe.data.{name}").load()
    return table, content_hash(table.frame)


def identify(name: str, languages: tuple[str, ...] = ()) -> Task:
    """Download the task's data if need be, and hash it."""
    table, content = _load(name)
    return Task(name, "text" if isinstance(table, Texts) else "transactions", content, languages)


def table_of(task: Task) -> Texts | Events:
    table, content = _load(task.name)
    if content != task.content:
        raise UserError(f"the data of {task.name} has changed since this run was planned")
    return table
