"""The tasks, by name or by the path of a task file."""

from functools import cache
from importlib import import_module
from pathlib import Path

from xpe.data import builtin
from xpe.data.tables import Events, Texts, content_hash
from xpe.errors import UserError, check_choice
from xpe.settings import Task, digest


@cache
def _load(name: str) -> tuple[Texts | Events, str]:
    if name in builtin.NAMES:
        table = import_module(f"xpe.data.builtin.{name}").load()
        return table, content_hash(table.frame)
    from xpe.data.user import taskfile

    table = taskfile.load(Path(name))
    return table, digest([table.content or content_hash(table.frame), list(table.frame), table.roles])


def identify(name: str) -> Task:
    """Download or read the task's data, and hash it."""
    file = Path(name).expanduser()
    if file.suffix.lower() != ".toml":
        check_choice("--task, unless it is a .toml file,", name, builtin.NAMES)
    path = None if name in builtin.NAMES else str(file.absolute())
    table, content = _load(path or name)
    left_out = "; ".join(f"{n:,} {reason}" for reason, n in table.left_out.items() if n)
    return Task(file.stem, table.kind, content, (), path, left_out)


def forget() -> None:
    """Read each task anew: a notebook outlives edits to its files."""
    _load.cache_clear()


def table_of(task: Task) -> Texts | Events:
    table, content = _load(task.path or task.name)
    if content != task.content:
        raise UserError(f"the data of {task.name} has changed since this run was planned")
    return table
