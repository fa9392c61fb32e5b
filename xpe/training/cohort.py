"""The training step of runs that see the same batches."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from math import ceil
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from xpe.data.encode import IGNORE, Data
from xpe.data.windows import scoring_windows, training_windows
from xpe.model.assembly import build_learner
from xpe.model.backbone import Backbone
from xpe.model.learners import Learner
from xpe.runs.store import Store
from xpe.settings import BRIDGES, Run
from xpe.training.features import features
from xpe.training.graphs import Graphs
from xpe.training.optim import build_optimiser
from xpe.training.passes import Known, Passes, Rewind


class Cohort:
    """A learner for each of `runs`, and their batches. Nothing in `step` waits for the device."""

    def __init__(self, runs: Sequence[Run], backbone: Backbone, data: Data) -> None:
        self.run = run = runs[0]  # stands for them all in what a cohort shares
        self.backbone, self.data, self.hardware = backbone, data, backbone.hardware
        self.passes = Passes(run, backbone, data)
        recipe, device = run.recipe, self.hardware.device
        self.learners = [self.learner_for(each) for each in runs]
        self.optimiser, self.schedule = build_optimiser(recipe, self.learners)

        train = data.sequences["train"]
        windows, self.epoch = training_windows(train, recipe, run.seed)
        self.longest = windows[:, :, 1].max(axis=1)
        # Batches of short histories hold fewer events; weighting steps by their events makes every event count alike.
        sizes = windows[:, :, 1].clip(max=self.passes.most_outputs or recipe.length).sum(axis=1)
        self.weights = sizes / sizes.mean()
        self.windows = torch.tensor(windows, device=device)
        self.loss_weights = torch.tensor(self.weights, dtype=torch.float32, device=device)
        # A graph never runs Python again, and a user's bridge may count its calls or branch on a value.
        self.capturable = self.hardware.gpu and backbone.known and all(each.arm.bridge in BRIDGES for each in runs)
        self.graphs: dict[tuple[Learner, ...], Graphs] = {}  # of the learners that trained last

    @property
    def shortcuts(self) -> list[str]:
        """Those in use."""
        graphed = self.capturable and self.backbone.fast and not any(each.failed for each in self.graphs.values())
        return (self.backbone.shortcuts if self.run.arm.departure.backbone else []) + ["graphs"] * graphed

    def learner_for(self, run: Run) -> Learner:
        out_width = self.backbone.out_width if run.arm.departure.backbone else self.backbone.width
        return build_learner(run, self.data.fitted, self.backbone.width, out_width).to(self.hardware.device)

    def recall_features(self, store: Store, on_share: Callable[[float], None]) -> None:
        """Take the backbone's part from the results folder, for every text that these runs will meet."""
        scored = [scoring_windows(self.data.sequences[split], self.run.recipe) for split in ("dev", "test")]
        windows = np.concatenate([self.windows.cpu().numpy().reshape(-1, 3), *scored])
        windows = windows[np.unique(windows[:, 0], return_index=True)[1]]
        lengths = windows[:, 1]

        def read(alike: np.ndarray) -> np.ndarray:
            """Shorter texts have been read, or another process is at them."""
            on_share(lengths[lengths < alike[0, 1]].sum() / lengths.sum())
            return self.passes.read_texts(self.learners[0], alike)

        found = features(self.run, self.hardware.precision, windows, read, store)
        self.passes.known = Known(*(torch.tensor(x, device=self.hardware.device) for x in (windows[:, 0], found)))

    def step(self, step: int, learners: Sequence[Learner]) -> Tensor:
        """Train `learners` on this step's batch. Returns each one's loss and gradient norm, (learners, 2)."""
        trace = self.backward(step, learners)
        share = self.schedule(step)
        for group in self.optimiser.param_groups:
            group["lr"] = group["peak_lr"] * share
        self.optimiser.step()
        self.optimiser.zero_grad()
        return trace

    def backward(self, step: int, learners: Sequence[Learner]) -> Tensor:
        """Leave this step's clipped gradients on `learners`. Returns what `step` does."""
        batch = self.windows[step], self.loss_weights[step], self.passes.padded(self.longest[step])
        keys = self.run.seed, step
        if "graphs" in self.shortcuts and (trace := self._graphs_of(*learners).replay(*batch, keys)) is not None:
            return trace
        noise = self.backbone.noise(self.windows.shape[1], *keys)
        return self._backward(learners, *batch, partial(self.hardware.seed, *keys), noise)

    def _graphs_of(self, *learners: Learner) -> Graphs:
        if learners not in self.graphs:
            parameters = [p for learner in learners for p in learner.parameters()]
            self.graphs = {learners: Graphs(partial(self._backward, learners), parameters, self.hardware)}
        return self.graphs[learners]

    def _backward(
        self,
        learners: Sequence[Learner],
        windows: Tensor,
        weight: Tensor,
        length: int,
        rewind: Rewind,
        noise: AbstractContextManager[Any] | None = None,
    ) -> Tensor:
        """In as few passes as memory allows."""
        batch = self.passes.batch(windows, length)
        at_once = max(1, self.backbone.pass_tokens // (len(windows) * (self.run.lead + length)))
        losses = []
        for part in np.array_split(np.arange(len(learners)), ceil(len(learners) / at_once)):
            logits = self.passes.logits([learners[i] for i in part.tolist()], batch, rewind, noise)
            losses.append(_losses(logits, batch.labels).sum(dim=(1, 2)) / (batch.labels != IGNORE).sum())
            with self.hardware.products():
                (losses[-1].sum() * weight).backward()
        norms = [nn.utils.clip_grad_norm_(each.parameters(), self.run.recipe.clip, foreach=True) for each in learners]
        return torch.stack([torch.cat(losses).detach(), torch.stack(norms)], dim=1)


def _losses(logits: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy, (learners, rows, outputs); 0 where the label is IGNORE."""
    targets = labels.expand(logits.shape[:3])
    return nn.functional.cross_entropy(logits.flatten(0, 2), targets.flatten(), reduction="none").view(targets.shape)
