"""Fonts for a plot's text, in whatever script its names are."""

import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

from matplotlib import font_manager

FAMILIES = ["STIXGeneral", "DejaVu Sans"]  # matplotlib's own: Times-like, as papers are, and one with more alphabets
logging.getLogger("matplotlib.font_manager").setLevel("ERROR")  # a further font need not have a bold face


@contextmanager
def families_for(text: str) -> Iterator[list[str]]:
    """FAMILIES, then those of the machine's fonts that have the characters which they lack."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")  # said once, below
        yield [*FAMILIES, *_further(frozenset(_lacking(set(text), *map(font_manager.findfont, FAMILIES))))]


@cache
def _further(characters: frozenset[str]) -> list[str]:
    missing, families = set(characters), []
    installed = font_manager.findSystemFonts() if missing else []
    for path in sorted(installed, key=lambda path: ("Regular" not in path, path)):
        with suppress(RuntimeError, OSError):  # a font that FreeType cannot read
            if (left := _lacking(missing, path)) != missing:
                font_manager.fontManager.addfont(path)  # its list may be older than the font
                missing = left
                families.append(font_manager.get_font(path).family_name)
        if not missing:
            break
    if missing:
        advice = "Install one, such as Noto, delete the plots and run xpe report."
        print(f"No font here has {''.join(sorted(missing)[:10])}, so plots show boxes. {advice}", file=sys.stderr)
    return families


def _lacking(characters: set[str], *paths: str) -> set[str]:
    fonts = list(map(font_manager.get_font, paths))
    return {each for each in characters if not any(font.get_char_index(ord(each)) for font in fonts)}
