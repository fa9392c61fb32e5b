"""The committed study: its tables, its plan, the README's findings and the notebooks."""

import os
import re
import shutil
import subprocess
import sys
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from statistics import median

import nbformat
import pytest
from conftest import ROOT, needs_latex, options_of, typeset
from nbclient import NotebookClient

from xpe.data import tasks
from xpe.data.cache import data_dir
from xpe.launch.studies import load_scripts, studies_for
from xpe.model import hub
from xpe.results import Results
from xpe.runs.catalogue import load_studies, place
from xpe.runs.plan import plan
from xpe.runs.store import Store
from xpe.settings import digest

SMALL = ROOT / "results" / "small"
PROFILES = ("small", "whole", "frozen", "prompt_rate")
REAL_DATA = data_dir()  # read on import, before the tests get a data folder of their own


def texts(folder):
    paths = [folder / "REPORT.md", *folder.glob("tables/*"), *folder.glob("pages/*")]
    return {path.relative_to(folder): path.read_bytes() for path in paths}


@pytest.mark.parametrize("profile", [*PROFILES, "paper"])
def test_the_report_rebuilds_byte_for_byte_without_torch_or_a_network(tmp_path, profile):
    committed, left_out = ROOT / "results" / profile, ("*.safetensors", "*.pt", "tables", "pages", "REPORT.md")
    copy = shutil.copytree(committed, tmp_path / "results" / profile, ignore=shutil.ignore_patterns(*left_out))
    code = """
import socket, sys
sys.modules["torch"] = socket.socket.connect = None
from xpe.cli import main
main()
"""
    subprocess.run([sys.executable, "-c", code, "report", "--profile", profile], cwd=tmp_path, check=True)
    assert texts(copy) == texts(committed)
    assert len((copy / "REPORT.md").read_text().splitlines()) < 120
    stamps = [
        {png.name: re.search(rb"Comment.(\w{16})", png.read_bytes())[1] for png in f.glob("plots/*.png")}
        for f in (copy, committed)
    ]
    assert stamps[0] == stamps[1]


def test_the_committed_runs_are_those_that_the_code_would_plan(monkeypatch, invented_sib200, events):
    """Data and backbones are taken to be the recorded ones; the next test checks that, where they are at hand."""
    store = Store(SMALL)
    saved = {study.name: study for study in load_studies(store)}
    contents = {study.setting.task.name: study.setting.task.content for study in saved.values()}
    load, identify = tasks._load, hub.identify
    revisions = {study.setting.backbone.name: study.setting.backbone.revision for study in saved.values()}
    with monkeypatch.context() as patch:
        patch.setattr(tasks, "_load", lambda name: (load(name)[0], contents[name]))
        patch.setattr(hub, "identify", lambda name, *a, **k: replace(identify(name, *a, **k), revision=revisions[name]))
        options = options_of("--profile", "small")
        asked = studies_for(load_scripts([f"0{i}" for i in range(1, 10)], options), options)
    planned = [place(study, list(saved.values()), store) for study in asked]  # a table keeps its seeds
    more_seeds = {study.name: 20 for study in asked if study.setting.task.kind == "text" and not study.tuned_on}
    assert {s.name: s.seeds for s in saved.values()} == {s.name: s.seeds for s in asked} | more_seeds
    assert {s.name: (s.experiment.arms, digest(s.setting), s.seeds, s.tuned_on) for s in planned} == {
        s.name: (s.experiment.arms, digest(s.setting), s.seeds, s.tuned_on) for s in saved.values()
    }
    assert all(tuple(saved[study.name].experiment.expects) == study.experiment.expects for study in planned)
    items = plan(planned, store)
    assert all(item.finished(store) for item in items)
    assert {path.parent.name for path in SMALL.glob("runs/*/run.json")} == {item.run.id for item in items}


@pytest.mark.parametrize("name", ["sib200", "birmingham"])
def test_the_real_data_keeps_its_content(name, monkeypatch, fresh_tasks, tmp_path):
    if not (REAL_DATA / name).exists():
        pytest.skip(f"no {name} data; xpe fetch --profile small gets it")
    (tmp_path / name).symlink_to(REAL_DATA / name)  # without the cached table
    monkeypatch.setenv("XPE_DATA_DIR", str(tmp_path))
    studies = [study for profile in PROFILES for study in load_studies(Store(ROOT / "results" / profile))]
    recorded = {study.setting.task.name: study.setting.task.content for study in studies}
    assert tasks.identify(name).content == recorded[name]


@pytest.mark.parametrize("profile", ["small", "whole"])
def test_a_controls_forecast_is_near_the_time_that_it_took_on_a_shallow_and_a_deep_backbone(profile):
    store = Store(ROOT / "results" / profile)
    studies = [study for study in load_studies(store) if study.name == "09_controls_birmingham"]
    seconds = defaultdict(list)  # of an ordinary run, as each control's time would have it
    for item in plan(studies, store):
        if (record := store.record(item.run)) and record.device == "cpu":
            seconds[item.run.arm.control].append(record.seconds / item.run.relative_cost)
    for control in ("no_backbone", "lstm_backbone", "trees"):
        assert 0.4 < median(seconds[control]) / median(seconds[None]) < 2.5


def test_the_readme_shows_the_reports_findings():
    section = (ROOT / "README.md").read_text().partition("## Findings")[2].partition("\n## ")[0]
    table = re.search(r"^\| Claim \|.*\n(\|.*\n)+", section, re.MULTILINE)[0]
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
    shown = [(*row[:2], *cell) for row in rows for cell in zip(header[2:], row[2:], strict=True) if cell[1] != "–"]
    found, reports = [], ""
    for profile in PROFILES:
        results = Results(profile, ROOT / "results")
        studies = {each.study.name: each.study for each in results.analyses}
        for _, row in results.findings().iterrows():
            if row["table"].startswith(("06", "08")):  # the report alone has these
                continue
            study = studies[row["table"]]
            text, layers = study.setting.task.kind == "text", study.setting.backbone.layers
            column, unit = ("Text", "points") if text else (f"Transactions, {layers} layers", "nats")
            effect = f"{row['effect'].split()[0]} {row['95% interval']}" if row["effect"] else "unfinished"
            cell = f"**{row['answer']}**<br>{effect}"
            found.append((row["claim"], row["comparison"], f"{column} ({unit})", cell))
            assert re.search(rf"\| {column} \|.*\| {study.seeds} seeds \|.*results/{profile}/", section)
        reports += b"".join(texts(results.store.root).values()).decode()
    assert sorted(shown) == sorted(found)
    assert all(interval in reports for interval in re.findall(r"\[[+−].*?\]", section))  # those in the prose too


@needs_latex
@pytest.mark.parametrize("profile", [*PROFILES, "paper"])
def test_every_latex_table_compiles_and_fits_a_page(tmp_path, profile):
    assert not typeset(ROOT / "results" / profile / "tables", tmp_path)


def test_the_docs_quote_the_readout_alone_as_its_table_has_it():
    table = (ROOT / "results/paper/tables/11_no_prompt_sib200.md").read_text()
    for page in ("README.md", "docs/reproduce.md"):
        score = re.search(r"scores (\S+)% on the 46", (ROOT / page).read_text())[1]
        assert re.search(rf"low_performing \| accuracy.*\| {score} ±", table)


def test_the_supervised_table_names_the_languages_that_it_tuned_on():
    (table,) = Results("small", ROOT / "results").of("08")
    tuned = {record.sources for record in table.outcomes["XPE"].records}
    assert set(re.findall(r"[a-z]{3}_[A-Z][a-z]{3}", (SMALL / "tables/08_supervised_sib200.md").read_text())) == tuned


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_and_gives_its_committed_tables(path, monkeypatch):
    def shown(notebook):
        outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
        assert not [output for output in outputs if output.output_type == "error"]
        return [output.data.get("text/markdown", sorted(output.data)) for output in outputs if "data" in output]

    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    notebook = nbformat.read(path, 4)
    committed = shown(notebook)
    NotebookClient(notebook, resources={"metadata": {"path": path.parent}}).execute()
    assert shown(notebook) == committed != []
