"""A user's own task: from its task file to its table."""

from dataclasses import asdict, replace
from pathlib import Path

import pandas as pd

from xpe.data.cache import cached, data_dir
from xpe.data.order import SPLITS, in_order
from xpe.data.reading import values
from xpe.data.reading.distinct import as_categories
from xpe.data.reading.headers import heading
from xpe.data.reading.layout import Layout
from xpe.data.tables import Events, Origin, Texts, content_hash
from xpe.data.user import translations
from xpe.data.user.keys import ROLES, TaskFile, read
from xpe.data.user.splits import named, split_events, split_texts
from xpe.errors import UserError, check_choice, explained
from xpe.files import replacing
from xpe.settings import digest

CACHE_ABOVE = 10**7  # bytes; a smaller file of transactions is read again in a second or two
Source = Path | dict[str, Path]


def load(path: Path) -> Texts | Events:
    task = read(path)
    source: Source
    if isinstance(task.path, dict):
        source = {split: path.parent / Path(file).expanduser() for split, file in task.path.items()}
    else:
        source = path.parent / Path(task.path).expanduser() if task.path else _download(task)
    return _texts(task, source) if task.kind == "text" else _events(task, source, path)


def _files(source: Source) -> list[Path]:
    return [source] if isinstance(source, Path) else list(source.values())


def _origin(task: TaskFile, source: Source) -> str:
    return task.hub or " and ".join(map(str, _files(source)))


def _clean(task: TaskFile, source: Source, spelt: list[str]) -> tuple[pd.DataFrame, dict[str, dict[str, str]]]:
    """Every row's clean values, and how the files write those of the columns `spelt`."""
    layout = task.layout
    cells = layout.cells(source)
    frame = layout.clean(cells, _origin(task, source))
    if not isinstance(source, Path):
        splits = pd.Categorical.from_codes(frame.index // values.ROWS - 1, [split.upper() for split in SPLITS])
        frame["split"] = splits.astype("str") if task.kind == "text" else splits
    return frame, {name: layout.spellings(name, cells) for name in spelt if name in layout.headers}


def _events(task: TaskFile, source: Source, path: Path) -> Events:
    following = f"categorical {heading(task.next)}" if task.next else None
    target, layout, files = following or "label", task.layout, _files(source)

    def prepare() -> pd.DataFrame:
        frame, spellings = _clean(task, source, [target])
        with explained(f"cannot use {_origin(task, source)}"):
            frame, left_out = _complete_rows(frame, layout)
            frame = in_order(frame)
            frame = split_events(frame, target, task.split_by == "time", layout.titles).reset_index(drop=True)
        frame.attrs = {"spellings": spellings[target], "left_out": left_out, "content": content_hash(frame)}
        return frame

    if all(file.is_file() for file in files) and sum(file.stat().st_size for file in files) > CACHE_ABOVE:
        changed = [str(file.stat().st_ctime_ns) for file in files]  # which no copy can set back
        frame = cached(f"own-{digest(str(path.resolve()))}", files, prepare, repr(asdict(task)), changed)
    else:
        frame = prepare()
    about, frame.attrs = frame.attrs, {}
    for name in frame.select_dtypes("category"):
        frame[name] = as_categories(frame[name])
    return Events(frame, tuple(task.coded), tuple(layout.numeric), following, layout=layout, **about)


def _texts(task: TaskFile, source: Source) -> Texts:
    layout = task.layout
    frame, spellings = _clean(task, source, ["label", "language"])
    frame["unit"] = _units(task, frame, source)
    with explained(f"cannot use {_origin(task, source)}"):
        frame, left_out = _complete_rows(frame, layout)
        frame["language"] = frame["language"].map(spellings["language"]) if task.language else "all"
        sources = _sources(task.sources, sorted(frame["language"].unique()))
        kept, more = split_texts(frame, sources, layout.titles)
    targets = {"unseen": sorted(set(kept.loc[kept["split"] == "test", "language"]) - set(sources))}
    about = Origin(layout=layout, spellings=spellings["label"], left_out=left_out | more)
    return Texts(kept.reset_index(drop=True), {"source": sources}, targets, **vars(about))


def _complete_rows(frame: pd.DataFrame, layout: Layout) -> tuple[pd.DataFrame, dict[str, int]]:
    """The rows that have a value for each role, with their splits in our words, and how many lacked each."""
    left_out = {}
    for name, title in layout.titles.items():
        missing = frame[name].isna() | (frame[name] == "")
        if missing.all():
            raise UserError(f"column {title!r} is empty")
        if name in ROLES:
            left_out[f"without {title}"] = int(missing.sum())
            frame = frame[~missing] if missing.any() else frame
    if "split" in frame:
        frame = frame.assign(split=named(frame["split"], layout.titles.get("split", "")))
    return frame, left_out


def _units(task: TaskFile, frame: pd.DataFrame, source: Source) -> pd.Series:
    layout = task.layout
    several = "language" in frame and frame.loc[frame["language"] != "", "language"].nunique() > 1
    if undeclared := several and task.id is None:
        each = [layout.reader(file).other_columns(layout.names) for file in _files(source)]
        if names := [name for name in each[0] if all(name in others for others in each)]:
            # The task's own columns come too, so that the same header and rows are found.
            cells = replace(layout, headers=layout.headers | {f"other {name}": name for name in names}).cells(source)
            with explained(f"cannot use {_origin(task, source)}"):
                translations.refuse_unnamed_id(frame, cells[names])
    return translations.units(frame, by_position=undeclared)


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
