"""What differs from one cluster to the next. docs/slurm.md describes each setting."""

import getpass
import os
import tomllib
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from xpe.errors import UserError, check_choice, check_count, explained
from xpe.launch.jobs import ask, available


@dataclass(frozen=True)
class Site:
    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    constraint: str | None = None
    gres: str = "gpu:1"
    time_minutes: int = 240
    memory: str = "32G"
    cpus: int = 4
    max_jobs: int = 32
    setup: tuple[str, ...] = ()
    driver_partition: str | None = None

    def __post_init__(self) -> None:
        check_count(time_minutes=self.time_minutes, cpus=self.cpus, max_jobs=self.max_jobs)
        if not isinstance(self.setup, list | tuple) or not all(isinstance(line, str) for line in self.setup):
            raise UserError("setup must be a list of shell lines")

    def driver(self) -> dict[str, Any]:
        """submitit's parameters for the short job that submits the next workers."""
        return self._shared() | {"partition": self.driver_partition or self.partition, "time": 30, "mem": "4G"}

    def worker(self, gpu: bool) -> dict[str, Any]:
        return self._shared() | {
            "partition": self.partition,
            "constraint": self.constraint,
            "gres": self.gres if gpu else None,
            "time": self.time_minutes,
            "mem": self.memory,
            "cpus_per_task": self.cpus,
            "srun_args": [f"--cpus-per-task={self.cpus}"],  # which srun does not inherit in every release
            "array_parallelism": self.max_jobs,
            "signal_delay_s": min(120, 15 * self.time_minutes),  # the warning before the time limit
            "additional_parameters": {"requeue": True},
        }

    def _shared(self) -> dict[str, Any]:
        offline = "export HF_HUB_OFFLINE=1"
        local = 'export TORCHINDUCTOR_CACHE_DIR="${SLURM_TMPDIR:-/tmp}/xpe-compile-$UID"'
        setup = [offline, local, 'export TRITON_CACHE_DIR="$TORCHINDUCTOR_CACHE_DIR/triton"', *self.setup]
        # submitit's default wckey is refused by some sites.
        return {"account": self.account, "qos": self.qos, "setup": setup, "wckey": None, "stderr_to_stdout": True}


def read_site() -> Site:
    """The site file, overridden by the partition and account that were given to `sbatch`."""
    if not available():
        raise UserError("--slurm needs a SLURM cluster, and this machine reaches none")
    path = Path(os.environ.get("XPE_SITE", "slurm/site.toml"))
    with explained(f"cannot use {path}"):
        settings = tomllib.loads(path.read_text("utf-8-sig")) if path.exists() or "XPE_SITE" in os.environ else {}
        for key in settings:
            check_choice("a setting", key, [field.name for field in fields(Site)])
        site = Site(**settings)
    # SLURM tells a job its partition and account, but not whether they were asked for. A default was not.
    default_partition = next(
        (name[:-1] for name in (ask("sinfo", "-h", "-o", "%P") or "").split() if "*" in name), None
    )
    default_account = ask("sacctmgr", "-nP", "show", "user", getpass.getuser(), "format=DefaultAccount")
    return replace(
        site,
        partition=_given("PARTITION", default_partition, site.driver_partition) or site.partition,
        account=_given("ACCOUNT", default_account) or site.account,
        qos=site.qos or _given("QOS"),
    )


def _given(name: str, *unasked: str | None) -> str | None:
    value = os.environ.get(f"SLURM_JOB_{name}") or os.environ.get(f"SBATCH_{name}")
    return None if value in unasked else value
