"""Mistakes that a user can mend, and the argument checks that raise them."""

import errno
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from os import PathLike


class UserError(ValueError):
    """Shown by the commands as one line, with exit status 2."""


def is_full_disk(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def one_line(error: BaseException) -> str:
    if is_full_disk(error):
        return f"the disk is full ({error}); free some space, and the same command resumes"
    lines = str(error).strip().splitlines() or [""]
    return lines[0] if isinstance(error, UserError) else f"{type(error).__name__}: {lines[0]}"


@contextmanager
def explained(context: str) -> Iterator[None]:
    """Turn whatever a library raises on a user's file, script or download into a `UserError`."""
    try:
        yield
    except Exception as error:
        raise UserError(f"{context}: {one_line(error)}") from error


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in list(choices):
        known = list(map(str, choices))
        listed = ", ".join(known if len(known) <= 20 else [*known[:20], "…"])
        raise UserError(f"{name} must be one of {listed}, not {value!r}{nearest(str(value), known)}")


def nearest(misspelt: str, known: Collection[str]) -> str:
    """The end of a message, if a name is near."""
    folded = {name.casefold(): name for name in known}
    begun = [name for name in folded if misspelt and name.startswith(misspelt.casefold())]
    found = get_close_matches(misspelt.casefold(), folded, 1) or begun
    return f"; the nearest is {folded[found[0]]!r}" if found else ""


def check_count(least: int = 1, /, **values: int) -> None:
    for name, value in values.items():
        if not isinstance(value, int) or isinstance(value, bool) or value < least:
            raise UserError(f"{name} must be an integer of at least {least}, not {value!r}")


def check_positive(**values: float) -> None:
    for name, value in values.items():
        if not (isinstance(value, int | float) and not isinstance(value, bool) and 0 < value < float("inf")):
            raise UserError(f"{name} must be positive and finite, not {value!r}")


def check_type(kind: type, /, **values: object) -> None:
    for name, value in values.items():
        if not isinstance(value, kind):
            raise UserError(f"{name} must be a {kind.__name__}, not {value!r}")


def check_share(**values: float) -> None:
    for name, value in values.items():
        if not (isinstance(value, int | float) and 0 <= value <= 1):
            raise UserError(f"{name} must lie between 0 and 1, not {value!r}")


def names(key: str, value: object, separator: str | None = None) -> tuple[str, ...]:
    """One name or path, or several."""
    listed = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(item, str | PathLike) for item in listed):
        raise UserError(f"{key} must be a name or a list of names, not {value!r}")
    parts = [part.strip() for item in map(str, listed) for part in (item.split(separator) if separator else [item])]
    if not any(parts):
        raise UserError(f"{key} is empty")
    return tuple(dict.fromkeys(filter(None, parts)))
