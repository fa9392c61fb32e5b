"""`xpe run` and `xpe fetch`. What needs torch is imported only when there is something to train."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from xpe.errors import UserError
from xpe.launch.forecast import forecast
from xpe.launch.options import Options
from xpe.launch.site import read_site
from xpe.launch.studies import studies_for
from xpe.report.page import write_report
from xpe.runs.catalogue import load_studies, place, register
from xpe.runs.plan import Item, plan
from xpe.runs.scripts import Script
from xpe.runs.store import CHECKPOINT, Store
from xpe.runs.study import Study
from xpe.settings import Run


class Swept(NamedTuple):
    studies: Sequence[Study] = ()  # as they were saved
    missing: int = 0  # runs that failed, or that wait for one that did


def run(scripts: Mapping[str, Script], options: Options) -> Swept:
    store = options.store
    if options.dry_run:
        items = _planned(studies_for(scripts, options), options)
        print(forecast([item for item in items if not item.finished(store)], options))
        return Swept()
    site = read_site(options) if options.slurm else None
    asked = studies_for(scripts, options)
    store.prepare()
    items = _planned(asked, options)
    todo = [item for item in items if not item.finished(store)]
    if not todo:
        print("Nothing to train.")
        return _report([register(study, store) for study in asked], store)

    from xpe.launch import local, preflight, slurm
    from xpe.launch.crew import choose_crew

    preflight.check((item.run for item in todo), options.precision)
    if site:
        studies = [register(study, store) for study in asked]
        return Swept(studies, _missing(studies, store) if slurm.start(studies, options, site) else 0)
    crew = choose_crew([item.run for item in items], options)
    hardware, processes = crew[0].hardware(todo[0].run), f", in {len(crew)} processes" if len(crew) > 1 else ""
    print(f"Training {len(todo)} runs on {hardware.name} in {hardware.precision}{processes}.", flush=True)
    studies = [register(study, store) for study in asked]
    local.sweep(studies, crew, options)
    return _report(studies, store)


def fetch(scripts: Mapping[str, Script], options: Options) -> None:
    from xpe.launch import preflight

    studies = studies_for(scripts, options)
    items = plan(studies, options.store)
    preflight.check((item.run for item in items), options.precision)
    forecast(items, options)  # remembers their sizes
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


def _report(studies: Sequence[Study], store: Store) -> Swept:
    print(write_report(store, studies))
    return Swept(studies, _missing(studies, store))


def _missing(studies: Sequence[Study], store: Store) -> int:
    return sum(not item.finished(store) for item in plan(studies, store))
