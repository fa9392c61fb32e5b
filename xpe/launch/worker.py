"""A SLURM job that trains one cohort, and what it does when it is warned, preempted or requeued."""

import logging
import os
import signal
import traceback
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any, NoReturn

import submitit

from xpe.errors import UserError, one_line
from xpe.files import write
from xpe.launch.jobs import Notes, ask
from xpe.launch.options import Options
from xpe.runs.plan import Item
from xpe.settings import digest
from xpe.settings import run as run_settings

if TYPE_CHECKING:
    from xpe.training.loop import Trainer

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

    def __init__(self, cohort: Sequence[Item], options: Options, code: str, sweep: str) -> None:
        self.cohort, self.options, self.code, self.sweep = cohort, options, code, sweep

    def __call__(self) -> None:
        stop, requeue = Event(), Event()

        def note(events: Sequence[Event], *_: object) -> None:
            for event in events:
                event.set()

        # submitit's own handler would requeue at once, in the middle of a step.
        submitit_handler: Any = signal.signal(signal.SIGUSR2, partial(note, [requeue, stop]))
        signal.signal(signal.SIGTERM, partial(note, [stop]))
        logging.basicConfig(format="%(asctime)s %(message)s")
        logging.getLogger("xpe").setLevel("INFO")
        log = submitit.JobEnvironment().paths.stdout
        try:
            trainer = self._prepare(stop)
        except Exception as error:
            self._give_up(error, log)
        from xpe.launch.work import work

        try:
            work(self.cohort, trainer, log=log)
        except InterruptedError:
            print("Saved a checkpoint, as asked by a signal.")
            if requeue.is_set():
                submitit_handler(signal.SIGUSR2, None)
            raise
        except OSError as error:
            raise SystemExit(f"xpe: {one_line(error)}") from error

    def _prepare(self, stop: Event) -> "Trainer":
        """All that depends on the node: its torch, driver and GPU, and its view of the shared folders."""
        if self.code != code_version():
            raise UserError(CODE_CHANGED)
        from xpe.launch.crew import worth_compiling
        from xpe.model import hardware
        from xpe.training.inputs import backbone_for, data_for
        from xpe.training.loop import Trainer

        runs, options = [item.run for item in self.cohort], self.options
        options.store.prepare()
        device = options.devices[0].replace("auto", "cuda")
        chosen = hardware.choose(device, options.precision, device == "cpu" and bool(worth_compiling(runs)))
        data_for(runs[0])
        if not runs[0].arm.departure.fit:
            backbone_for(runs[0], chosen)
        Notes(options.store, self.sweep).path("started").touch()
        return Trainer(options.store, chosen, options.checkpoint_every, stop)

    def _give_up(self, error: Exception, log: Path) -> NoReturn:
        """If no worker has trained yet, all would fail alike, so the rest need not start. Otherwise it is this node."""
        store, notes = self.options.store, Notes(self.options.store, self.sweep)
        with suppress(OSError):
            for item in self.cohort:
                store.fail(item.run, one_line(error), traceback.format_exc(), log)
            if not notes.path("started").exists():
                write(notes.path("stopped"), one_line(error))
                if array := os.environ.get("SLURM_ARRAY_JOB_ID"):
                    ask("scancel", "--state=PENDING", array)
        raise SystemExit(f"xpe: {one_line(error)}") from error
