"""Tables become arrays. Both testbeds take one form: sequences laid end to end, labelled at some positions."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from xpe.data.fitted import LARGEST, Fitted, fit_texts, numeric_fields
from xpe.data.order import SPLITS
from xpe.data.tables import Events, Texts

IGNORE = -100  # the label of a position that predicts nothing


@dataclass(frozen=True, eq=False)
class Data:
    codes: np.ndarray  # (positions, fields): token ids, or an event's coded fields
    numbers: np.ndarray  # (positions, numeric fields)
    labels: np.ndarray  # (positions,). A text's label stands at its first position.
    sequences: dict[str, np.ndarray]  # split → (n, 2): first position and length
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
        texts = frame["text"].iloc[start : start + 4096].str.slice(0, 100 * length).tolist()
        ids = tokenizer(texts, return_attention_mask=False, return_token_type_ids=False, verbose=False)["input_ids"]
        for text, row in zip(texts, ids, strict=True):
            truncated += len(row) > length
            fitting = tokenizer(text, truncation=True, max_length=length)["input_ids"] if len(row) > length else row
            rows.append(np.array(fitting if len(fitting) else [tokenizer.eos_token_id or 0], np.int32))
    lengths = np.array([len(row) for row in rows])
    starts = lengths.cumsum() - lengths
    fitted = fit_texts(table)
    labels = np.full(lengths.sum(), IGNORE)
    labels[starts] = pd.Index(fitted.classes).get_indexer(frame["label"])
    return Data(
        codes=np.concatenate(rows, dtype=np.int64)[:, None],
        numbers=np.empty((len(labels), 0), np.float32),
        labels=labels,
        sequences=_by_split(starts, lengths, frame["split"].to_numpy()),
        examples=frame[["split", "unit"]].assign(part=frame["language"]).set_index(starts),
        groups=groups,
        fitted=fitted,
        truncated=truncated,
    )


def encode_events(table: Events, fitted: Fitted, labelled: bool = True) -> Data:
    """Each position holds one event, and is labelled with its own class or with that of its entity's next event.

    New rows are not `labelled`: every position then predicts, an entity's last included.
    """
    frame, numbers = table.frame, numeric_fields(table.frame, table.numeric)
    codes = [pd.Index(values).get_indexer(frame[name]) + 1 for name, values in fitted.vocabularies.items()]
    for edges, column in zip(fitted.bins, numbers.T, strict=True):
        codes.append(np.searchsorted(edges, column if edges[-1] == LARGEST else np.nan_to_num(column)))
    for name in fitted.calendar:
        part = getattr(frame["time"].dt, name)
        codes.append(part - 1 if name == "month" else part)
    starts = np.flatnonzero(frame["entity"] != frame["entity"].shift())
    lengths = np.diff(starts, append=len(frame))
    first, labels = np.repeat(starts, lengths), np.zeros(len(frame), int)
    if labelled:
        labels = pd.Index(fitted.classes).get_indexer(frame[table.next or "label"]).clip(min=0)
    classes = labels if table.next else labels[:0]  # a label is never an input
    if labelled and table.next:
        labels, lengths = np.roll(classes, -1), lengths - 1
        labels[starts + lengths] = IGNORE  # an entity's last event predicts nothing
    examples = frame[["split"]].assign(unit=frame["entity"], part="unseen").reset_index(drop=True)
    return Data(
        codes=np.stack(codes, axis=1),
        numbers=np.nan_to_num(numbers / fitted.scales).clip(-1e30, 1e30).astype(np.float32),
        labels=labels,
        sequences=_by_split(starts, lengths, frame["split"].iloc[starts].to_numpy()),
        examples=examples[labels != IGNORE],
        groups=table.groups(),
        fitted=fitted,
        classes=classes,
        first=first,
    )


def _by_split(starts: np.ndarray, lengths: np.ndarray, splits: np.ndarray) -> dict[str, np.ndarray]:
    return {split: np.stack([starts, lengths], axis=1)[(splits == split) & (lengths > 0)] for split in SPLITS}
