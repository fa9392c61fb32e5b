"""Tables become arrays. Both testbeds take one form: sequences laid end to end, labelled at some positions."""

from dataclasses import asdict, dataclass, field
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from xpe.data.tables import SPLITS, Events, Texts

IGNORE = -100  # the label of a position that predicts nothing
RARE = 10  # a value seen on fewer training events than this shares the code 0 with unknown values
BINS = 16
LARGEST = float(np.finfo(float).max)  # as a last edge, it gives missing numbers a bin of their own


@dataclass(frozen=True, eq=False)
class Data:
    codes: np.ndarray  # (positions, fields): token ids, or an event's coded fields
    numbers: np.ndarray  # (positions, numeric fields)
    labels: np.ndarray  # (positions,). A text's label stands at its first position.
    sequences: dict[str, np.ndarray]  # split → (n, 2): first position and length
    examples: pd.DataFrame  # the split, unit and part (language) of each labelled position, indexed by position
    groups: dict[str, list[str]]  # group → its parts
    fitted: dict[str, Any]  # classes, vocabularies, bins and scales; saved with the weights
    classes: np.ndarray = field(default_factory=lambda: np.empty(0, int))  # (positions,): each event's own class
    first: np.ndarray = field(default_factory=lambda: np.empty(0, int))  # (positions,): where its entity begins
    truncated: int = 0  # texts that were cut to fit


def encode_texts(table: Texts, groups: dict[str, list[str]], tokenizer: Any, length: int) -> Data:
    """Tokenise the source languages' train and dev rows, and every group's test rows."""
    frame = table.frame
    scored = frame["language"].isin(set(chain(*groups.values()))) & (frame["split"] == "test")
    frame = frame[scored | frame["language"].isin(groups["source"])]
    rows, truncated = [], 0
    for start in range(0, len(frame), 4096):  # a tokenizer's output is far larger than its ids
        texts = frame["text"].iloc[start : start + 4096].str.slice(0, 100 * length).tolist()
        ids = tokenizer(texts, return_attention_mask=False, return_token_type_ids=False, verbose=False)["input_ids"]
        for text, row in zip(texts, ids, strict=True):
            truncated += len(row) > length
            fitting = tokenizer(text, truncation=True, max_length=length)["input_ids"] if len(row) > length else row
            rows.append(np.array(fitting if len(fitting) else [tokenizer.eos_token_id or 0], np.int32))
    lengths = np.array([len(row) for row in rows])
    starts = lengths.cumsum() - lengths
    classes = sorted(table.frame.loc[table.frame["split"] == "train", "label"].unique())
    labels = np.full(lengths.sum(), IGNORE)
    labels[starts] = pd.Index(classes).get_indexer(frame["label"])
    return Data(
        codes=np.concatenate(rows, dtype=np.int64)[:, None],
        numbers=np.empty((len(labels), 0), np.float32),
        labels=labels,
        sequences=_by_split(starts, lengths, frame["split"].to_numpy()),
        examples=frame[["split", "unit"]].assign(part=frame["language"]).set_index(starts),
        groups=groups,
        fitted=_described(table, classes),
        truncated=truncated,
    )


def fit_events(table: Events) -> dict[str, Any]:
    """Classes, vocabularies (commonest first), quantile bins and scales, from the training entities alone."""
    train = table.frame[table.frame["split"] == "train"]

    def counts(name: str) -> pd.Series:
        return train[name].value_counts().sort_index().sort_values(ascending=False, kind="stable")

    if table.next:
        classes = ["(other)", *counts(table.next).index.drop("", errors="ignore")[: table.classes - 1]]
    else:  # the last is a binary label's positive class: true, or else the rarer
        classes = sorted(counts("label").index, key=lambda name: name == "1")
    bins, scales = [], []
    for column in _numbers(train, table.numeric).T:
        known = column[~np.isnan(column)] if not np.isnan(column).all() else np.zeros(1)
        edges = np.unique(np.quantile(known, np.arange(1, BINS) / BINS)).tolist()
        bins.append(edges + [LARGEST] * (len(known) < len(column)))
        scales.append(float(np.median(np.abs(known))) or 1.0)
    return _described(table, classes) | {
        "next": table.next,
        "binary": not table.next and len(classes) == 2,
        "vocabularies": {name: list((seen := counts(name)).index[seen >= RARE]) for name in table.categorical},
        "bins": bins,
        "scales": scales,
        "calendar": {"day_of_week": 7, "month": 12} | ({"hour": 24} if train["time"].dt.hour.nunique() > 1 else {}),
    }


def encode_events(table: Events, fitted: dict[str, Any], labelled: bool = True) -> Data:
    """Each position holds one event, and is labelled with its own class or with that of its entity's next event.

    New rows are not `labelled`: every position then predicts, an entity's last included.
    """
    frame, numbers = table.frame, _numbers(table.frame, table.numeric)
    codes = [pd.Index(values).get_indexer(frame[name]) + 1 for name, values in fitted["vocabularies"].items()]
    for edges, column in zip(fitted["bins"], numbers.T, strict=True):
        codes.append(np.searchsorted(edges, column if edges[-1] == LARGEST else np.nan_to_num(column)))
    codes += [getattr(frame["time"].dt, name) - (name == "month") for name in fitted["calendar"]]
    starts = np.flatnonzero(frame["entity"] != frame["entity"].shift())
    lengths = np.diff(starts, append=len(frame))
    first, labels = np.repeat(starts, lengths), np.zeros(len(frame), int)
    if labelled:
        labels = pd.Index(fitted["classes"]).get_indexer(frame[table.next or "label"]).clip(min=0)
    classes = labels if table.next else labels[:0]  # a label is never an input
    if labelled and table.next:
        labels, lengths = np.roll(classes, -1), lengths - 1
        labels[starts + lengths] = IGNORE  # an entity's last event predicts nothing
    examples = frame[["split"]].assign(unit=frame["entity"], part="unseen").reset_index(drop=True)
    return Data(
        codes=np.stack(codes, axis=1),
        numbers=np.nan_to_num(numbers / fitted["scales"]).clip(-1e30, 1e30).astype(np.float32),
        labels=labels,
        sequences=_by_split(starts, lengths, frame["split"].iloc[starts].to_numpy()),
        examples=examples[labels != IGNORE],
        groups={"unseen": ["unseen"]},
        fitted=fitted,
        classes=classes,
        first=first,
    )


def field_sizes(fitted: dict[str, Any]) -> list[tuple[int, int]]:
    """For each column of `encode_events`' codes, how many values it takes and how wide its embedding is.

    A fresh embedding is noise in proportion to its width, so the predicted field gets most of the room.
    """
    named = [
        (len(values) + 1, 128 if name == fitted["next"] else 16) for name, values in fitted["vocabularies"].items()
    ]
    return named + [(len(edges) + 1, 4) for edges in fitted["bins"]] + [(n, 4) for n in fitted["calendar"].values()]


def _described(table: Texts | Events, classes: list[str]) -> dict[str, Any]:
    """What it takes to read new rows, and to name their classes as the user does."""
    names = [table.spellings.get(name, name) for name in classes]
    return {"classes": classes, "names": names, "layout": asdict(table.layout)}


def _numbers(frame: pd.DataFrame, numeric: tuple[str, ...]) -> np.ndarray:
    """The numeric fields, then the days since the entity's previous event (−1 for its first)."""
    gap = frame.groupby("entity", sort=False)["time"].diff() / pd.Timedelta(days=1)
    return np.column_stack([frame[list(numeric)].to_numpy(float), gap.fillna(-1)])


def _by_split(starts: np.ndarray, lengths: np.ndarray, splits: np.ndarray) -> dict[str, np.ndarray]:
    return {split: np.stack([starts, lengths], axis=1)[(splits == split) & (lengths > 0)] for split in SPLITS}
