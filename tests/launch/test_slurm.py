"""Sweeps on a real SLURM: the one-node cluster of slurm/local-cluster, and never a site's own."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from conftest import FEW, HURRIED, ROOT, tables

from xpe.launch.jobs import Job, ask, largest_array

CONF = Path(os.environ.get("SLURM_CONF", "/nonexistent"))
pytestmark = pytest.mark.skipif(
    not (CONF.exists() and "ClusterName=local" in CONF.read_text()),
    reason='no trial cluster; start one with eval "$(MAX_ARRAY_SIZE=3 slurm/local-cluster up DIR)"',
)


@pytest.fixture
def clone(tmp_path, monkeypatch, undrawn):
    """A project folder with a space in its path, which shares this environment as its .venv."""
    shutil.copytree(ROOT / "slurm", (folder := tmp_path / "my clone") / "slurm")
    (folder / ".venv").symlink_to(sys.prefix)
    (folder / "slurm" / "site.toml").write_text("cpus = 2\ntime_minutes = 60\n")
    monkeypatch.chdir(folder)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # the node advertises more cores than it has
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield folder
    torch.set_num_threads(threads)
    subprocess.run(["scancel", *queue()], capture_output=True)
    finish()


@pytest.fixture
def brief(backbones):
    return ["--profile", "quick", "--backbone", backbones["bert"], "--device", "cpu", "--steps", "4"]


@pytest.fixture
def tiny(brief):
    return brief + FEW


@pytest.fixture
def submit(clone, xpe):
    """`xpe run --slurm` in this process, which has torch loaded already. Returns what it prints."""

    def call(*words):
        status, out, err = xpe("run", "--slurm", *words, "--results", "results")
        assert status == 0, err
        return out

    return call


@pytest.fixture
def customise(clone, monkeypatch):
    """Have every further Python process run some code first."""

    def write(code):
        (clone / "sitecustomize.py").write_text(HURRIED.read_text() + code)
        monkeypatch.setenv("PYTHONPATH", str(clone), prepend=os.pathsep)

    return write


def until(condition, seconds=400, pause=0.1):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(pause)
    return value


def queue():
    """This test's jobs: other tests share the cluster."""
    return [
        line.split()[0] for line in ask("squeue", "-h", "-r", "-o", "%i %Z").splitlines() if str(Path.cwd()) in line
    ]


def sbatch(*words, before=()):
    return ask("sbatch", "--parsable", *before, "slurm/ablate.sh", *map(str, words))


def finish():
    until(lambda: not queue(), pause=0.5)


def run(*words):
    return subprocess.run([".venv/bin/xpe", *words], capture_output=True, text=True)


def ledger(clone, profile="quick"):
    return json.loads((clone / "results" / profile / "slurm" / "ledger.json").read_text())


def scripts(clone):
    """The batch scripts of the workers, and those of the drivers."""
    texts = [path.read_text() for path in clone.glob("results/*/slurm/*_submission.sh")]
    return [text for text in texts if "--dependency" not in text], [text for text in texts if "--dependency" in text]


def test_the_whole_study_gives_the_tables_of_a_local_run(clone, tiny, xpe, tmp_path):
    (clone / "slurm" / "site.toml").write_text('partition = "main"\nmax_jobs = 2\nsetup = ["echo set up"]\n')
    sbatch(*tiny, "--seeds", 2, before=["--partition=gpu", "--account=lab"])
    finish()
    assert xpe("run", "01", "02", "03", "04", "05", "06", "09", *tiny, "--seeds", 2)[0] == 0
    assert tables(clone / "results") == tables(tmp_path / "results")
    assert run("status").stdout == "36 done, 0 running, 0 queued, 0 failed\n"
    jobs = {job["id"]: job for job in ledger(clone).values()}
    assert len(jobs) == 6
    assert len({name.partition("_")[0] for name in jobs}) == -(-6 // largest_array())
    workers, drivers = scripts(clone)
    assert all("--partition=gpu" in text and "--account=lab" in text for text in workers + drivers)
    assert all("%2" in text and "HF_HUB_OFFLINE=1" in text and "xpe-compile" in text for text in workers)
    assert not any("wckey" in text or "--gres" in text for text in workers + drivers)
    assert all("--dependency=afterany:" in text for text in drivers)
    assert all("set up" in Path(job["log"]).read_text() for job in jobs.values())

    assert "Nothing to train" in run("run", "--slurm", *tiny, "--seeds", "2").stdout
    assert not queue()


def test_the_chain_goes_from_search_to_seeds_to_runs_that_need_checkpoints(clone, customise, brief, invented_sib200):
    (clone / "tuned.py").write_text(
        "from xpe import *\nEXPERIMENT = Experiment('', {'a': BASELINE}, group='source', tune_on='enarzho')"
    )
    # The small profile searches rates. Its sample of languages holds none of this group, so the sample is lifted.
    customise(
        "import dataclasses, xpe.profiles as p\n"
        "p.PROFILES['small'] = dataclasses.replace(p.PROFILES['small'], languages={'sib200': ('eng_Latn', 'yor_Latn')})"
    )
    sbatch("tuned.py", *brief, "--profile", "small", "--task", "sib200", "--seeds", 2)
    finish()
    order = []
    for run_id, job in ledger(clone, "small").items():
        settings = json.loads((clone / "results/small/runs" / run_id / "run.json").read_text())["settings"]
        order.append((int(job["id"].partition("_")[0]), "tune" if settings["parent"] else f"seed {settings['seed']}"))
    assert [stage for _, stage in sorted(order)] == ["seed 0"] * 3 + ["seed 1"] + ["tune"] * 2
    assert "missing" not in (clone / "results/small/REPORT.md").read_text().lower()


def test_a_users_bridge_and_task_file_reach_the_workers(clone, brief, xpe, tmp_path):
    shutil.copytree(ROOT / "examples", clone / "examples")
    options = ["examples/residual.py", "--task", "examples/messages.toml", *brief, "--seeds", "1"]
    sbatch(*options)
    finish()
    assert xpe("run", *options)[0] == 0
    assert tables(clone / "results") == tables(tmp_path / "results")


def test_a_worker_without_its_gpu_stops_the_sweep_and_does_not_use_the_cpu(clone, backbones, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    (clone / "slurm" / "site.toml").write_text("max_jobs = 1\n")
    sbatch("03", "--profile", "quick", "--backbone", backbones["bert"], "--seeds", 5)
    finish()
    workers, drivers = scripts(clone)
    assert ["--gres=gpu:1" in text for text in workers + drivers] == [True, False]  # it stops after its first job
    status = run("status").stdout
    assert "0 done, 0 running, 0 queued, 2 failed" in status
    assert re.search("has stopped, since no worker could train: no GPU is available", status)
    assert len(list(clone.glob("results/quick/slurm/*_*_0_log.out"))) == 1


def test_signalled_requeued_and_killed_workers_end_as_if_undisturbed(clone, submit, customise, tiny, xpe, tmp_path):
    customise(  # so that a fast machine is still training when the blow lands
        "import time\n"
        "if 'SLURM_ARRAY_JOB_ID' in os.environ:\n"
        "    from xpe.training.cohort import Cohort\n"
        "    Cohort.step = lambda *given, step=Cohort.step: time.sleep(0.1) or step(*given)\n"
    )
    options = ["03", *tiny, "--seeds", "3", "--steps", "80"]
    submit(*options, "--checkpoint-every", 1)
    jobs = {
        job["id"]: (clone / "results/quick/runs" / run_id, Path(job["log"])) for run_id, job in ledger(clone).items()
    }

    def kill(job):
        number = re.search(r"JobId=(\d+)", ask("scontrol", "show", "job", job))[1]
        for line in ask("scontrol", "listpids", f"{number}.0").splitlines()[1:]:
            if b"submitit" in Path(f"/proc/{line.split()[0]}/cmdline").read_bytes():
                os.kill(int(line.split()[0]), signal.SIGKILL)

    blows = [lambda job: ask("scancel", "--signal=USR2", job), lambda job: ask("scontrol", "requeue", job), kill]
    pending, reached = dict(zip(jobs, blows, strict=True)), {}

    def strike():
        for job in [job for job in pending if (jobs[job][0] / "checkpoint.pt").exists()]:
            reached[job] = torch.load(jobs[job][0] / "checkpoint.pt")["progress"]["step"]
            pending.pop(job)(job)
        return not pending

    until(strike)
    finish()
    logs = {job: log.read_text() for job, (_, log) in jobs.items()}
    warned, requeued, killed = jobs
    assert "Saved a checkpoint" in logs[warned]
    assert "Requeued job" in logs[warned]
    assert "Saved a checkpoint" not in logs[killed]
    logs[killed] = Path(ledger(clone)[jobs[killed][0].name]["log"]).read_text()
    assert {job["id"] for job in ledger(clone).values()} & set(jobs) == {warned, requeued}
    for job, step in reached.items():
        assert 0 < step <= int(re.search(r"Resuming .* step (\d+)", logs[job])[1]) < 80
    assert xpe("run", *options)[0] == 0
    assert tables(clone / "results") == tables(tmp_path / "results")


def test_runs_that_always_fail_are_reported_and_the_rest_finish(clone, customise, tiny):
    customise(
        "import os, sys\n"
        "if 'submitit.core._submit' in sys.orig_argv:\n"
        "    import xpe.bridges as b\n"
        "    b.LSTMWrapper.forward = lambda *_: 1 / 0\n"
        "    b.LightweightSelfAttentionHead.forward = lambda *_: os._exit(9)\n"
    )
    (clone / "three.py").write_text(
        "from xpe import *\nEXPERIMENT = Experiment('', {name: Arm(name) for name in ('attention', 'lstm', 'mlp')})"
    )
    sbatch("three.py", *tiny, "--seeds", 1)
    finish()
    status = run("status").stdout
    assert "1 done, 0 running, 0 queued, 2 failed" in status
    assert re.search(r"attention, seed 0.*\n  cause: job \S+ ended as FAILED", status)
    assert re.search(r"lstm, seed 0.*\n  cause: ZeroDivisionError", status)
    assert "ZeroDivisionError" in Path(re.findall(r"log: (.*)", status)[1]).read_text()
    assert "lstm, seed 0" in (clone / "results/quick/REPORT.md").read_text()
    assert max(job["attempt"] for job in ledger(clone).values()) == 3


@pytest.mark.parametrize("how", ["by name", "by the workers' id"])
def test_cancelling_stops_the_sweep_for_good(clone, submit, tiny, how):
    (clone / "slurm" / "site.toml").write_text("max_jobs = 1\n")
    out = submit("03", *tiny, "--seeds", 2, "--steps", 50_000, "--checkpoint-every", 1)
    until(lambda: list(clone.glob("results/quick/runs/*/checkpoint.pt")))
    assert "0 done, 2 running, 2 queued, 0 failed" in run("status").stdout
    before = ledger(clone)
    ask("scancel", re.search(r"--name=\S+", out)[0] if how == "by name" else re.search(r"after (\d+)", out)[1])
    finish()
    assert ledger(clone) == before
    assert "0 running, 0 queued, 0 failed, 4 cancelled" in run("status").stdout
    assert {Job(**job).state({}) for job in before.values()} == {"CANCELLED"}  # also once SLURM has forgotten them


def test_submitting_again_duplicates_nothing_and_outlives_an_earlier_cancellation(clone, submit, tiny):
    options = ["03", *tiny, "--seeds", 1]
    (clone / "slurm" / "site.toml").write_text("setup = ['while [ ! -e go ]; do sleep 0.2; done']\n")
    name = re.search(r"--name=\S+", submit(*options))[0]
    first = ledger(clone)
    assert "Submitted 0 cohorts" in submit(*options)
    assert ledger(clone) == first
    ask("scancel", name)
    submit(*options)
    (clone / "go").touch()
    finish()
    assert run("status").stdout == "2 done, 0 running, 0 queued, 0 failed\n"


def test_two_sweeps_at_once_train_each_run_once(clone, tiny):
    sbatch("02", "03", *tiny, "--seeds", 1)
    sbatch("03", "04", *tiny, "--seeds", 1)
    finish()
    assert run("status").stdout == "5 done, 0 running, 0 queued, 0 failed\n"
    logs = "".join(path.read_text() for path in clone.glob("results/quick/slurm/*_log.out"))
    assert sorted(re.findall(r"Training (\w{16})", logs)) == sorted(ledger(clone))
    assert "missing" not in (clone / "results/quick/REPORT.md").read_text().lower()


@pytest.mark.parametrize("change", ["code", "backbone"])
def test_what_changes_while_a_sweep_is_queued_is_not_stored_under_its_ids(clone, tiny, backbones, monkeypatch, change):
    code = shutil.copytree(ROOT / "xpe", clone / "copy" / "xpe")
    backbone = shutil.copytree(backbones["bert"], clone / "bert")
    monkeypatch.setenv("PYTHONPATH", str(code.parent), prepend=os.pathsep)
    (clone / "slurm" / "site.toml").write_text("setup = ['while [ ! -e go ]; do sleep 0.2; done']\n")
    tiny[tiny.index("--backbone") + 1] = backbone
    assert run("run", "--slurm", "03", *tiny, "--seeds", "1").returncode == 0
    file, old, new = {
        "code": (code / "bridges.py", "nn.GELU", "nn.ReLU"),
        "backbone": (backbone / "config.json", '"gelu"', '"relu"'),
    }[change]
    file.write_text(file.read_text().replace(old, new))
    (clone / "go").touch()
    finish()
    assert not list(clone.glob("results/quick/runs/*/run.json"))
    assert re.search(r"2 failed(?s:.*)cause: .* changed", run("status").stdout)


STRICT = r"""#!/bin/bash
# A site that takes 4 jobs from a user, refuses --mem and --gres, and may refuse jobs that submit jobs.
options=$(printf '%s\n' "$@"; grep -h '^#SBATCH' "${@: -1}")
refuse() { echo "sbatch: error: $1" >&2; exit 1; }
[ -n "$ON_A_NODE" ] && [ -e "$(dirname "$0")/login-only" ] && refuse "Access/permission denied"
grep -qE -- '--(mem|gres)=' <<< "$options" && refuse "no --mem or --gres here"
last=$(sed -n 's/.*--array=0-\([0-9]*\).*/\1/p' <<< "$options")
total=$(( $(squeue -h -r -o %Z | grep -cF "$(dirname "$(dirname "$0")")") + ${last:-0} + 1 ))
[ $total -gt 4 ] && touch "$(dirname "$0")/refused" && refuse "QOSMaxSubmitJobPerUserLimit"
exec SBATCH_ITSELF "$@"
"""


@pytest.fixture
def strict(clone, monkeypatch):
    """Puts the wrapper on the path. Returns the site's lines that it needs."""
    (wrapper := clone / "bin" / "sbatch").parent.mkdir()
    wrapper.write_text(STRICT.replace("SBATCH_ITSELF", shutil.which("sbatch")))
    wrapper.chmod(0o755)
    monkeypatch.setenv("PATH", f"{wrapper.parent}:{os.environ['PATH']}")
    return 'setup = ["export ON_A_NODE=1"]\nsbatch = { mem = false, comment = "worker" }\n'


@pytest.mark.parametrize("told", [True, False], ids=["told", "not told"])
def test_a_sweep_finishes_under_a_limit_of_four_jobs(clone, tiny, strict, told):
    site = strict + 'driver_sbatch = { comment = "driver" }\n' + "max_submitted = 4" * told
    (clone / "slurm" / "site.toml").write_text(site)
    sbatch("03", *tiny, "--seeds", 3, "--prompt-tokens", 2)
    finish()
    assert run("status").stdout == "6 done, 0 running, 0 queued, 0 failed\n"
    assert "2 prompt tokens" in (clone / "results/quick/REPORT.md").read_text()
    assert (clone / "bin" / "refused").exists() != told
    for texts, comment in zip(scripts(clone), ("worker", "driver"), strict=True):
        assert texts and all(f"--comment={comment}" in text for text in texts)


def test_a_site_where_jobs_may_not_submit_jobs_and_python_has_a_wrapper(clone, tiny, strict):
    (clone / "bin" / "login-only").touch()
    (clone / ".venv").unlink()
    (clone / "slurm" / "site.toml").write_text(strict + f'driver = "login"\npython = "env WRAPPED=1 {sys.executable}"')
    subprocess.run(["slurm/ablate.sh", "03", *tiny, "--seeds", "1"], check=True)
    workers, drivers = scripts(clone)
    assert (["env WRAPPED=1" in text for text in workers], drivers) == ([True], [])
    assert "missing" not in tables(clone / "results")["03_activation_cldr.md"]


def test_status_says_that_a_killed_driver_has_stalled_the_sweep(clone, submit, tiny):
    (clone / "slurm" / "site.toml").write_text("setup = ['while [ ! -e go ]; do sleep 0.2; done']\n")
    driver = re.search(r"Job (\d+) goes on", submit("03", *tiny, "--seeds", 1))[1]
    assert "stalled" not in run("status").stdout
    ask("scancel", driver)
    assert f"has stalled: its driver, job {driver}, ended as CANCELLED" in run("status").stdout


def test_mistakes_are_explained_before_anything_is_submitted(clone, tiny, xpe):
    for text, cause in {"partiton = 'gpu'": "not 'partiton'", "partition = 'nope'": "nvalid partition"}.items():
        (clone / "slurm" / "site.toml").write_text(text)
        status, _, err = xpe("run", "--slurm", "03", *tiny)
        assert (status, len(err.splitlines()), cause in err) == (2, 1, True)
    assert "as a pattern" in xpe("run", "--slurm", "03", *tiny, "--results", "out%a")[2]
    (clone / ".venv").unlink()
    job = ask(
        "sbatch",
        "--parsable",
        "--export=PATH=/usr/bin:/bin,SLURM_CONF",
        "--chdir",
        str(clone),
        str(clone / "slurm/ablate.sh"),
    )
    finish()
    assert re.search(r"make -C .*clone setup", (clone / f"xpe-{job}.log").read_text())
