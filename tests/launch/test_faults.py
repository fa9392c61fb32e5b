"""Damaged files and a hostile machine: each gives a line that says what to do, and costs no other result."""

import errno
import fcntl
import os
import subprocess
import sys

import pytest
from conftest import FEW, interrupted_at, sweep_of, tables


@pytest.fixture
def run(xpe, backbones):
    def call(*words):
        return xpe("run", *sweep_of(backbones["bert"], steps=6), *FEW, *words)

    return call


@pytest.mark.parametrize("damage", ["cut short", "one byte"])
def test_a_damaged_checkpoint_starts_its_run_again(run, tmp_path, damage):
    with interrupted_at(3):
        run("03", "--checkpoint-every", 0)
    path = next(tmp_path.glob("results/quick/runs/*/checkpoint.pt"))
    saved = bytearray(path.read_bytes())
    saved[len(saved) // 2] ^= 0x40
    path.write_bytes(saved[:1000] if damage == "cut short" else saved)
    status, _, err = run("03")
    assert (status, "so its run starts again" in err) == (0, True)
    run("03", "--results", tmp_path / "undisturbed")
    resumed, undisturbed = tables(tmp_path / "results"), tables(tmp_path / "undisturbed")
    assert resumed["03_activation_cldr.md"] == undisturbed["03_activation_cldr.md"]


@pytest.mark.parametrize("pattern", ["runs/*/run.json", "runs/*/scores.npz", "studies/03*"])
def test_a_truncated_file_is_named_and_the_rest_is_reported(run, xpe, tmp_path, pattern):
    run("04")
    others, root = set(tmp_path.glob(f"results/quick/{pattern}")), tmp_path / "results/quick"
    run("03")
    whole = tables(tmp_path / "results")
    path = min(set(root.glob(pattern)) - others)
    path.write_bytes(path.read_bytes()[:100])
    for status, out, _ in (xpe("report"), xpe("status")):
        assert (status, f"{path.relative_to(root)} is damaged" in out) == (0, True)
    assert "is damaged" in (root / "REPORT.md").read_text()
    assert tables(tmp_path / "results")["04_hidden_ratio_cldr.csv"] == whole["04_hidden_ratio_cldr.csv"]
    status, out, _ = run("03")
    assert (status, "damaged" in out) == (0, False)
    assert tables(tmp_path / "results")["03_activation_cldr.md"] == whole["03_activation_cldr.md"]


def test_an_empty_note_of_a_failure_is_still_a_failure(run, xpe, tmp_path):
    run("03")
    (path := next(tmp_path.glob("results/quick/runs/*/run.json"))).unlink()
    path.with_name("failure.json").touch()
    assert "1 failed" in xpe("status")[1]
    assert (xpe("report")[0], run("03")[0]) == (0, 0)


def test_a_full_disk_stops_the_sweep_and_blames_no_run(run, tmp_path, monkeypatch):
    sync = os.fsync

    def full(descriptor):
        if "weights" in os.readlink(f"/proc/self/fd/{descriptor}"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        sync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        status, _, err = run("03")
    assert (status, "xpe: the disk is full" in err, list(tmp_path.glob("results/*/runs/*/failure.*"))) == (1, True, [])
    assert run("03")[0] == 0


def test_a_file_system_without_flock_is_refused_at_the_start(run, tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    monkeypatch.setattr(fcntl, "flock", unsupported)
    status, _, err = run("03")
    assert (status, "does not support flock" in err, list(tmp_path.glob("results/*/studies"))) == (2, True, [])


def test_a_closed_pipe_is_no_error(run, tmp_path):
    run("03", "--results", results := tmp_path / "100%a")
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "xpe", "status", "--results", results]
    ended = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (ended.returncode, ended.stderr) == (141, b"")


@pytest.mark.parametrize(("first_line", "status"), [("# coding: latin-1", 0), ("", 2)])
def test_a_latin_1_script_is_read_as_python_reads_it(run, tmp_path, first_line, status):
    code = "from torch import nn\nfrom xpe import *\nEXPERIMENT = Experiment('Größe', {'a': Arm(nn.Linear)})"
    (script := tmp_path / "mine.py").write_text(f"{first_line}\n{code}", "latin-1")
    found, _, err = run(script)
    assert (found, "cannot load" in err) == (status, bool(status))
