"""How many processes a local sweep trains in, on which devices, and whether they compile the backbone."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import torch

from xpe.launch.cost import flop
from xpe.launch.options import Options
from xpe.model.hardware import Hardware, choose, has_compiler
from xpe.model.loading import skeleton
from xpe.settings import Run

# The work that repays a process's start, and the compiler's warm-up. A core with bf16 takes about 3 s a TFLOP.
FLOP_FOR_A_WORKER = 4e12
FLOP_TO_COMPILE = 150e12
WORKER_BYTES = 1.5e9  # beside its backbone and data: the libraries, a cohort's weights and a pass's activations
CPU_COHORT = 4  # a CPU gains nothing from more, and small cohorts let the workers finish together


@dataclass(frozen=True)
class Post:
    """What one training process works with."""

    device: str
    precision: str
    threads: int
    compiled: frozenset[tuple[object, ...]] = frozenset()  # the kinds of run to compile for on a CPU

    def hardware(self, run: Run) -> Hardware:
        return choose(self.device, self.precision, compiled=_kind(run) in self.compiled)


def choose_crew(runs: Sequence[Run], options: Options) -> list[Post]:
    """For all of a sweep's `runs`, finished or not, so that a resumed sweep computes as the undisturbed one did."""
    chosen = [choose(device, options.precision) for device in _devices(options.devices)]
    cores = torch.get_num_threads()
    if len(chosen) == 1 and not chosen[0].gpu:
        chosen *= _cpu_workers(runs, cores, chosen[0])
    compiled = worth_compiling(runs, len(chosen))
    return [Post(str(each.device), each.precision, max(1, cores // len(chosen)), compiled) for each in chosen]


def worth_compiling(runs: Sequence[Run], workers: int = 1) -> frozenset[tuple[object, ...]]:
    if not has_compiler():
        return frozenset()
    totals: Counter[tuple[object, ...]] = Counter()
    for run in runs:
        if run.arm.departure.backbone and run.task.kind == "transactions":  # on text, it gains nothing
            totals[_kind(run)] += int(flop(run))
    return frozenset(kind for kind, total in totals.items() if total >= workers * FLOP_TO_COMPILE)


def _kind(run: Run) -> tuple[object, ...]:
    """Runs of one kind share their compiled code."""
    return run.backbone, run.task.kind


def _devices(asked: list[str]) -> list[str]:
    if asked == ["all"]:
        return [f"cuda:{i}" for i in range(torch.cuda.device_count())] or ["cuda"]
    return asked


def _cpu_workers(runs: Sequence[Run], cores: int, hardware: Hardware) -> int:
    """Processes of one thread beat threads of one process, which wait for each other at every small operation."""
    limit = min(cores, len(runs), int(sum(map(flop, runs)) / FLOP_FOR_A_WORKER))
    if limit < 2:
        return 1
    weights = max(skeleton(spec).num_parameters() for spec in {run.backbone for run in runs}) * hardware.dtype.itemsize
    data = psutil.Process().memory_info().rss  # this process has read the tasks, as each worker will
    limit = max(1, min(limit, int(_free_memory() / (WORKER_BYTES + 2 * weights + data))))
    return max(range(1, limit + 1), key=lambda n: (cores // n * n >= 0.9 * cores, n))  # leave few cores idle


def _free_memory() -> float:
    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # a container's or a job's limit, where there is one
        group = Path("/sys/fs/cgroup" + Path("/proc/self/cgroup").read_text().rpartition("0::")[2].strip())
        limits = [folder / "memory.max" for folder in (group, *group.parents)]
        limit = min(int(text) for path in limits if path.exists() and (text := path.read_text().strip()).isdigit())
        free = min(free, limit - psutil.Process().memory_info().rss)
    return free
