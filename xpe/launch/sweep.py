"""`xpe run` and `xpe fetch`. What needs torch is imported only when there is something to train."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from xpe.launch.forecast import forecast
from xpe.launch.options import Options
from xpe.launch.precision import precision_for
from xpe.launch.site import read_site
from xpe.launch.studies import studies_for
from xpe.report.page import write_report
from xpe.runs.catalogue import load_studies, place, register
from xpe.runs.plan import plan
from xpe.runs.scripts import Script
from xpe.runs.store import Store
from xpe.runs.study import Study


class Swept(NamedTuple):
    studies: Sequence[Study] = ()  # as they were saved
    missing: int = 0  # runs that failed, or that wait for one that did


def run(scripts: Mapping[str, Script], options: Options) -> Swept:
    store = options.store
    site = read_site(options) if options.slurm and not options.dry_run else None
    asked = studies_for(scripts, options)
    if not options.dry_run:
        store.prepare()
    saved = load_studies(store)
    items = plan([place(study, saved, store) for study in asked], store)
    todo = [item for item in items if not item.finished(store)]
    options = replace(options, precision=precision_for(items, todo, options.precision, store))
    if options.dry_run:
        print(forecast(todo, options))
        return Swept()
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


def _report(studies: Sequence[Study], store: Store) -> Swept:
    print(write_report(store, studies))
    return Swept(studies, _missing(studies, store))


def _missing(studies: Sequence[Study], store: Store) -> int:
    return sum(not item.finished(store) for item in plan(studies, store))
