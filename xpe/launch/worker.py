"""A SLURM job that trains one cohort, and what it does when it is warned, preempted or requeued."""

import logging
import signal
import traceback
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from threading import Event
from typing import Any

import submitit

from xpe.errors import UserError, one_line
from xpe.launch.options import Options
from xpe.runs.plan import Item
from xpe.settings import digest
from xpe.settings import run as run_settings

CODE_CHANGED = "xpe's code has changed since it was submitted; submit it again to go on with the code as it is now"


def code_version() -> str:
    """A queued job runs whatever code it finds, under the ids that the earlier code planned."""
    package = Path(__file__).parents[1]
    files = sorted(path for path in package.rglob("*.py") if "experiments" not in path.relative_to(package).parts)
    return digest([run_settings.METHOD, *(path.read_text("utf-8") for path in files)])


class Worker(submitit.helpers.Checkpointable):
    """Trains one cohort. Warned of its time limit or preemption, it saves after the step in hand and is requeued.

    A requeued job runs this again, and the trainer resumes each run from its checkpoint.
    """

    def __init__(self, cohort: Sequence[Item], options: Options, code: str) -> None:
        self.cohort, self.options, self.code = cohort, options, code

    def __call__(self) -> None:
        stop, requeue, store = Event(), Event(), self.options.store

        def note(events: Sequence[Event], *_: object) -> None:
            for event in events:
                event.set()

        # submitit's own handler would requeue at once, in the middle of a step.
        submitit_handler: Any = signal.signal(signal.SIGUSR2, partial(note, [requeue, stop]))
        signal.signal(signal.SIGTERM, partial(note, [stop]))
        from xpe.launch.crew import worth_compiling
        from xpe.launch.work import work
        from xpe.model import hardware
        from xpe.training.loop import Trainer

        logging.basicConfig(format="%(asctime)s %(message)s")
        logging.getLogger("xpe").setLevel("INFO")
        log = submitit.JobEnvironment().paths.stdout
        try:
            if self.code != code_version():
                raise UserError(CODE_CHANGED)
            compiled = (
                bool(worth_compiling([item.run for item in self.cohort])) if self.options.device == "cpu" else True
            )
            chosen = hardware.choose(self.options.device.replace("auto", "cuda"), self.options.precision, compiled)
        except UserError as error:
            for item in self.cohort:
                store.fail(item.run, one_line(error), traceback.format_exc(), log)
            raise
        try:
            work(self.cohort, Trainer(store, chosen, self.options.checkpoint_every, stop), log=log)
        except InterruptedError:
            print("Saved a checkpoint, as asked by a signal.")
            if requeue.is_set():
                submitit_handler(signal.SIGUSR2, None)
            raise
