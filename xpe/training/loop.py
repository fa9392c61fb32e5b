"""The training loop: from a cohort's runs to their records."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from math import ceil
from pkgutil import resolve_name
from threading import Event
from typing import Any

import numpy as np

from xpe.data.encode import Data
from xpe.files import replacing
from xpe.model.assembly import count_parameters
from xpe.model.hardware import Hardware
from xpe.model.weights import pack, unpack
from xpe.runs.store import CHECKPOINT, Files, Store
from xpe.settings import Run
from xpe.training.cohort import Cohort
from xpe.training.features import reads_bare_texts
from xpe.training.inputs import backbone_for, data_for
from xpe.training.journal import Journal
from xpe.training.member import Member
from xpe.training.recording import record_of, stability, training_curve
from xpe.training.scores import Fit, as_frame, means, summarise
from xpe.training.verify import verify_shortcuts

log = logging.getLogger(__name__)
NOTE_EVERY = 10  # seconds


@dataclass(frozen=True)
class Trainer:
    store: Store
    hardware: Hardware
    checkpoint_every: float = 120.0  # seconds
    stop: Event = field(default_factory=Event)  # once set, training saves itself and raises InterruptedError
    on_progress: Callable[[Run, float | None], None] = lambda run, share: None  # of training; None once it is scored

    def train(self, runs: Sequence[Run], journal: Journal | None = None) -> None:
        """Train, score and record runs that share `Run.cohort`, from their checkpoints if they have any."""
        if fit := runs[0].arm.departure.fit:
            return self._fit(runs[0], resolve_name(fit))
        cohort = Cohort(runs, backbone_for(runs[0], self.hardware), data_for(runs[0]))
        if reads_bare_texts(runs[0]):
            cohort.recall_features(self.store, partial(self.on_progress, runs[0]))
        verify_shortcuts(cohort, 0)
        members = [self._join(Member(learner, cohort.optimiser)) for learner in cohort.learners]
        self._loop(cohort, members, journal)
        for member in members:
            self._stop_if_asked()
            self._finish(cohort, member)
            self.on_progress(member.run, None)

    def _join(self, member: Member) -> Member:
        run = member.run
        if member.restore(self.store.path(run.id, CHECKPOINT)):
            log.info("Resuming %s from step %d", run.id, member.progress.step)
        elif run.parent:
            member.learner.load_state_dict(unpack(self.store.path(run.parent, ""))[0].state_dict())
        member.progress.precisions = sorted({*member.progress.precisions, self.hardware.precision})
        return member

    def _loop(self, cohort: Cohort, members: list[Member], journal: Journal | None) -> None:
        recipe, classes = cohort.run.recipe, len(cohort.data.fitted.classes)
        interval = ceil(recipe.steps / recipe.evaluations) if recipe.evaluations else cohort.epoch
        unsaved: dict[str, Member] = {}
        saved_at = noted_at = time.monotonic()
        while training := [member for member in members if member.progress.status == "training"]:
            # Checkpoints may differ in age; the runs that are ahead wait for the others.
            step = min(member.progress.step for member in training)
            active = [member for member in training if member.progress.step == step]
            started = time.monotonic()
            trace = cohort.step(step, [member.learner for member in active])
            due = (step + 1) % interval == 0 or step + 1 == recipe.steps
            dev = [means(cohort.data, cohort.passes.predict(member.learner, "dev")) for member in active if due]
            seconds = (time.monotonic() - started) / len(active)
            for i, member in enumerate(active):
                member.advance(trace[i], seconds)
                if due:
                    member.judge(dev[i], classes)
                unsaved[member.run.id] = member
                self.on_progress(member.run, (step + 1) / recipe.steps)
            ended = any(member.progress.status != "training" for member in active)
            if journal and (ended or time.monotonic() - noted_at >= min(NOTE_EVERY, self.checkpoint_every)):
                for member in active:
                    journal.note(member, cohort.schedule)
                noted_at = time.monotonic()
            if self.stop.is_set() or time.monotonic() - saved_at >= self.checkpoint_every:
                log.info("Checkpoint at step %d of %d", step + 1, recipe.steps)
                self._save(unsaved)
                saved_at = time.monotonic()
                self._stop_if_asked()
        self._save(unsaved)

    def _save(self, unsaved: dict[str, Member]) -> None:
        with replacing(self.store.path(run_id, CHECKPOINT) for run_id in unsaved) as paths:
            for member, path in zip(unsaved.values(), paths, strict=True):
                member.save(path)
        unsaved.clear()

    def _stop_if_asked(self) -> None:
        if self.stop.is_set():
            raise InterruptedError

    def _finish(self, cohort: Cohort, member: Member) -> None:
        """Score the weights that dev chose. This is the only place where a trained run meets the test split."""
        progress, data, started = member.progress, cohort.data, time.monotonic()
        trace = np.array(progress.trace)
        metrics: dict[str, Any] = {}
        files = Files()
        if progress.status == "done":
            member.learner.load_state_dict(progress.best_weights)
            test = cohort.passes.predict(member.learner, "test")
            if np.isfinite(means(data, test)["nll"]):
                metrics, scores = summarise(data, test)
                metrics |= {"dev": progress.best, "train": stability(trace, cohort.weights)}
                files = Files(scores, as_frame(data, test), pack(member.learner, data.fitted))
        record = record_of(
            member.run,
            data,
            status="done" if metrics else "diverged",
            steps=progress.step,
            metrics=metrics,
            curves={"train": training_curve(trace, cohort.weights), "dev": progress.dev},
            params=count_parameters(member.learner),
            seconds=progress.seconds + time.monotonic() - started,
            device=self.hardware.name,
            precision="+".join(progress.precisions),
            shortcuts=cohort.shortcuts,
        )
        self.store.finish(member.run, record, files)

    def _fit(self, run: Run, fit: Callable[[Run, Data], Fit]) -> None:
        data, started = data_for(run), time.monotonic()
        fitted = fit(run, data)
        metrics, scores = summarise(data, fitted.test)
        record = record_of(
            run,
            data,
            status="done",
            metrics=metrics | {"dev": means(data, fitted.dev)},
            curves={"train": [], "dev": []},
            params=fitted.params,
            seconds=time.monotonic() - started,
        )
        self.store.finish(run, record, Files(scores, as_frame(data, fitted.test)))
