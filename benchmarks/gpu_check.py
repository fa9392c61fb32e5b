"""Check a GPU in under twenty minutes, without a download, and print a table to paste into a bug report."""

import argparse
import json
import os
import platform
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path

import torch
from tabulate import tabulate

from xpe.errors import UserError
from xpe.model import gpus
from xpe.model.hardware import choose

ROOT = Path(__file__).parents[1]
SECONDS = 1170  # for all the checks together


def checks(device: str) -> dict[str, list[str]]:
    pytest = ["-m", "pytest", "-q", "--tb=line", "--show-capture=no", "-W", "ignore", "-k", device]
    speed = ["benchmarks/speed.py", "--device", device, "--seconds", "0", "--paper-shapes", "--only"]
    return {
        "fast paths against the stock model": [*pytest, "tests/test_fast_paths.py"],
        "every bridge on both testbeds": [*pytest, "tests/test_device.py::test_every_bridge_trains"],
        "a kill and resume": [*pytest, "tests/test_device.py::test_a_killed_sweep_resumes"],
        "speed on text": [*speed, "text"],
        "speed on transactions": [*speed, "transactions"],
    }


def attempt(groups: list[dict[str, list[str]]], logs: Path) -> list[tuple[str, str, str, str]]:
    """The checks of a group run side by side. A row for each: its name, result, seconds and last line."""
    deadline, rows = time.monotonic() + SECONDS, []
    for group in groups:
        started, processes = time.monotonic(), {}
        for name, words in group.items():
            with (logs / f"{name}.log").open("w") as log:
                offline = os.environ | {"HF_HUB_OFFLINE": "1"}
                processes[name] = subprocess.Popen(
                    [sys.executable, *words], cwd=ROOT, env=offline, stdout=log, stderr=log
                )
        for name, process in processes.items():
            try:
                result = "FAILED" if process.wait(max(0, deadline - time.monotonic())) else "passed"
            except subprocess.TimeoutExpired:
                process.kill()
                result = "OUT OF TIME"
            last = ["", *(logs / f"{name}.log").read_text().strip().splitlines()][-1]
            rows.append((name, result, f"{time.monotonic() - started:.0f}", _ratios(last)))
            print(f"{name}: {result}", file=sys.stderr, flush=True)
    return rows


def _ratios(line: str) -> str:
    if not line.startswith("{"):
        return line[:100]
    found = json.loads(line)
    found = found.get("transactions", found)
    peers = {"vs_trainer": "(a)", "vs_tuned": "(b)", "vs_tuned_graphed": "(b) with graphs"}
    ratios = [f"{found[key]:.2f}× {name}" for key, name in peers.items() if key in found]
    return ", ".join([*ratios, f"{found['share_of_limit']:.0%} of the limit"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    device = parser.parse_args().device
    try:
        hardware = choose(device)
    except UserError as error:
        print(f"xpe: {error}", file=sys.stderr)
        return 2
    (logs := ROOT / "build" / "gpu-check").mkdir(parents=True, exist_ok=True)
    each = list(checks(device).items())
    rows = attempt([dict(each[:3]), *({name: words} for name, words in each[3:])], logs)  # timings need the GPU alone
    card = gpus.installed_card()
    print(
        f"\n{hardware.name}, {hardware.precision}, driver {card.driver if card else 'none'}, CUDA {torch.version.cuda}"
    )
    print(f"torch {torch.__version__}, transformers {version('transformers')}, Python {platform.python_version()}\n")
    print(tabulate(rows, ["check", "result", "seconds", "detail"], "github"))
    print(f"\nThe logs are in {logs}.")
    return int(any(result != "passed" for _, result, _, _ in rows))


if __name__ == "__main__":
    sys.exit(main())
