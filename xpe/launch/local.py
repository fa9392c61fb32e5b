"""Work through a plan on this machine. Other sweeps may be at work in the same folder."""

import sys
from collections import deque
from collections.abc import Hashable, Sequence
from contextlib import closing

from tqdm import tqdm

from xpe.launch.cost import account, flop, payers
from xpe.launch.crew import CPU_COHORT, Post
from xpe.launch.options import Options
from xpe.launch.pool import Assignment, Ending, Pool, ThisProcess
from xpe.runs.plan import LARGEST_COHORT, Item, next_cohorts, plan
from xpe.runs.study import Study
from xpe.settings import Run

BAR = "{percentage:3.0f}%|{bar}| {elapsed} spent, {remaining} left"
TERA = 1e12  # the bar counts TFLOP: tqdm shows 0% for a full bar whose total is beyond 2**52


def sweep(studies: Sequence[Study], crew: Sequence[Post], options: Options) -> None:
    """Train all that the studies lack."""
    with tqdm(bar_format=BAR, smoothing=0, miniters=0, mininterval=0.5 if sys.stderr.isatty() else 20) as bar:
        agenda = Agenda(studies, crew, options, bar)
        pool = Pool(crew, options, agenda.advance) if len(crew) > 1 else ThisProcess(crew[0], options, agenda.advance)
        with closing(pool):
            while True:
                while pool.idle and (assignment := agenda.take()):
                    pool.start(assignment)
                if not pool.busy:
                    return
                for ending in pool.endings():
                    agenda.settle(ending)


class Agenda:
    """What is left to do, in the order to do it, and the bar that shows it."""

    def __init__(self, studies: Sequence[Study], crew: Sequence[Post], options: Options, bar: tqdm) -> None:
        self.studies, self.store, self.bar, self.workers = studies, options.store, bar, len(crew)
        self.largest = CPU_COHORT if len(crew) > 1 and crew[0].device == "cpu" else LARGEST_COHORT
        self.due: deque[Assignment] = deque()
        self.listed: set[str] = set()  # every run that has been due
        self.settled: set[str] = set()
        self.spent: dict[Hashable, float] = {}  # FLOP, by account
        self.outdated = True  # a result has come in since the last plan

    def take(self) -> Assignment | None:
        if self.outdated and all(assignment.wait for assignment in self.due):
            self._plan()
        return self.due.popleft() if self.due else None

    def advance(self, run: Run, share: float | None) -> None:
        if not self.bar.n:  # starting workers and loading models say nothing about the speed
            self.bar.unpause()
        before = self._spent(run)
        self.spent[account(run)] = after = max(before, flop(run, share))
        self.bar.update(min((after - before) / TERA, self.bar.total - self.bar.n))

    def settle(self, ending: Ending) -> None:
        cohort = ending.assignment.cohort
        if ending.how == "held":
            self.due.append(Assignment(cohort, wait=True))
        elif ending.how == "died" and len(cohort) > 1:
            tqdm.write(f"Splitting a cohort of {len(cohort)}, whose process died", file=sys.stderr)
            self.due.extend(Assignment([item]) for item in cohort)
        else:
            for item in cohort:
                if ending.how == "died" and not item.finished(self.store):
                    cause = "its process died; if memory ran out, OMP_NUM_THREADS=1 trains in one process"
                    tqdm.write(f"{item.label}, seed {item.run.seed}, failed: {cause}", file=sys.stderr)
                    self.store.fail(item.run, cause, "")
                self.settled.add(item.run.id)
                self.advance(item.run, None)
            self.outdated = True

    def _plan(self) -> None:
        def wanted(item: Item) -> bool:
            return item.run.id not in self.listed and not item.finished(self.store)

        items, largest = plan(self.studies, self.store), self.largest
        while len(cohorts := next_cohorts(items, wanted, largest)) < 2 * (self.workers - 1) and largest > 1:
            largest //= 2
        if self.workers > 1:  # the longest first, so that the last to end is short
            cohorts.sort(key=lambda cohort: -sum(flop(item.run) for item in cohort))
        self.due.extendleft(Assignment(cohort) for cohort in reversed(cohorts))
        self.listed |= {item.run.id for cohort in cohorts for item in cohort}
        left = [item.run for item in items if item.run.id not in self.settled and not item.finished(self.store)]
        self.bar.total = self.bar.n + sum(flop(run) - self._spent(run) for run in payers(left)) / TERA
        self.outdated = bool(cohorts)  # a later stage may have runs that are ready too

    def _spent(self, run: Run) -> float:
        """A resumed run's earlier steps stay off the bar, which would take them for this sweep's speed."""
        if (key := account(run)) not in self.spent:
            said = self.store.progress(run)
            self.spent[key] = flop(run, said.step / run.recipe.steps) if said else 0.0
        return self.spent[key]
