"""One run's progress through training: its curves, its best checkpoint and its early stop."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from xpe.learner import Learner
from xpe.settings import Run
from xpe.study import rank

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

    def judge(self, dev: dict[str, float], classes: int) -> None:
        """Take in a score on dev: keep the weights if they are the best yet, and stop if it is time."""
        p, recipe, metric = self.progress, self.run.recipe, self.run.task.metric
        self._read_trace()
        if not (dev["nll"] < BLOWN_UP * math.log(classes) and math.isfinite(sum(map(sum, p.trace)))):
            p.status = "diverged"
            return
        rivals = [earlier for earlier in p.dev if earlier["step"] >= recipe.steps // 2 or not recipe.forget_first_half]
        improved = all(dev["nll"] < earlier["nll"] for earlier in rivals)
        p.stale = 0 if improved or 2 * p.step <= recipe.steps else p.stale + 1
        p.dev.append({"step": p.step} | dev)
        if rank(dev, metric) < rank(p.best, metric):
            p.best = p.dev[-1]
            p.best_weights = {name: x.to("cpu", copy=True) for name, x in self.learner.state_dict().items()}
        if p.step == recipe.steps or p.stale == recipe.patience:
            p.status = "done"

    def save(self, path: Path) -> None:
        self._read_trace()
        state: dict[str, Any] = {"progress": vars(self.progress)}
        if self.progress.status == "training":
            state["weights"] = self.learner.state_dict()
            state["optimiser"] = [_copy(self.optimiser.state.get(p, {}), "cpu") for p in self.learner.parameters()]
        torch.save(state, path)

    def restore(self, path: Path) -> None:
        state = torch.load(path, map_location="cpu", weights_only=True)
        self.progress = Progress(**state["progress"])
        if self.progress.status == "training":
            self.learner.load_state_dict(state["weights"])
            for p, saved in zip(self.learner.parameters(), state["optimiser"], strict=True):
                self.optimiser.state[p] = _copy(saved, p.device)

    def _read_trace(self) -> None:
        if self.unread:
            self.progress.trace += torch.stack(self.unread).tolist()
            self.unread = []


def _copy(state: dict[str, Any], device: torch.device | str) -> dict[str, Any]:
    """Copies, since Adafactor's statistics are views into the whole cohort's."""
    return {name: x.to(device, copy=True) if isinstance(x, Tensor) else x for name, x in state.items()}
