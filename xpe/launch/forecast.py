"""What `--dry-run` prints: the runs to do, and their FLOP, hours and disk."""

import os
import platform
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date

from tabulate import tabulate

from xpe.data.cache import remembered
from xpe.errors import UserError
from xpe.launch.cost import disk, flop, payers
from xpe.launch.options import Options
from xpe.runs.plan import Item
from xpe.runs.record import Record
from xpe.runs.store import Store
from xpe.settings import Run
from xpe.settings.stored import restore_run

EFFICIENCY = {"cpu": 0.6, "cuda": 0.4}  # the share of its matmul rate that a device reaches; see docs/performance.md
SAMPLE = 20  # earlier runs to take a speed from


def forecast(todo: Sequence[Item], options: Options) -> str:
    speeds = {_kind(item.run): item.run for item in todo}
    found = {kind: _recorded(run, options) or _measured(options) for kind, run in speeds.items()}
    charged = {run.id: flop(run) for run in payers(item.run for item in todo)}
    by_arm = defaultdict(list)
    for item in todo:
        work = charged.get(item.run.id, 0.0)
        by_arm[item.label].append((work / 1e12, work / found[_kind(item.run)][0] / 3600, disk(item.run) / 1e9))
    rows = [(label, len(each), *map(sum, zip(*each, strict=True))) for label, each in by_arm.items()]
    tflop, hours, gigabytes = (sum(run[i] for each in by_arm.values() for run in each) for i in range(3))
    lines = [tabulate(rows, ["arm", "runs", "TFLOP", "hours", "GB"], floatfmt=",.2f"), ""] if rows else []
    lines.append(f"{len(todo)} runs to do: about {tflop:,.1f} TFLOP in the backbone, without early stops.")
    if todo:
        lines.append(f"That takes about {hours:,.2f} hours of one worker, and {gigabytes:,.2f} GB of disk.")
        lines += [f"The speed is {source}." for source in dict.fromkeys(source for _, source in found.values())]
    return "\n".join(lines)


def _kind(run: Run) -> tuple[object, ...]:
    return run.task, run.backbone


def _recorded(run: Run, options: Options) -> tuple[float, str] | None:
    """FLOP/s, from the runs of this task and backbone in the results folder, on the hardware that did most of them."""
    by_hardware = defaultdict(list)
    for store in map(Store, sorted(options.store.root.parent.glob("*/"))):
        for record in store.records():
            earlier = restore_run(record.settings)
            timed = record.steps and not record.diverged and not earlier.arm.control
            if timed and _kind(earlier) == _kind(run) and _as_asked(record, options):
                by_hardware[f"{record.device} in {record.precision}"].append((earlier, record))
    if not by_hardware:
        return None
    hardware, runs = max(by_hardware.items(), key=lambda pair: len(pair[1]))
    work = seconds = 0.0
    for earlier, record in runs[:SAMPLE]:
        earlier = replace(earlier, task=run.task, backbone=run.backbone)  # as they are found today
        work += flop(earlier) - flop(earlier, 1 - record.steps / earlier.recipe.steps)
        seconds += record.seconds
    return work / seconds, f"that recorded by earlier runs on {hardware}"


def _as_asked(record: Record, options: Options) -> bool:
    any_device = options.devices == ["auto"] and not options.slurm
    same_device = record.on_cpu == (options.devices[0] == "cpu")
    return (any_device or same_device) and options.precision in ("auto", record.precision)


def _measured(options: Options) -> tuple[float, str]:
    def measure() -> tuple[float, str, str]:
        from xpe.model.hardware import choose, matmul_rate

        hardware = choose("cpu", options.precision)
        with suppress(UserError):  # a login node has no GPU
            hardware = choose(options.devices[0].replace("all", "cuda"), options.precision)
        return matmul_rate(1024, hardware), f"{hardware.name} in {hardware.precision}", hardware.device.type

    visible = os.environ.get("CUDA_VISIBLE_DEVICES"), os.environ.get("OMP_NUM_THREADS")
    today = date.today().isoformat()  # a rate that was measured on a busy machine must not last
    key = ["matmul rate", today, platform.node(), options.devices[0], options.precision, visible]
    rate, name, kind = remembered(key, measure)
    return EFFICIENCY[kind] * rate, f"{EFFICIENCY[kind]:.0%} of the matmul rate measured on this machine's {name}"
