"""A finished run's predictions for new rows."""

import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from xpe.data.encode import Data, encode_events
from xpe.data.fitted import Fitted
from xpe.data.order import in_order
from xpe.data.reading.layout import Layout
from xpe.data.tables import Events, Texts
from xpe.data.user import keys
from xpe.errors import UserError
from xpe.model import hub
from xpe.model.hardware import choose
from xpe.model.weights import unpack
from xpe.settings import Run
from xpe.training.inputs import backbone_for, room, tokenised
from xpe.training.passes import Passes


def predictions(
    run_dir: Path, file: Path, device: str = "auto", precision: str = "auto", **spelling: Any
) -> pd.DataFrame:
    """For each row of `file`, in its order: its number, the likeliest class, and each class's probability."""
    learner, fitted = unpack(run_dir)
    run = learner.run
    layout = replace(_layout(run, fitted), **{key: value for key, value in spelling.items() if value})
    if spelling.get("date_order") and not spelling.get("time_format"):
        layout = replace(layout, time_format=None)
    hub.check_unchanged(run.backbone)
    frame = layout.clean(_cells(layout, file), file).assign(split="test")
    rows, data = (_texts if run.task.kind == "text" else _events)(run, frame, fitted)
    hardware = choose(device, precision)
    _, log_p = Passes(run, backbone_for(run, hardware), data).predict(learner.to(hardware.device), "test")
    if data.truncated:
        print(f"Texts truncated to fit: {data.truncated:,}.", file=sys.stderr)
    if len(rows) < len(frame):
        print(f"Rows without an entity or a time, left blank: {len(frame) - len(rows):,}.", file=sys.stderr)
    result = pd.DataFrame(np.exp(log_p, dtype=float), rows, [f"p_{name}" for name in fitted.names])
    result.insert(0, "prediction", np.array(fitted.names)[log_p.argmax(axis=1)])
    return result.reindex(frame.index).rename_axis("row").reset_index()


def _cells(layout: Layout, file: Path) -> pd.DataFrame:
    """The task's files may have no header where this one has, or the same columns without the label's."""
    if layout.columns:
        for columns in ([], layout.columns):
            with suppress(UserError):
                return replace(layout, columns=columns).cells(file)
        layout = replace(layout, columns=[name for name in layout.columns if name in layout.names])
    return layout.cells(file)


def _layout(run: Run, fitted: Fitted) -> Layout:
    """The run's input columns, spelt as its task file says now, or as it said then if the file is gone."""
    trained = Layout(**fitted.layout)
    inputs = {
        name: header for name, header in trained.headers.items() if name not in ("label", "language", "split", "id")
    }
    if not (run.task.path and Path(run.task.path).exists()):
        return replace(trained, headers=inputs)
    current = replace(keys.read(Path(run.task.path)).layout, headers=trained.headers, numeric=trained.numeric)
    if current != trained:
        print(f"{run.task.path} spells its values otherwise than when this run was trained on it.", file=sys.stderr)
    return replace(current, headers=inputs)


def _texts(run: Run, frame: pd.DataFrame, fitted: Fitted) -> tuple[pd.Index, Data]:
    table = Texts(frame.assign(language="", unit="", label=""), {}, {}, layout=Layout(**fitted.layout))
    return frame.index, tokenised(table, {"source": [""]}, run.backbone, room(run))


def _events(run: Run, frame: pd.DataFrame, fitted: Fitted) -> tuple[pd.Index, Data]:
    usable = in_order(frame[(frame["entity"] != "") & frame["time"].notna()])
    if usable.empty:
        raise UserError("no row has both an entity and a time")
    table = Events(usable, tuple(fitted.vocabularies), tuple(fitted.layout["numeric"]), fitted.next)
    return usable.index, encode_events(table, fitted, labelled=False)
