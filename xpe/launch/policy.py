"""What a SLURM driver does next, as a pure function of the plan and of how the earlier jobs stand."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from xpe.launch.jobs import ENDED, Job
from xpe.runs.plan import Item, next_cohorts
from xpe.settings import Run

ATTEMPTS = 3  # jobs that a run may fail in without getting further


@dataclass(frozen=True)
class Sent:
    """An unfinished run that a job was given."""

    job: Job
    state: str  # the job's
    got_further: bool = False  # it has a newer checkpoint than when it was sent
    gave_cause: bool = False  # it recorded why it failed

    @property
    def ended(self) -> bool:
        return self.state in ENDED

    @property
    def failures(self) -> int:
        """The jobs in a row that it has failed in."""
        return self.job.attempt if self.ended and not self.got_further else 0

    @property
    def died_silently(self) -> bool:
        return self.failures > 0 and not self.gave_cause


@dataclass(frozen=True)
class Decision:
    cancelled: bool = False
    unfit: bool = False  # the environment cannot train at all
    submit: list[list[Item]] = field(default_factory=list)  # a cohort for each worker; what finds no room waits
    follow: set[str] = field(default_factory=set)  # the jobs already in the queue that this stage waits for
    give_up: list[Run] = field(default_factory=list)  # those that have died too often without recording a cause


def forgiven(sent: Sent) -> Sent:
    """When a person asks again, earlier failures and cancellations no longer count."""
    if sent.ended or sent.state == "COMPLETING":
        return replace(sent, job=replace(sent.job, sweep="", attempt=0))
    return sent


def decide(
    sweep: str, items: Sequence[Item], unfinished: set[Run], sent: Mapping[Run, Sent], started: bool = True
) -> Decision:
    """Submit what can run now and is in no queue. Until a worker has `started` to train, a failure is the site's."""
    failed = [
        run for run, each in sent.items() if each.job.sweep == sweep and each.state in ("FAILED", "OUT_OF_MEMORY")
    ]
    if failed and not started:
        return Decision(unfit=True, give_up=[run for run in failed if not sent[run].gave_cause])
    if any(each.job.sweep == sweep and each.state == "CANCELLED" for each in sent.values()):
        return Decision(cancelled=True)
    hopeless = {run for run, each in sent.items() if each.failures >= ATTEMPTS}
    due = next_cohorts(items, lambda item: item.run in unfinished and item.run not in hopeless)
    queued = {run for run, each in sent.items() if not each.ended}
    # When a process dies without a word, any run of its cohort may have killed it, so each gets its last attempt alone.
    alone = {run for run, each in sent.items() if each.died_silently and each.failures == ATTEMPTS - 1}
    singles = [[item] for cohort in due for item in cohort if item.run in alone]
    rest = [[item for item in cohort if item.run not in queued and item.run not in alone] for cohort in due]
    return Decision(
        submit=[*singles, *filter(None, rest)],
        follow={sent[item.run].job.id for cohort in due for item in cohort if item.run in queued},
        give_up=[run for run in hopeless if sent[run].died_silently],
    )
