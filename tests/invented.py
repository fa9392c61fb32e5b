"""Reports from invented run records, whose right tables are known."""

import numpy as np

from xpe.report.page import write_report
from xpe.runs.catalogue import register
from xpe.runs.plan import plan
from xpe.runs.record import Record
from xpe.runs.store import Files, Store
from xpe.runs.study import Study
from xpe.settings import Pretrained, Recipe, Setting, Task

SETTING = Setting(Task("toy", "text", "x"), Pretrained("a_model", "r", 2), Recipe(10, 4, 8, 1), (1e-3,), method=1)
WEIGHTS = np.arange(1, 41)


def report(folder, experiment, score, seeds=4, constant=None, name="t", setting=SETTING, **other_groups):
    store, groups = Store(folder), {"unseen": score} | other_groups
    study = register(Study(f"{name}_{setting.task.name}", experiment, setting, seeds), store)
    for run in (item.run for item in plan([study], store)):
        metrics = {"test": {group: {"accuracy": 0} for group in groups}, "dev": {"accuracy": 0, "nll": 0}}
        curves = {"train": [{"step": 1, "loss": 1.0}]}
        record = Record(run.id, {}, "done", metrics=metrics, curves=curves, params=1234, precision="fp32")
        scores = {f"{group}/accuracy": scored(run) for group, scored in groups.items()}
        if constant:
            scores["unseen/constant_accuracy"] = np.full(40, constant)
        store.finish(run, record, Files(scores | {f"{group}/weight": WEIGHTS for group in groups}))
    write_report(store)
    return store


def noisy(run):
    return 50 + np.random.default_rng(int(run.id, 16)).normal(size=40) * 0.2
