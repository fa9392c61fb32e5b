"""Processes that each train one cohort at a time. They end with the process that started them, however it ends."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path
from queue import SimpleQueue
from threading import Thread
from typing import Literal, NamedTuple

from xpe.errors import UserError
from xpe.launch.crew import Post
from xpe.launch.options import Options
from xpe.launch.work import work
from xpe.runs.plan import Item
from xpe.settings import Run
from xpe.training.loop import Trainer

OnProgress = Callable[[Run, float | None], None]


@dataclass(frozen=True)
class Assignment:
    cohort: list[Item]
    wait: bool = False  # for another sweep that holds its runs


class Ending(NamedTuple):
    assignment: Assignment
    how: Literal["done", "held", "died"]


def carry_out(assignment: Assignment, post: Post, options: Options, on_progress: OnProgress) -> Ending:
    hardware = post.hardware(assignment.cohort[0].run)
    trainer = Trainer(options.store, hardware, options.checkpoint_every, on_progress=on_progress)
    return Ending(assignment, "done" if work(assignment.cohort, trainer, assignment.wait) else "held")


class ThisProcess:
    """A pool of one, without the cost of starting another."""

    def __init__(self, post: Post, options: Options, on_progress: OnProgress) -> None:
        self.post, self.options, self.on_progress = post, options, on_progress
        self.busy: list[Assignment] = []

    @property
    def idle(self) -> int:
        return 1 - len(self.busy)

    def start(self, assignment: Assignment) -> None:
        self.busy.append(assignment)

    def endings(self) -> Iterator[Ending]:
        yield carry_out(self.busy.pop(), self.post, self.options, self.on_progress)

    def close(self) -> None:
        pass


class Pool:
    def __init__(self, posts: Sequence[Post], options: Options, on_progress: OnProgress) -> None:
        self.options, self.on_progress = options, on_progress
        self.vacant = list(reversed(posts))  # a process starts when there is work for it
        self.processes: dict[Connection, tuple[Post, subprocess.Popen[bytes]]] = {}
        self.busy: dict[Connection, Assignment] = {}

    @property
    def idle(self) -> int:
        return len(self.vacant) + len(self.processes) - len(self.busy)

    def start(self, assignment: Assignment) -> None:
        line = next((line for line in self.processes if line not in self.busy), None) or self._hire(self.vacant.pop())
        self.busy[line] = assignment
        with suppress(OSError):  # `endings` finds that it has died
            line.send(assignment)

    def endings(self) -> Iterator[Ending]:
        """Wait for word from any busy process."""
        for line in wait(list(self.busy)):
            assert isinstance(line, Connection)
            try:
                message = line.recv()
            except (EOFError, OSError):
                self.vacant.append(self._dismiss(line))
                yield Ending(self.busy.pop(line), "died")
            else:
                if isinstance(message, Exception):
                    raise message
                if isinstance(message, Ending):
                    del self.busy[line]
                    yield message
                else:
                    self.on_progress(*message)

    def close(self) -> None:
        for line in list(self.processes):
            self._dismiss(line)

    def _hire(self, post: Post) -> Connection:
        ours, theirs = Pipe()
        path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(Path(__file__).parents[2])]))
        threads = dict.fromkeys(
            ("OMP_NUM_THREADS", "RAYON_NUM_THREADS", "TORCHINDUCTOR_COMPILE_THREADS"), str(post.threads)
        )
        with theirs:
            command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve({theirs.fileno()})"]
            environment = os.environ | threads | {"PYTHONPATH": path}
            # In a group of its own, Ctrl-C reaches only us, and we end it.
            process = subprocess.Popen(
                command, env=environment, pass_fds=[theirs.fileno()], stdin=subprocess.DEVNULL, start_new_session=True
            )
        self.processes[ours] = post, process
        ours.send((post, self.options))
        return ours

    def _dismiss(self, line: Connection) -> Post:
        post, process = self.processes.pop(line)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # with any compiler that it started
        process.wait()
        line.close()
        return post


def serve(descriptor: int) -> None:
    """The life of a pool's process."""
    line = Connection(descriptor)
    post, options = line.recv()
    assignments: SimpleQueue[Assignment] = SimpleQueue()
    told: dict[str, float] = {}

    def listen() -> None:
        with suppress(EOFError, OSError):
            while True:
                assignments.put(line.recv())
        os._exit(1)

    def tell(run: Run, share: float | None) -> None:
        if share is None or time.monotonic() - told.get(run.id, 0) > 0.5:
            told[run.id] = time.monotonic()
            line.send((run, share))

    Thread(target=listen, daemon=True).start()
    while True:
        try:
            line.send(carry_out(assignments.get(), post, options, tell))
        except (OSError, UserError) as error:  # of the machine, and not of a run
            line.send(error)
