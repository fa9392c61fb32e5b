"""A user's own task: a TOML file that names a table and its columns. docs/own-data.md describes its keys."""

import tomllib
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from xpe.data.cache import data_dir
from xpe.data.order import in_order
from xpe.data.reading import values
from xpe.data.reading.cells import heading, other_columns
from xpe.data.reading.layout import Layout
from xpe.data.reading.times import DATE_ORDERS, check_time_format
from xpe.data.tables import Events, Texts
from xpe.data.user import translations
from xpe.data.user.splits import split_events, split_texts
from xpe.errors import UserError, check_choice, explained
from xpe.files import replacing
from xpe.settings import digest

KEYS = {  # those that a kind needs, and those that it may have
    "text": (("text", "label"), ("language", "sources", "id")),
    "transactions": (
        ("entity", "time"),
        ("categorical", "numeric", "next", "label", "decimal", "date_order", "time_format"),
    ),
}
ROLES = ("entity", "time", "text", "language", "label", "split")  # a row without one of these is left out
SHARED_KEYS = ("kind", "path", "hub", "subset", "split", "encoding")


@dataclass(frozen=True)
class TaskFile:
    kind: str
    path: str | None = None
    hub: str | None = None
    subset: str | None = None
    encoding: str = "utf-8-sig"
    split: str | None = None
    label: str | None = None
    text: str | None = None
    language: str | None = None
    sources: list[str] = field(default_factory=list)
    id: str | Literal[False] | None = None
    entity: str | None = None
    time: str | None = None
    categorical: list[str] = field(default_factory=list)
    numeric: list[str] = field(default_factory=list)
    next: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    time_format: str | None = None

    def __post_init__(self) -> None:
        if bool(self.path) == bool(self.hub) or (self.subset and not self.hub):
            raise UserError("it needs either path, or hub with an optional subset")
        if self.kind == "transactions" and bool(self.next) == bool(self.label):
            raise UserError("it needs either next or label")
        if self.sources and not self.language:
            raise UserError("sources needs a language column")
        check_choice("decimal", self.decimal or ".", values.DECIMALS)
        check_choice("date_order", self.date_order or "dmy", DATE_ORDERS)
        if self.time_format:
            check_time_format(self.time_format)
        inputs = filter(None, [self.text, self.entity, self.time, *self.categorical, *self.numeric])
        if self.label and heading(self.label) in map(heading, inputs):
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
        return Layout(headers, list(numeric), self.decimal, self.date_order, self.encoding, self.time_format)


def read(path: Path) -> TaskFile:
    with explained(f"cannot use the task file {path}"):
        return _parse(tomllib.loads(path.read_text("utf-8-sig")))


def load(path: Path) -> Texts | Events:
    task = read(path)
    file = path.parent / Path(task.path).expanduser() if task.path else _download(task)
    cells = task.layout.cells(file)
    frame = task.layout.clean(cells, task.hub or file)
    return _texts(task, frame, cells, file) if task.kind == "text" else _events(task, frame, cells, file)


def _events(task: TaskFile, frame: pd.DataFrame, cells: pd.DataFrame, file: Path) -> Events:
    layout, following = task.layout, f"categorical {heading(task.next)}" if task.next else None
    target = following or "label"
    with explained(f"cannot use {task.hub or file}"):
        frame, left_out = _complete_rows(frame, layout)
        frame = split_events(in_order(frame), target, layout.headers).reset_index(drop=True)
    coded, numeric, spellings = tuple(task.coded), tuple(layout.numeric), layout.spellings(target, cells)
    return Events(frame, coded, numeric, following, layout=layout, spellings=spellings, left_out=left_out)


def _texts(task: TaskFile, frame: pd.DataFrame, cells: pd.DataFrame, file: Path) -> Texts:
    layout = task.layout
    frame["unit"] = _units(task, frame, file)
    with explained(f"cannot use {task.hub or file}"):
        frame, left_out = _complete_rows(frame, layout)
        frame["language"] = frame["language"].map(layout.spellings("language", cells)) if task.language else "all"
        sources = _sources(task.sources, sorted(frame["language"].unique()))
        kept = split_texts(frame, sources, layout.headers).reset_index(drop=True)
    left_out["whose text or its translation is also in a later split"] = len(frame) - len(kept)
    unseen = sorted(set(kept.loc[kept["split"] == "test", "language"]) - set(sources))
    spellings = layout.spellings("label", cells)
    return Texts(kept, {"source": sources}, {"unseen": unseen}, layout=layout, spellings=spellings, left_out=left_out)


def _complete_rows(frame: pd.DataFrame, layout: Layout) -> tuple[pd.DataFrame, dict[str, int]]:
    """The rows that have a value for each role, and how many lacked each."""
    left_out = {}
    for name, header in layout.headers.items():
        missing = frame[name].isna() | (frame[name] == "")
        if missing.all():
            raise UserError(f"column {header!r} is empty")
        if name in ROLES:
            left_out[f"without {header}"] = int(missing.sum())
            frame = frame[~missing]
    return frame, left_out


def _units(task: TaskFile, frame: pd.DataFrame, file: Path) -> pd.Series:
    undeclared = (
        task.id is None and "language" in frame and frame.loc[frame["language"] != "", "language"].nunique() > 1
    )
    if undeclared and (names := other_columns(file, list(task.layout.headers.values()), task.encoding)):
        # The task's own columns come too, so that the same header and rows are found.
        others = replace(task.layout, headers=task.layout.headers | {f"other {name}": name for name in names})
        cells = others.cells(file)
        with explained(f"cannot use {task.hub or file}"):
            translations.refuse_unnamed_id(frame, cells[names])
    return translations.units(frame, by_position=undeclared)


def _parse(written: dict[str, Any]) -> TaskFile:
    settings = {key.lower(): value for key, value in written.items()}
    lists = [each.name for each in fields(TaskFile) if each.default_factory is list]
    for key, value in settings.items():
        check_choice("a key", key, [each.name for each in fields(TaskFile)])
        if key == "id" and value is False:
            continue
        items = value if key in lists and isinstance(value, list) else [value]
        if not all(isinstance(item, str) and item.strip() for item in items):
            raise UserError(f"{key} must be {'a list of names' if key in lists else 'a name'} in quotes, not {value!r}")
        settings[key] = [item.strip() for item in items] if key in lists else value.strip()
    kind = settings["kind"] = settings.get("kind", "").lower()
    check_choice("kind", kind, KEYS)
    needed, optional = KEYS[kind]
    if foreign := sorted(settings.keys() - {*needed, *optional, *SHARED_KEYS}):
        raise UserError(f"{foreign[0]} is not a key of a {kind} task")
    if absent := [key for key in needed if key not in settings]:
        raise UserError(f"a {kind} task needs {absent[0]}")
    return TaskFile(**settings)


def _sources(asked: list[str], languages: list[str]) -> list[str]:
    spelled = {language.casefold(): language for language in languages}
    for name in asked:
        check_choice("a source language", spelled.get(name.casefold(), name), languages)
    return sorted({spelled[name.casefold()] for name in asked}) or languages


def _download(task: TaskFile) -> Path:
    """A Hub data set as one file in the data folder, so that it stays the same and workers can be offline."""
    path = data_dir() / "hub" / f"{digest([task.hub, task.subset])}.parquet"
    if not path.exists():
        with explained(f"cannot download the data set {task.hub}"):
            import datasets

            frames = []
            for split, part in datasets.load_dataset(task.hub, task.subset).items():
                frames.append(frame := part.to_pandas())
                for name, feature in part.features.items():
                    if isinstance(feature, datasets.ClassLabel):  # −1, for a hidden label, becomes a missing one
                        frame[name] = frame[name].map(dict(enumerate(feature.names)))
                frame["split"] = frame.get("split", split)
        with replacing([path]) as (scratch,):
            pd.concat(frames).to_parquet(scratch, index=False)
    return path
