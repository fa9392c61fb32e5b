"""From the names that a user gives, of languages or their groups, to the target languages that a task scores."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import chain

from xpe.data.tasks import table_of
from xpe.errors import check_choice
from xpe.profiles import SIB200_SAMPLE
from xpe.settings import Task


def language_names(task: Task) -> dict[str, list[str]]:
    return {"all": [], **table_of(task).language_names}


def check_languages(wanted: Sequence[str], known: Collection[str]) -> None:
    for name in wanted:
        check_choice("a language, unless it is a group of them,", name, known)


def with_languages(task: Task, wanted: Sequence[str]) -> Task:
    """One set of languages has one spelling, and so one run id."""
    sets = language_names(task)
    check_languages(wanted, sets)
    codes = {code for name in wanted for code in sets[name]}
    if "all" in wanted or codes == set(chain(*sets.values())):
        codes = set()
    return replace(task, languages=SIB200_SAMPLE if codes == set(SIB200_SAMPLE) else tuple(sorted(codes)))
