"""The values of an analysis's row as rounded text. A missing value is an empty cell."""

from typing import Any

import pandas as pd

from xpe.runs.metrics import METRICS


def number(value: float | None, metric: str, sign: str = "") -> str:
    if value is None or pd.isna(value):
        return ""
    return f"{value:{sign}z.{METRICS[metric].digits}f}".replace("-", "−").replace("inf", "∞")


def interval(row: Any) -> str:
    return "" if pd.isna(row.low) else f"[{number(row.low, row.metric, '+')}, {number(row.high, row.metric, '+')}]"


def difference(row: Any) -> str:
    return f"{number(row.diff, row.metric, '+')} {interval(row)}".strip()


def size(params: int | None) -> str:
    if params is None:
        return ""
    return f"{params / 1e6:.2f}M" if params >= 10**5 else f"{params:,}"


def versus(row: Any) -> str:
    return row.arm if pd.isna(row.reference) or row.reference == row.arm else f"{row.arm} − {row.reference}"


def rates(row: Any) -> str:
    """The arm's rate, and its reference's where that is another."""
    if pd.isna(row.lr):
        return "differ" if row.rates_differ else ""
    own = f"{row.lr:.2g}†" if row.lr_at_edge else f"{row.lr:.2g}"
    return own if pd.isna(row.reference_lr) or row.reference_lr == row.lr else f"{own} v {row.reference_lr:.2g}"


def mean(row: Any) -> str:
    if pd.isna(row.sd):
        return number(row.mean, row.metric)
    return f"{number(row.mean, row.metric)} ± {number(row.sd, row.metric)}"


def p_value(row: Any) -> str:
    if pd.isna(row.p_holm):
        return ""
    return "<0.001" if row.p_holm < 0.001 else f"{row.p_holm:.3f}"


def verdict(row: Any) -> str:
    if pd.isna(row.verdict):
        return ""
    if pd.notna(row.withheld):
        return f"{row.verdict}‡"
    if pd.notna(row.seeds_needed):
        return f"{row.verdict} ({row.seeds_needed:,.0f})".replace("inf", "∞")
    return row.verdict
