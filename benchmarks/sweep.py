"""Time a whole `xpe run` in worker processes, and in one process with all the threads. See docs/performance.md."""

import argparse
import subprocess
import sys
import tempfile
import time
from statistics import median

START = "import sys; from xpe import cli; from xpe.launch import crew; {}cli.main(sys.argv[1:])"
WAYS = {"one process": START.format("crew.FLOP_FOR_A_WORKER = float('inf'); "), "workers": START.format("")}
SWEEP = ["02", "03", "--profile", "small", "--task", "birmingham", "--seeds", "2", "--steps", "100"]


def seconds(program: str, words: list[str]) -> float:
    with tempfile.TemporaryDirectory() as results:
        started = time.perf_counter()
        command = [sys.executable, "-c", program, "run", *words, "--device", "cpu", "--results", results]
        subprocess.run(command, check=True, capture_output=True)
        return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="All other words go to xpe run.")
    parser.add_argument("--rounds", type=int, default=3)
    args, words = parser.parse_known_args()
    rounds = [{name: seconds(program, words or SWEEP) for name, program in WAYS.items()} for _ in range(args.rounds)]
    alone, shared = (median(each[name] for each in rounds) for name in WAYS)
    print(f"one process {alone:.0f} s, workers {shared:.0f} s: {alone / shared:.2f}×")


if __name__ == "__main__":
    main()
