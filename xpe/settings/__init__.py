"""Everything that determines a run's result, as frozen dataclasses, and the id hashed from it."""

from xpe.settings.arm import BASELINE, BRIDGES, PAPER_METHODS, XPE_HEADS, Arm
from xpe.settings.ids import differences, digest
from xpe.settings.recipe import READ_AT, Recipe
from xpe.settings.run import PRECISION_CHOICES, PRECISIONS, Pretrained, Run, Setting, Task

__all__ = [
    "BASELINE",
    "BRIDGES",
    "PAPER_METHODS",
    "PRECISIONS",
    "PRECISION_CHOICES",
    "READ_AT",
    "XPE_HEADS",
    "Arm",
    "Pretrained",
    "Recipe",
    "Run",
    "Setting",
    "Task",
    "differences",
    "digest",
]
