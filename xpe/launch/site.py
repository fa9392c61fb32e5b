"""What differs from one cluster to the next. docs/slurm.md describes each setting."""

import getpass
import os
import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from xpe.errors import UserError, check_choice, check_count, check_type, explained
from xpe.launch.jobs import ask, available
from xpe.launch.options import Options

OURS = ("array", "dependency", "error", "job-name", "open-mode", "output", "signal", "time", "wrap")  # sbatch options
INSTEAD_OF = {"gres": ("gpus", "gpus-per-node", "gpus-per-task"), "mem": ("mem-per-cpu", "mem-per-gpu")}
DRIVER_MINUTES = 30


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
    max_submitted: int | None = None
    sbatch: dict[str, Any] = field(default_factory=dict)
    driver_sbatch: dict[str, Any] = field(default_factory=dict)
    python: str | None = None
    driver: str = "job"

    def __post_init__(self) -> None:
        check_count(time_minutes=self.time_minutes, cpus=self.cpus, max_jobs=self.max_jobs)
        check_choice("driver", self.driver, ("job", "login"))
        if self.max_submitted is not None:  # a worker and, as jobs, a driver and its successor
            check_count(3 if self.driver == "job" else 1, max_submitted=self.max_submitted)
        if not isinstance(self.setup, list | tuple) or not all(isinstance(line, str) for line in self.setup):
            raise UserError("setup must be a list of shell lines")
        check_type(str, python=self.python or "")
        for name in ("sbatch", "driver_sbatch"):
            object.__setattr__(self, name, _sbatch_options(name, getattr(self, name)))

    def driver_parameters(self, after: Sequence[str]) -> dict[str, Any]:
        """submitit's, for the short job that submits the next workers."""
        usual = {"partition": self.driver_partition or self.partition, "mem": "4G"}
        refused = {name: False for name, value in self.sbatch.items() if value is False and name != "qos"}
        follows = {"dependency": ":".join(["afterany", *after])}
        return self._parameters(usual, refused | self.driver_sbatch | follows) | {"time": DRIVER_MINUTES}

    def worker_parameters(self, gpu: bool) -> dict[str, Any]:
        usual = {"partition": self.partition, "constraint": self.constraint, "mem": self.memory}
        usual |= {"gres": self.gres, "cpus-per-task": str(self.cpus)}
        no_gpu = {} if gpu else dict.fromkeys(("gres", *INSTEAD_OF["gres"]), False)
        parameters = self._parameters(usual, self.sbatch | no_gpu)
        cpus = parameters["additional_parameters"].get("cpus-per-task")
        return parameters | {
            "time": self.time_minutes,
            "srun_args": [f"--cpus-per-task={cpus}"] if cpus else [],  # which srun does not inherit in every release
            "array_parallelism": self.max_jobs,
            "signal_delay_s": min(120, 15 * self.time_minutes),  # the warning before the time limit
        }

    def _parameters(self, usual: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
        displaced = {name: False for name, others in INSTEAD_OF.items() if any(map(own.get, others))}
        options = {"account": self.account, "qos": self.qos, "requeue": True} | usual | displaced | own
        offline = "export HF_HUB_OFFLINE=1"
        local = 'export TORCHINDUCTOR_CACHE_DIR="${SLURM_TMPDIR:-/tmp}/xpe-compile-$UID"'
        return {
            "additional_parameters": {name: x for name, x in options.items() if x is not None and x is not False},
            "setup": [offline, local, 'export TRITON_CACHE_DIR="$TORCHINDUCTOR_CACHE_DIR/triton"', *self.setup],
            "wckey": None,  # submitit's default is refused by some sites
            "stderr_to_stdout": True,
        }


def _sbatch_options(key: str, table: Any) -> dict[str, Any]:
    check_type(dict, **{key: table})
    options = {name.lstrip("-").replace("_", "-"): value for name, value in table.items()}
    for name, value in options.items():
        if name in OURS:
            raise UserError(f"{key} cannot set {name}, which xpe does" + "; set time_minutes" * (name == "time"))
        if not isinstance(value, str | int) or "\n" in f"{name}{value}":
            raise UserError(f"{key}.{name} must be one line of text, a number, true or false")
    return options


def read_site(options: Options) -> Site:
    """The site file, overridden by the partition and account that were given to `sbatch`."""
    if not available():
        raise UserError("--slurm needs a SLURM cluster, and this machine reaches none")
    if options.devices == ["all"] or len(options.devices) > 1:
        raise UserError("on SLURM each worker gets one GPU, so --device must name one device")
    if special := re.search(r"[%\\]", str(options.store.root)):
        raise UserError(f"SLURM reads the {special[0]} in {options.store.root} as a pattern; give other --results")
    path = Path(os.environ.get("XPE_SITE", "slurm/site.toml"))
    with explained(f"cannot use {path}"):
        settings = tomllib.loads(path.read_text("utf-8-sig")) if path.exists() or "XPE_SITE" in os.environ else {}
        for key in settings:
            check_choice("a setting", key, [each.name for each in fields(Site)])
        site = Site(**settings)
    if site.driver == "login" and os.environ.get("SLURM_JOB_NAME") == "xpe":
        raise UserError(f'{path} says driver = "login", so run slurm/ablate.sh on a login node, without sbatch')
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
