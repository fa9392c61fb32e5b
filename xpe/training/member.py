"""One run's progress through training: its curves, its best checkpoint and its early stop."""

import io
import math
import sys
import zipfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from xpe.errors import one_line
from xpe.model.learners import Learner
from xpe.runs.metrics import rank
from xpe.runs.record import Means
from xpe.settings import Run

BLOWN_UP = 20  # times the loss of a uniform guess: a dev loss beyond that has diverged, though it is finite


@dataclass
class Progress:
    step: int = 0
    status: str = "training"  # then "done" or "diverged"
    trace: list[list[float]] = field(default_factory=list)  # each step's loss and gradient norm
    dev: list[dict[str, float]] = field(default_factory=list)
    best: dict[str, float] | None = None  # the entry of `dev` whose weights are kept
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    stale: int = 0
    seconds: float = 0.0
    precisions: list[str] = field(default_factory=list)


class Member:
    def __init__(self, learner: Learner, optimiser: torch.optim.Optimizer) -> None:
        self.run: Run = learner.run
        self.learner, self.optimiser = learner, optimiser
        self.progress = Progress()
        self.unread: list[Tensor] = []  # the end of the trace, still on the device

    def advance(self, loss_and_norm: Tensor, seconds: float) -> None:
        self.unread.append(loss_and_norm)
        self.progress.step += 1
        self.progress.seconds += seconds

    def judge(self, dev: Means, classes: int) -> None:
        """Take in a score on dev: keep the weights if they are the best yet, and stop if it is time."""
        progress, recipe, metric = self.progress, self.run.recipe, self.run.task.metric
        self.read_trace()
        latest = progress.trace[int(progress.dev[-1]["step"]) if progress.dev else 0 :]
        if not (dev["nll"] < BLOWN_UP * math.log(classes) and math.isfinite(sum(map(sum, latest)))):
            progress.status = "diverged"
            return
        rivals = progress.dev
        if recipe.forget_first_half:
            rivals = [earlier for earlier in rivals if earlier["step"] >= recipe.steps // 2]
        improved = all(dev["nll"] < earlier["nll"] for earlier in rivals)
        in_first_half = 2 * progress.step <= recipe.steps
        progress.stale = 0 if improved or in_first_half else progress.stale + 1
        progress.dev.append({"step": progress.step} | dev)
        if rank(dev, metric) < rank(progress.best, metric):
            progress.best = progress.dev[-1]
            progress.best_weights = {name: x.to("cpu", copy=True) for name, x in self.learner.state_dict().items()}
        if progress.step == recipe.steps or progress.stale == recipe.patience:
            progress.status = "done"

    def save(self, path: Path) -> None:
        self.read_trace()
        state: dict[str, Any] = {"progress": vars(self.progress)}
        if self.progress.status == "training":
            state["weights"] = self.learner.state_dict()
            state["optimiser"] = [_copy(self.optimiser.state.get(p, {}), "cpu") for p in self.learner.parameters()]
        torch.save(state, buffer := io.BytesIO())  # writing a file itself, torch would hide why that failed
        path.write_bytes(buffer.getbuffer())

    def restore(self, path: Path) -> bool:
        """False if there is no checkpoint, or a damaged one: then the run starts again."""
        if not path.exists():
            return False
        try:
            with zipfile.ZipFile(path) as archive:  # torch does not check its own checksums
                if name := archive.testzip():
                    raise ValueError(f"{name} has a wrong checksum")
            state = torch.load(path, map_location="cpu", weights_only=True)
            self.progress = Progress(**state["progress"])
        except Exception as error:
            print(f"{path} is damaged ({one_line(error)}), so its run starts again.", file=sys.stderr)
            return False
        if self.progress.status == "training":
            self.learner.load_state_dict(state["weights"])
            for p, saved in zip(self.learner.parameters(), state["optimiser"], strict=True):
                self.optimiser.state[p] = _copy(saved, p.device)
        return True

    def read_trace(self) -> None:
        if self.unread:
            self.progress.trace += torch.stack(self.unread).tolist()
            self.unread = []


def precision_of(checkpoint: Path) -> str | None:
    with suppress(Exception):  # training deals with a damaged checkpoint
        return "+".join(torch.load(checkpoint, "cpu", weights_only=True, mmap=True)["progress"]["precisions"])
    return None


def _copy(state: dict[str, Any], device: torch.device | str) -> dict[str, Any]:
    """Copies, since Adafactor's statistics are views into the whole cohort's."""
    return {name: x.to(device, copy=True) if isinstance(x, Tensor) else x for name, x in state.items()}
