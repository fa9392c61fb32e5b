"""Tables become arrays. Both testbeds take one form: sequences laid end to end, labelled at some positions."""

from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from xpe.data.tables import SPLITS, Events, Texts

IGNORE = -100  # the label of a position that predicts nothing
RARE = 10  # a value seen on fewer training events than this shares the code 0 with unknown values
BINS = 16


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
    truncated: int = 0  # texts that were cut to fit


def encode_texts(table: Texts, groups: dict[str, list[str]], tokenizer: Any, length: int) -> Data:
    """Tokenise the source languages' train and dev rows, and every group's test rows."""
    frame = table.frame
    scored = frame["language"].isin(set(chain(*groups.values()))) & (frame["split"] == "test")
    frame = frame[scored | frame["language"].isin(groups["source"])]
    texts = frame["text"].tolist()
    ids = tokenizer(texts, return_attention_mask=False, return_token_type_ids=False, verbose=False)["input_ids"]
    long = [i for i, row in enumerate(ids) if len(row) > length]
    for i in long:
        ids[i] = tokenizer(texts[i], truncation=True, max_length=length)["input_ids"]
    lengths = np.array([len(row) for row in ids])
    starts = lengths.cumsum() - lengths
    classes = sorted(table.frame.loc[table.frame["split"] == "train", "label"].unique())
    labels = np.full(lengths.sum(), IGNORE)
    labels[starts] = pd.Index(classes).get_indexer(frame["label"])
    return Data(
        codes=np.fromiter(chain(*ids), np.int64)[:, None],
        numbers=np.empty((len(labels), 0), np.float32),
        labels=labels,
        sequences=_by_split(starts, lengths, frame["split"].to_numpy()),
        examples=frame[["split", "unit"]].assign(part=frame["language"]).set_index(starts),
        groups=groups,
        fitted={"classes": classes},
        truncated=len(long),
    )


def fit_events(table: Events) -> dict[str, Any]:
    """Vocabularies (commonest first), quantile bins and scales, from the training entities alone."""
    train = table.frame[table.frame["split"] == "train"]
    counts = {
        name: train[name].value_counts().sort_index().sort_values(ascending=False, kind="stable")
        for name in table.categorical
    }
    numbers = _numbers(train, table.numeric)
    return {
        "next": table.next,
        "classes": ["other", *counts[table.next].index.drop("", errors="ignore")[: table.classes - 1]],
        "vocabularies": {name: list(seen.index[seen >= RARE]) for name, seen in counts.items()},
        "bins": [np.unique(np.quantile(column, np.arange(1, BINS) / BINS)).tolist() for column in numbers.T],
        "scales": [float(np.median(np.abs(column))) or 1.0 for column in numbers.T],
    }


def encode_events(table: Events, fitted: dict[str, Any]) -> Data:
    """Each position holds one event, and is labelled with the class of the same entity's next event."""
    frame, numbers = table.frame, _numbers(table.frame, table.numeric)
    codes = [pd.Index(values).get_indexer(frame[name]) + 1 for name, values in fitted["vocabularies"].items()]
    codes += [np.searchsorted(edges, column) for edges, column in zip(fitted["bins"], numbers.T, strict=True)]
    codes += [frame["time"].dt.day_of_week, frame["time"].dt.month - 1]
    starts = np.flatnonzero(frame["entity"] != frame["entity"].shift())
    lengths = np.diff(starts, append=len(frame)) - 1  # an entity's last event predicts nothing
    classes = pd.Index(fitted["classes"][1:]).get_indexer(frame[table.next]) + 1
    labels = np.roll(classes, -1)
    labels[starts + lengths] = IGNORE
    examples = frame[["split"]].assign(unit=frame["entity"], part="unseen").reset_index(drop=True)
    return Data(
        codes=np.stack(codes, axis=1),
        numbers=(numbers / fitted["scales"]).astype(np.float32),
        labels=labels,
        sequences=_by_split(starts, lengths, frame["split"].iloc[starts].to_numpy()),
        examples=examples[labels != IGNORE],
        groups={"unseen": ["unseen"]},
        fitted=fitted,
        classes=classes,
    )


def field_sizes(fitted: dict[str, Any]) -> list[tuple[int, int]]:
    """For each column of `encode_events`' codes, how many values it takes and how wide its embedding is.

    A fresh embedding is noise in proportion to its width, so the predicted field gets most of the room.
    """
    named = [
        (len(values) + 1, 128 if name == fitted["next"] else 16) for name, values in fitted["vocabularies"].items()
    ]
    return named + [(len(edges) + 1, 4) for edges in fitted["bins"]] + [(7, 4), (12, 4)]


def _numbers(frame: pd.DataFrame, numeric: tuple[str, ...]) -> np.ndarray:
    """The numeric fields, then the days since the entity's previous event (−1 for its first)."""
    gap = frame.groupby("entity", sort=False)["time"].diff() / pd.Timedelta(days=1)
    return np.column_stack([frame[list(numeric)].to_numpy(float), gap.fillna(-1)])


def _by_split(starts: np.ndarray, lengths: np.ndarray, splits: np.ndarray) -> dict[str, np.ndarray]:
    return {split: np.stack([starts, lengths], axis=1)[(splits == split) & (lengths > 0)] for split in SPLITS}
