"""Tables become arrays. Both testbeds take one form: sequences laid end to end, labelled at some positions."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from xpe.data.fitted import LARGEST, Fitted, calendar_field, entity_starts, fit_texts, numeric_fields
from xpe.data.order import SPLITS, ranks
from xpe.data.reading.distinct import codes_in
from xpe.data.reading.layout import PAIR
from xpe.data.tables import Events, Texts

IGNORE = -100  # the label of a position that predicts nothing


@dataclass(frozen=True, eq=False)
class Data:
    codes: np.ndarray  # (positions, fields): token ids, or an event's coded fields
    numbers: np.ndarray  # (positions, numeric fields)
    labels: np.ndarray  # (positions,). A text's label stands at its first position.
    sequences: dict[str, np.ndarray]  # split → (n, 3): first position, length, and earlier positions of its entity
    examples: pd.DataFrame  # the split, unit and part (language) of each labelled position, indexed by position
    groups: dict[str, list[str]]  # group → its parts
    fitted: Fitted
    classes: np.ndarray = field(default_factory=lambda: np.empty(0, int))  # (positions,): each event's own class
    first: np.ndarray = field(default_factory=lambda: np.empty(0, int))  # (positions,): where its entity begins
    truncated: int = 0  # texts that were cut to fit

    @property
    def is_text(self) -> bool:
        return "source" in self.groups

    def positions(self, split: str) -> np.ndarray:
        """Where a split's examples stand."""
        return self.examples.index[self.examples["split"] == split].to_numpy()


def encode_texts(table: Texts, groups: dict[str, list[str]], tokenizer: Any, length: int) -> Data:
    frame = table.rows_in_use(groups)
    rows, truncated = [], 0
    for start in range(0, len(frame), 4096):  # a tokenizer's output is far larger than its ids
        sides = text_sides(table, frame["text"].iloc[start : start + 4096], length)
        ids = tokenizer(*sides, return_attention_mask=False, return_token_type_ids=False, verbose=False)["input_ids"]
        for row, *text in zip(ids, *sides, strict=True):
            truncated += len(row) > length
            fitting = tokenizer(*text, truncation=True, max_length=length)["input_ids"] if len(row) > length else row
            rows.append(np.array(fitting if len(fitting) else [tokenizer.eos_token_id or 0], np.int32))
    lengths = np.array([len(row) for row in rows])
    starts = lengths.cumsum() - lengths
    whole = np.stack([starts, lengths, np.zeros_like(starts)], axis=1)
    fitted = fit_texts(table)
    labels = np.full(lengths.sum(), IGNORE)
    labels[starts] = pd.Index(fitted.classes).get_indexer(frame["label"])
    return Data(
        codes=np.concatenate(rows, dtype=np.int64)[:, None],
        numbers=np.empty((len(labels), 0), np.float32),
        labels=labels,
        sequences={split: whole[frame["split"] == split] for split in SPLITS},
        examples=frame[["split", "unit"]].assign(part=frame["language"]).set_index(starts),
        groups=groups,
        fitted=fitted,
        truncated=truncated,
    )


def text_sides(table: Texts, texts: pd.Series, length: int) -> list[list[str]]:
    """A tokenizer's arguments: the texts, or each side of their pairs, without what could never fit."""
    sides = [side for _, side in texts.str.partition(PAIR)[[0, 2]].items()] if table.layout.has_pairs else [texts]
    return [side.str.slice(0, 100 * length).tolist() for side in sides]


def encode_events(table: Events, fitted: Fitted, labelled: bool = True) -> Data:
    """Each position holds one event, and is labelled with its own class or with that of its entity's next event.

    New rows are not `labelled`: every position then predicts, an entity's last included.
    """
    frame = table.frame
    codes, numbers = _fields(table, fitted)
    starts = entity_starts(frame)
    lengths = np.diff(starts, append=len(frame))
    first, labels, splits = np.repeat(starts, lengths), np.zeros(len(frame), int), ranks(frame["split"])
    if labelled:
        labels = codes_in(fitted.classes, frame[table.next or "label"]).clip(min=0).astype(int)
    classes = labels if table.next else labels[:0]  # a label is never an input
    if labelled and table.next:
        labels, splits = np.roll(classes, -1), np.roll(splits, -1)  # a prediction is in the split of what it predicts
        labels[starts + lengths - 1], splits[starts + lengths - 1] = IGNORE, -1  # an entity's last predicts nothing
    examples = {
        "split": pd.Categorical.from_codes(splits, SPLITS),
        "unit": frame["entity"].array,
        "part": pd.Categorical.from_codes(np.zeros(len(frame), np.int8), ["unseen"]),
    }
    return Data(
        codes=codes,
        numbers=numbers,
        labels=labels,
        sequences=_stretches(first, splits),
        examples=pd.DataFrame(examples, copy=False)[splits >= 0],
        groups=table.groups(),
        fitted=fitted,
        classes=classes,
        first=first,
    )


def _fields(table: Events, fitted: Fitted) -> tuple[np.ndarray, np.ndarray]:
    """Each event's codes and numbers. They are filled in place, since a table may take much of the memory."""
    frame, n = table.frame, len(table.frame)
    codes, numbers = np.empty((n, len(fitted.field_sizes)), np.int32), np.empty((n, len(fitted.scales)), np.float32)
    columns = iter(codes.T)
    for name, values in fitted.vocabularies.items():
        next(columns)[:] = codes_in(values, frame[name]) + 1
    for i, (edges, column) in enumerate(zip(fitted.bins, numeric_fields(frame, table.numeric), strict=True)):
        next(columns)[:] = np.searchsorted(edges, column if edges[-1] == LARGEST else np.nan_to_num(column))
        numbers[:, i] = np.nan_to_num(column / fitted.scales[i], copy=False).clip(-1e30, 1e30)
    for name in fitted.calendar:
        next(columns)[:] = calendar_field(frame["time"], name)
    return codes, numbers


def _stretches(first: np.ndarray, splits: np.ndarray) -> dict[str, np.ndarray]:
    """Each entity's positions in each split."""
    starts = np.flatnonzero(np.r_[True, (first[1:] != first[:-1]) | (splits[1:] != splits[:-1])])
    lengths, earlier, ranks = np.diff(starts, append=len(first)), starts - first[starts], splits[starts]
    rows = np.stack([starts, lengths, earlier], axis=1)
    return {split: rows[ranks == rank] for rank, split in enumerate(SPLITS)}
