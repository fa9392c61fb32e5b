"""Hand jobs to SLURM, as many as the site's limits leave room for."""

import io
import os
import re
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import submitit

from xpe.errors import UserError

REQUEUES = 100  # time limits that one job may run into
SUBMIT_LIMIT = r"MaxSubmit|submit limit|job limit|too many jobs|temporarily unable to accept"
# The reasons that share SLURM's message about "job submit limit, user's size and/or time limits".
OTHER_LIMIT = r"(QOS|Assoc)(Max|Min|Grp)(?!Submit)\w+"


class QueueFull(UserError):
    """SLURM takes no more jobs from this user for now."""


@dataclass(frozen=True)
class Submitter:
    folder: Path
    name: str
    python: str | None

    def submit(self, calls: Sequence[Callable[[], None]], parameters: dict[str, Any]) -> list[submitit.Job]:
        executor = submitit.SlurmExecutor(self.folder, max_num_timeout=REQUEUES, python=self.python)
        executor.update_parameters(job_name=self.name, **parameters)
        # A job's own SLURM_* would confuse its children's srun, but these two say where the cluster is.
        where = {name: os.environ[name] for name in ("SLURM_CONF", "SLURM_CONF_SERVER") if name in os.environ}
        hint = '; if jobs may not submit jobs here, set driver = "login"' if "SLURM_JOB_ID" in os.environ else ""
        before = set(self.folder.glob("*.pkl"))
        try:
            with submitit.helpers.clean_env(), redirect_stderr(io.StringIO()):  # the error repeats what sbatch said
                os.environ.update(where)
                return executor.submit_array(calls)
        except (submitit.core.utils.FailedJobError, submitit.core.utils.FailedSubmissionError) as error:
            for unsent in set(self.folder.glob("*.pkl")) - before:
                if re.fullmatch(r"[0-9a-f]{32}", unsent.stem):
                    unsent.unlink()
            said = " ".join(str(error).split())
            full = re.search(SUBMIT_LIMIT, said, re.IGNORECASE) and not re.search(OTHER_LIMIT, said)
            message = f"SLURM refused the job; see docs/slurm.md{'' if full else hint}: {said}"
            raise (QueueFull if full else UserError)(message) from error

    def submit_some(self, calls: Sequence[Callable[[], None]], parameters: dict[str, Any]) -> list[submitit.Job]:
        """As many of the first calls as the queue takes, in one array."""
        while len(calls) > 1:
            try:
                return self.submit(calls, parameters)
            except QueueFull:
                calls = calls[: (len(calls) + 1) // 2]
        return self.submit(calls, parameters) if calls else []
