"""The keys of a task file. docs/own-data.md describes them."""

import tomllib
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

from xpe.data.order import SPLITS
from xpe.data.reading import values
from xpe.data.reading.headers import heading
from xpe.data.reading.layout import Layout
from xpe.data.reading.times import DATE_ORDERS, check_time_format
from xpe.data.user.splits import NAMES
from xpe.errors import UserError, check_choice, check_type, explained

KEYS = {  # those that a kind needs, and those that it may have
    "text": (("text", "label"), ("language", "sources", "id")),
    "transactions": (
        ("entity", "time"),
        ("categorical", "numeric", "next", "label", "decimal", "date_order", "time_format", "match_case", "split_by"),
    ),
}
SHARED_KEYS = ("kind", "path", "hub", "subset", "split", "encoding", "columns")
ROLES = ("entity", "time", "text", "language", "label", "split")  # a row without one of these is left out
ONE_OR_MORE = ("entity", "time", "text")


@dataclass(frozen=True)
class TaskFile:
    kind: str
    path: str | dict[str, str] | None = None
    hub: str | None = None
    subset: str | None = None
    encoding: str = "utf-8-sig"
    columns: list[str] = field(default_factory=list)
    split: str | None = None
    label: str | None = None
    text: str | list[str] | None = None
    language: str | None = None
    sources: list[str] = field(default_factory=list)
    id: str | Literal[False] | None = None
    entity: str | list[str] | None = None
    time: str | list[str] | None = None
    categorical: list[str] = field(default_factory=list)
    numeric: list[str] = field(default_factory=list)
    next: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    time_format: str | None = None
    match_case: bool | None = None
    split_by: str = "entity"

    def __post_init__(self) -> None:
        if bool(self.path) == bool(self.hub) or (self.subset and not self.hub):
            raise UserError("it needs either path, or hub with an optional subset")
        if self.kind == "transactions" and bool(self.next) == bool(self.label):
            raise UserError("it needs either next or label")
        if self.sources and not self.language:
            raise UserError("sources needs a language column")
        if isinstance(self.path, dict) and self.split:
            raise UserError("path names a file for each split, so leave out split")
        if isinstance(self.text, list) and len(self.text) > 2:
            raise UserError("text must be one column, or a pair")
        check_choice("decimal", self.decimal or ".", values.DECIMALS)
        check_choice("date_order", self.date_order or "dmy", DATE_ORDERS)
        check_choice("split_by", self.split_by, ("entity", "time"))
        if self.time_format:
            check_time_format(self.time_format)
        layout = self.layout
        roles = [name for name in layout.headers if name not in ("label", "split", "language", "id")]
        if self.label and heading(self.label) in {heading(each) for name in roles for each in layout.headers_of(name)}:
            raise UserError(f"the label {self.label!r} is also an input, which would give the answer away")

    @property
    def coded(self) -> dict[str, str]:
        """The categorical fields' columns in the frame, with their headers. The field to predict is one of them."""
        extra = [self.next] if self.next and heading(self.next) not in map(heading, self.categorical) else []
        return {f"categorical {heading(name)}": name for name in [*self.categorical, *extra]}

    @property
    def layout(self) -> Layout:
        numeric = {f"numeric {heading(name)}": name for name in self.numeric}
        headers = {role: name for role in (*ROLES, "id") if (name := getattr(self, role))} | self.coded | numeric
        spelling = self.decimal, self.date_order, self.encoding, self.time_format, self.columns, self.match_case
        return Layout(headers, list(numeric), *spelling)


def read(path: Path) -> TaskFile:
    with explained(f"cannot use the task file {path}"):
        return _parse(tomllib.loads(path.read_text("utf-8-sig")))


def _parse(written: dict[str, Any]) -> TaskFile:
    settings = {key.lower(): _value(key.lower(), value) for key, value in written.items()}
    kind = settings["kind"] = settings.get("kind", "").lower()
    check_choice("kind", kind, KEYS)
    needed, optional = KEYS[kind]
    if foreign := sorted(settings.keys() - {*needed, *optional, *SHARED_KEYS}):
        raise UserError(f"{foreign[0]} is not a key of a {kind} task")
    if absent := [key for key in needed if key not in settings]:
        raise UserError(f"a {kind} task needs {absent[0]}")
    return TaskFile(**settings)


def _value(key: str, value: Any) -> Any:
    check_choice("a key", key, [each.name for each in fields(TaskFile)])
    if key == "match_case":
        check_type(bool, match_case=value)
    if key == "match_case" or (key == "id" and value is False):
        return value
    if key == "path" and isinstance(value, dict):
        return _files(value)
    is_list = key in [each.name for each in fields(TaskFile) if each.default_factory is list]
    items = value if isinstance(value, list) and (is_list or (key in ONE_OR_MORE and value)) else [value]
    if not all(isinstance(item, str) and item.strip() for item in items):
        raise UserError(f"{key} must be {'a list of names' if is_list else 'a name'} in quotes, not {value!r}")
    items = [item.strip() for item in items]
    return items if is_list or len(items) > 1 else items[0]


def _files(table: dict[str, Any]) -> dict[str, str]:
    for name in table:
        check_choice("a split of path", NAMES.get(name.upper(), name), SPLITS)
    files = {NAMES[name.upper()]: _value("path", file) for name, file in table.items()}
    if len(files) < len(table) or "train" not in files:
        raise UserError("path must name a train file, and at most one file for each split")
    return {split: files[split] for split in SPLITS if split in files}
