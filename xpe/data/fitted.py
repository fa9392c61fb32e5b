"""What is learnt from a task's training split before any model is: classes, vocabularies, bins and scales."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from xpe.data.tables import Events, Texts

RARE = 10  # a value seen on fewer training events than this shares the code 0 with unknown values
MANY = 100  # a field with more values than this names things, such as merchants, which a model can learn by heart
BINS = 16
LARGEST = float(np.finfo(float).max)  # as a last edge, it gives missing numbers a bin of their own


@dataclass(frozen=True)
class Fitted:
    """It is saved with a run's weights, by these names."""

    classes: list[str]
    names: list[str] = field(default_factory=list)  # the classes, as the user writes them
    layout: dict[str, Any] = field(default_factory=dict)  # the fields of the task's `Layout`
    next: str | None = None  # as in `Events`
    binary: bool = False  # then the last class is the positive one: true, or else the rarer
    vocabularies: dict[str, list[str]] = field(default_factory=dict)  # field → its values, commonest first
    bins: list[list[float]] = field(default_factory=list)  # the edges for each numeric field
    scales: list[float] = field(default_factory=list)
    calendar: dict[str, int] = field(default_factory=dict)  # part of the time → its number of values

    @property
    def id_fields(self) -> list[int]:
        """The columns of the codes that `Recipe.id_dropout` hides."""
        fields = enumerate(self.vocabularies.items())
        return [i for i, (name, values) in fields if name != self.next and len(values) > MANY]

    @property
    def field_sizes(self) -> list[tuple[int, int]]:
        """For each column of `encode_events`' codes, how many values it takes and how wide its embedding is.

        A fresh embedding is noise in proportion to its width, so the predicted field gets most of the room.
        """
        named = [(len(values) + 1, 128 if name == self.next else 16) for name, values in self.vocabularies.items()]
        return named + [(len(edges) + 1, 4) for edges in self.bins] + [(n, 4) for n in self.calendar.values()]


def fit_texts(table: Texts) -> Fitted:
    return _fitted(table, sorted(table.frame.loc[table.frame["split"] == "train", "label"].unique()))


def fit_events(table: Events) -> Fitted:
    frame, train = table.frame, (table.frame["split"] == "train").to_numpy()

    def counts(name: str) -> pd.Series:
        found = frame[name][train].value_counts()
        found = found[found > 0].rename(str)
        return found.sort_index().sort_values(ascending=False, kind="stable")

    if table.next:
        classes = ["(other)", *counts(table.next).index.drop("", errors="ignore")[: table.classes - 1]]
    else:
        classes = sorted(counts("label").index, key=lambda name: name == "1")
    bins, scales = [], []
    for column in numeric_fields(frame, table.numeric):
        column = column[train]
        known = np.zeros(1) if np.isnan(column).all() else column[~np.isnan(column)]
        edges = np.unique(np.quantile(known, np.arange(1, BINS) / BINS)).tolist()
        if len(known) < len(column):
            edges.append(LARGEST)
        bins.append(edges)
        scales.append(float(np.median(np.abs(known))) or 1.0)
    seen = {name: counts(name) for name in table.categorical}
    return _fitted(
        table,
        classes,
        next=table.next,
        binary=table.binary,
        vocabularies={name: list(times.index[times >= RARE]) for name, times in seen.items()},
        bins=bins,
        scales=scales,
        calendar=_calendar(frame["time"][train]),
    )


def _calendar(times: pd.Series) -> dict[str, int]:
    """Days from an unnamed start still come in weeks. Plain numbers have no calendar."""
    if times.dtype.kind not in "Mm":
        return {}
    calendar = {"day_of_week": 7, "month": 12} if times.dtype.kind == "M" else {"day_of_week": 7}
    return calendar | ({"hour": 24} if len(np.unique(calendar_field(times, "hour"))) > 1 else {})


def calendar_field(times: pd.Series, name: str) -> np.ndarray:
    """Counted from 0."""
    dates = pd.Timestamp(0).as_unit("s") + times if times.dtype.kind == "m" else times
    return (getattr(dates.dt, name).to_numpy() - (name == "month")).astype(np.int8)


def numeric_fields(frame: pd.DataFrame, numeric: tuple[str, ...]) -> Iterator[np.ndarray]:
    """The numeric fields, then the days, or the plain time's units, since the entity's previous event (−1 at first)."""
    yield from (frame[name].to_numpy(float) for name in numeric)
    times = frame["time"].to_numpy()
    gap = np.diff(times, prepend=times[:1]) / (np.timedelta64(1, "D") if times.dtype.kind in "Mm" else 1)
    gap[entity_starts(frame)] = -1
    yield gap


def entity_starts(frame: pd.DataFrame) -> np.ndarray:
    return np.flatnonzero(np.diff(frame["entity"].astype("category").cat.codes.to_numpy(), prepend=-1))


def _fitted(table: Texts | Events, classes: list[str], **more: Any) -> Fitted:
    return Fitted(classes, [table.spellings.get(name, name) for name in classes], asdict(table.layout), **more)
