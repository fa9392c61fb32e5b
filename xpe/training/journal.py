"""What runs say while they train: TensorBoard logs, and the progress that `xpe status` reads."""

import os
import platform
import re
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np

from xpe.files import write_json
from xpe.runs.store import PROGRESS, Progress, Store
from xpe.settings import Run
from xpe.training.member import Member

POINTS = 250  # of a run's training loss, at most


class Journal:
    def __init__(self, store: Store, labels: Mapping[str, str]) -> None:
        self.store, self.labels = store, labels  # run id → "table: arm"
        self.written: dict[str, int] = {}  # run id → the steps that its log has

    def note(self, member: Member, schedule: Callable[[int], float]) -> None:
        """Catch up with the member. This reads its losses back from the device, so it is not for every step."""
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        member.read_trace()
        run, progress = member.run, member.progress
        said = Progress(progress.step, progress.seconds, f"{platform.node()}:{os.getpid()}")
        write_json(self.store.path(run.id, PROGRESS), said._asdict())
        # A resumed run writes its log anew, from its checkpoint's curves.
        start, now = self.written.get(run.id, 0), time.time()
        events = [] if start else [Event(wall_time=now, file_version="brain.Event:2")]
        for tag, value, step in _scalars(member, schedule, start):
            events.append(Event(wall_time=now, step=step, summary={"value": [{"tag": tag, "simple_value": value}]}))
        (path := self._path(run)).parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab" if start else "wb") as file:
            for event in events:
                RecordWriter(file).write(event.SerializeToString())
        self.written[run.id] = progress.step

    def _path(self, run: Run) -> Path:
        table, _, arm = self.labels[run.id].partition(": ")
        parts = table, arm, f"seed {run.seed}, rate {run.lr:.2g}, {run.id[:6]}"
        names = (re.sub(r"[/\\\0]|^\.", "_", part)[:60] for part in parts)
        return self.store.root.joinpath("tensorboard", *names, "events.out.tfevents.xpe")


def _scalars(member: Member, schedule: Callable[[int], float], start: int) -> Iterator[tuple[str, float, int]]:
    progress, stride = member.progress, -(-member.run.recipe.steps // POINTS)
    for end in range(start // stride * stride + stride, progress.step + 1, stride):
        yield "train/loss", float(np.mean([loss for loss, _ in progress.trace[end - stride : end]])), end
        yield "train/rate", member.run.lr * schedule(end - 1), end
    for dev in progress.dev:
        if dev["step"] > start:
            yield from ((f"dev/{name}", value, int(dev["step"])) for name, value in dev.items() if name != "step")
