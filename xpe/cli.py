"""The commands. Each imports what it needs when it runs, so that `--help` and finished sweeps stay quick."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from xpe.data import builtin
from xpe.errors import UserError, nearest, one_line
from xpe.profiles import PROFILES
from xpe.settings import PRECISION_CHOICES, READ_AT

if TYPE_CHECKING:
    from xpe.launch.options import Options


def run(names: Sequence[str], options: "Options") -> int:
    """train what the experiments lack, then write their tables, plots and report"""
    from xpe.launch import studies, sweep

    missing = sweep.run(studies.load_scripts(names, options), options).missing
    if missing:
        print(f"xpe: {missing} runs are missing; `xpe status` gives the causes", file=sys.stderr)
    return 1 if missing else 0


def fetch(names: Sequence[str], options: "Options") -> int:
    """download data and models, so that compute nodes can be offline"""
    from xpe.launch import studies, sweep

    sweep.fetch(studies.load_scripts(names, options), options)
    return 0


def status(_: Sequence[str], options: "Options") -> int:
    """count the runs done, running, queued and failed, with the time left and each failure's cause"""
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


def score(**given: Any) -> int:
    """score one of the XPE authors' released adapters on SIB-200, as CSV"""
    from xpe.inference.released import score_adapter
    from xpe.report.markup import to_csv

    sys.stdout.write(to_csv(score_adapter(**given)))
    return 0


SWEEP_COMMANDS = (run, fetch, status, report)


class _Once(argparse.Action):
    """The last value counts, as is usual, but none is dropped without a word."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, value: Any, option: str | None = None) -> None:
        if option and (earlier := getattr(namespace, self.dest, value)) != value:
            print(f"xpe: {option} is given more than once; {value} replaces {earlier}", file=sys.stderr)
        setattr(namespace, self.dest, value)


class _Parser(argparse.ArgumentParser):
    """An option that is not given is absent, and takes its default from `Options` or the command's function."""

    def __init__(self, **settings: Any) -> None:
        self.flags: list[str] = []
        super().__init__(allow_abbrev=False, argument_default=argparse.SUPPRESS, **settings)
        self.register("action", None, _Once)

    def add_argument(self, *names: Any, **settings: Any) -> argparse.Action:
        self.flags += [name for name in names if name.startswith("--")]
        return super().add_argument(*names, **settings)

    def error(self, message: str) -> NoReturn:
        raise UserError(message)


def parser() -> argparse.ArgumentParser:
    top = _Parser(prog="xpe", description="Which small bridge should feed a frozen language model?")
    commands = top.add_subparsers(required=True, metavar="COMMAND")
    for command in (*SWEEP_COMMANDS, predict, export, score):
        sub = commands.add_parser(command.__name__, help=command.__doc__, description=command.__doc__)
        add = sub.add_argument
        if command in SWEEP_COMMANDS:
            _add_sweep_options(sub, command)
        elif command is score:
            add("adapter", metavar="ADAPTER", help="a Hugging Face name or a folder")
            add("--revision", help="its branch, such as seed-01")
            add("--task", help="default sib200")
            add("--backbone", help="in place of the one that the adapter names")
            _add_languages(sub)
        else:
            add("run_dir", type=Path, metavar="RUN_DIR", help="a folder of runs/; the report names each arm's best")
        if command is export:
            add("out_dir", type=Path, metavar="OUT_DIR", help="a new or empty folder")
        if command is predict:
            add("file", type=Path, metavar="FILE", help="a table with the task's input columns")
            add("--date-order", choices=("dmy", "mdy", "ymd"), help="if FILE differs from the task file in this")
            add("--time-format", metavar="FORMAT", help="likewise")
            add("--decimal", choices=(".", ","), metavar="MARK", help="likewise")
            add("--encoding", help="likewise")
        if command is not export:
            add("--device", help="auto, cpu, cuda or cuda:N; a sweep also takes a list, or all")
            add("--precision", choices=PRECISION_CHOICES, help="auto follows the hardware, or a sweep's runs")
        sub.set_defaults(command=command, flags=sub.flags)
    return top


def _add_sweep_options(sub: argparse.ArgumentParser, command: object) -> None:
    add = sub.add_argument
    if command in (run, fetch):
        add("experiments", nargs="*", default=[], metavar="EXPERIMENT", help="numbers (02) or script paths")
    add("--profile", help=f"the scale: {', '.join(PROFILES)} or a profile file (default quick)")
    add("--task", action="append", help=f"{', '.join(builtin.NAMES)} or a task file; repeat it for several")
    add("--backbone", action="append", help="a Hugging Face name or a model folder; repeat it for several")
    add("--layers", type=int, metavar="N", help="keep the backbone's first N layers")
    add("--readout", choices=READ_AT, help="where a text is read")
    add("--head", choices=("linear", "dense"), help="the readout: one Linear, or XLM-R's classification head")
    add("--seeds", type=int, metavar="N", help="seeds for each arm")
    add("--steps", type=int, metavar="N", help="training steps for each run")
    add("--lr", action="append", metavar="R[,R…]", help="the rate, or the grid to search")
    add("--batch-size", type=int, metavar="N", help="texts, or windows of events, in a step")
    add("--prompt-tokens", type=int, metavar="N", help="text: the prompt's length")
    add("--window", type=int, metavar="N", help="transactions: the events in a window")
    _add_languages(sub)
    add("--margin", type=float, metavar="X", help="of equivalence, in the metric's units")
    add("--checkpoint-every", type=float, metavar="SECONDS", help="default 120")
    add("--results", metavar="DIR", help="default results")
    if command is run:
        add("--dry-run", action="store_true", help="list the runs to do, their hours and disk, and train nothing")
    add("--slurm", action="store_true", help="submit the sweep to SLURM and return")


def _add_languages(sub: argparse.ArgumentParser) -> None:
    purpose = "text: the target languages, or groups, to score"
    sub.add_argument("--languages", action="append", metavar="all|CODE,…", help=purpose)


def _call(argv: Sequence[str] | None) -> int:
    parsed, rest = parser().parse_known_args(argv)  # argparse leaves over the experiments that follow an option
    given = vars(parsed)
    command, flags = given.pop("command"), given.pop("flags")
    if unknown := [word for word in rest if word.startswith("-") or command not in (run, fetch)]:
        hint = nearest(unknown[0].partition("=")[0], flags) or f"; see xpe {command.__name__} --help"
        raise UserError(f"unknown option {unknown[0]}{hint}")
    if command not in SWEEP_COMMANDS:
        return command(**given)
    from xpe.launch.options import Options

    given.setdefault("profile", os.environ.get("XPE_PROFILE", "quick"))
    return command(given.pop("experiments", []) + rest, Options(**given))


def main(argv: Sequence[str] | None = None) -> NoReturn:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # or the Hub is asked even when all is cached
    try:
        exit_status = _call(argv)
        sys.stdout.flush()
    except UserError as error:
        _exit(2, one_line(error))
    except KeyboardInterrupt:
        _exit(130, "interrupted; the same command resumes from the last checkpoint")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains as it flushes
        sys.exit(141)
    except OSError as error:  # such as a full disk
        _exit(1, one_line(error))
    sys.exit(exit_status)


def _exit(exit_status: int, cause: str) -> NoReturn:
    print(f"xpe: {cause}", file=sys.stderr)
    sys.exit(exit_status)
