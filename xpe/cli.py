"""The commands. Each imports what it needs when it runs, so that `--help` and finished sweeps stay quick."""

import argparse
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from xpe.data import builtin
from xpe.errors import UserError, one_line
from xpe.profiles import PROFILES
from xpe.settings import READ_AT

if TYPE_CHECKING:
    from xpe.launch.options import Options


def run(names: Sequence[str], options: "Options") -> int:
    """train what the experiments lack, then write their tables, plots and report"""
    from xpe.launch import sweep

    return sweep.run(names, options)


def fetch(names: Sequence[str], options: "Options") -> int:
    """download data and models, so that compute nodes can be offline"""
    from xpe.launch import sweep

    sweep.fetch(names, options)
    return 0


def status(_: Sequence[str], options: "Options") -> int:
    """count the runs done, running, queued and failed, with each failure's cause and log"""
    from xpe.launch.status import summary
    from xpe.runs.catalogue import require_studies

    print(summary(require_studies(options.store), options.store))
    return 0


def report(_: Sequence[str], options: "Options") -> int:
    """rebuild tables, plots and REPORT.md from finished runs"""
    from xpe.report.page import write_report
    from xpe.runs.catalogue import require_studies

    require_studies(options.store)
    options.store.prepare()
    print(write_report(options.store))
    return 0


def predict(**given: Any) -> int:
    """write a run's predictions for the rows of a file to standard output, as CSV"""
    from xpe.inference.predict import predictions
    from xpe.report.markup import to_csv

    sys.stdout.buffer.write(to_csv(predictions(**given)).encode())
    return 0


def export(run_dir: Path, out_dir: Path) -> int:
    """write a text run as a prompt-tuning adapter that stock PEFT loads"""
    from xpe.inference.export import write_adapter

    classes = write_adapter(run_dir, out_dir)
    print(f"Wrote {out_dir}. Load its base model with num_labels={len(classes)}; labels.json names the classes.")
    return 0


SWEEP_COMMANDS = (run, fetch, status, report)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(message)


def parser() -> argparse.ArgumentParser:
    top = _Parser(prog="xpe", description="Which small bridge should feed a frozen language model?", allow_abbrev=False)
    commands = top.add_subparsers(required=True, metavar="{run,fetch,status,report,predict,export}")
    for command in (*SWEEP_COMMANDS, predict, export):
        about = command.__doc__
        sub = commands.add_parser(command.__name__, help=about, description=about, allow_abbrev=False)
        sub.set_defaults(command=command)
        add = sub.add_argument
        if command in SWEEP_COMMANDS:
            _add_sweep_options(sub, command)
        else:
            add("run_dir", type=Path, metavar="RUN_DIR", help="a folder of runs/; REPORT.md names each arm's best")
        if command is export:
            add("out_dir", type=Path, metavar="OUT_DIR", help="a new or empty folder")
            continue
        if command is predict:
            add("file", type=Path, metavar="FILE", help="a table with the task's input columns")
            add("--date-order", choices=("dmy", "mdy", "ymd"), help="if FILE differs from the task file in this")
            add("--time-format", metavar="FORMAT", help="likewise")
            add("--decimal", choices=(".", ","), metavar="MARK", help="likewise")
            add("--encoding", help="likewise")
        add(
            "--device",
            type=_device,
            default="auto",
            help="auto, cpu, cuda or cuda:N; a sweep also takes a list, or all",
        )
        add("--precision", choices=("auto", "fp32", "bf16"), default="auto", help="auto follows the hardware")
    return top


def _add_sweep_options(sub: argparse.ArgumentParser, command: object) -> None:
    sub.set_defaults(experiments=[], dry_run=False)
    add = sub.add_argument
    if command in (run, fetch):
        add("experiments", nargs="*", metavar="EXPERIMENT", help="numbers (02) or script paths; default 01 to 06")
    add("--profile", choices=PROFILES, default="quick", help="the scale (default quick)")
    add("--task", help=f"{', '.join(builtin.NAMES)} or a task file (default: the profile's)")
    add("--backbone", help="a Hugging Face name or a model folder")
    add("--layers", type=int, metavar="N", help="keep the backbone's first N layers")
    add("--readout", choices=READ_AT, help="where a text is read")
    add("--head", choices=("linear", "dense"), help="the readout: one Linear, or XLM-R's classification head")
    add("--seeds", type=int, metavar="N", help="seeds for each arm")
    add("--steps", type=int, metavar="N", help="training steps for each run")
    add("--checkpoint-every", type=float, default=120.0, metavar="SECONDS", help="default 120")
    add("--results", type=Path, default=Path("results"), metavar="DIR", help="default results")
    if command is run:
        add("--dry-run", action="store_true", help="list the runs to do and their cost, and train nothing")
    add("--slurm", action="store_true", help="submit the sweep to SLURM and return")


def _device(text: str) -> str:
    one = r"(cpu|cuda(:(0|[1-9]\d?))?)"
    if not re.fullmatch(f"auto|all|{one}(,{one})*", text):
        raise argparse.ArgumentTypeError(f"must be auto, cpu, cuda, cuda:N, a list of those or all, not {text!r}")
    return text


def main(argv: Sequence[str] | None = None) -> NoReturn:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # or the Hub is asked even when all is cached
    try:
        parsed, rest = parser().parse_known_args(argv)  # argparse leaves over the experiments that follow an option
        given = vars(parsed)
        command = given.pop("command")
        if unknown := [word for word in rest if word.startswith("-") or command not in (run, fetch)]:
            raise UserError(f"unknown option {unknown[0]}; see xpe {command.__name__} --help")
        if command not in SWEEP_COMMANDS:
            sys.exit(command(**given))
        from xpe.launch.options import Options

        names = given.pop("experiments") + rest
        usual = os.environ.get("XPE_EXPERIMENTS", "01 02 03 04 05 06").split()
        sys.exit(command(names or usual, Options(**given)))
    except UserError as error:
        print(f"xpe: {one_line(error)}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        print("xpe: interrupted; the same command resumes from the last checkpoint", file=sys.stderr)
        sys.exit(130)
