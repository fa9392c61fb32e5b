"""`xpe run` and `xpe fetch`. What needs torch is imported only when there is something to train."""

import sys
from collections import Counter, defaultdict
from collections.abc import Sequence

from tabulate import tabulate

from xpe.errors import UserError
from xpe.launch.cost import flop
from xpe.launch.options import Options
from xpe.launch.site import read_site
from xpe.launch.studies import studies_for
from xpe.report.page import write_report
from xpe.runs.catalogue import load_studies, place, register
from xpe.runs.plan import Item, plan
from xpe.runs.store import CHECKPOINT, Store
from xpe.runs.study import Study
from xpe.settings import Run


def run(names: Sequence[str], options: Options) -> int:
    """Returns the exit status."""
    store = options.store
    if options.dry_run:
        _print_cost([item for item in _planned(studies_for(names, options), options) if not item.finished(store)])
        return 0
    site = read_site() if options.slurm else None
    store.prepare()
    asked = studies_for(names, options)
    items = _planned(asked, options)
    todo = [item for item in items if not item.finished(store)]
    if not todo:
        print("Nothing to train.")
        return _report([register(study, store) for study in asked], options)

    from xpe.launch import local, preflight, slurm
    from xpe.launch.crew import choose_crew

    if site:
        if options.device == "all" or "," in options.device:
            raise UserError("on SLURM each worker gets one GPU, so --device must name one device")
        preflight.check(item.run for item in todo)
        slurm.start([register(study, store) for study in asked], options, site)
        return 0
    preflight.check(item.run for item in todo)
    crew = choose_crew([item.run for item in items], options)
    hardware, processes = crew[0].hardware(todo[0].run), f", in {len(crew)} processes" if len(crew) > 1 else ""
    print(f"Training {len(todo)} runs on {hardware.name} in {hardware.precision}{processes}.", flush=True)
    studies = [register(study, store) for study in asked]
    local.sweep(studies, crew, options)
    return _report(studies, options)


def fetch(names: Sequence[str], options: Options) -> None:
    from xpe.launch import preflight

    studies = studies_for(names, options)
    runs = [item.run for item in plan(studies, options.store)]
    preflight.check(runs)
    for each in runs:
        flop(each)  # remembers their sizes
    for task, backbone in dict.fromkeys((study.setting.task, study.setting.backbone) for study in studies):
        print(f"Ready: {task.name} on {backbone.name}")


def _planned(asked: Sequence[Study], options: Options) -> list[Item]:
    store = options.store
    saved = load_studies(store)
    items = plan([place(study, saved, store) for study in asked], store)
    _check_precision(items, options)
    return items


def _check_precision(items: Sequence[Item], options: Options) -> None:
    """Precision is no part of a run's id, so runs in another one would stand in for those that were asked for."""
    if options.precision == "auto":
        return
    store = options.store
    others = Counter(_precision(item.run, store) for item in items)
    del others[None], others[options.precision]
    if others:
        raise UserError(
            f"{others.total()} of these runs in {store.root} were trained in {' or '.join(map(str, others))}. "
            f"For {options.precision}, name another folder with --results; to use them, leave out --precision"
        )


def _precision(run: Run, store: Store) -> str | None:
    """What the run has been trained in so far."""
    if record := store.record(run):
        return record.precision
    if not (checkpoint := store.path(run.id, CHECKPOINT)).exists():
        return None
    from xpe.training.member import precision_of

    return precision_of(checkpoint)


def _report(studies: Sequence[Study], options: Options) -> int:
    store = options.store
    print(write_report(store, studies))
    missing = sum(not item.finished(store) for item in plan(studies, store))
    if missing:
        print(f"xpe: {missing} runs are missing; `xpe status` gives the causes", file=sys.stderr)
    return 1 if missing else 0


def _print_cost(todo: Sequence[Item]) -> None:
    costs = defaultdict(list)
    for item in todo:
        costs[item.label].append(flop(item.run) / 1e12)
    rows = [(label, len(each), sum(each)) for label, each in costs.items()]
    print(tabulate(rows, ["arm", "runs", "TFLOP"], floatfmt=",.2f"))
    total = sum(map(sum, costs.values()))
    print(f"\n{len(todo)} runs to do: about {total:,.1f} TFLOP in the backbone, without early stops.")
