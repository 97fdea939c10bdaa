"""Means over independent units with their 95% intervals, and the words that explain them."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from dsgd.statistics import margin, mean_and_error
from orchestrator.tables import counted

COLUMNS = ["mean", "ci95_low", "ci95_high", "count", "not_finite", "geometric"]


def groups(data: pd.DataFrame, keys: Sequence[str], y: str) -> Iterator[tuple[Any, np.ndarray]]:
    """Each combination of the keys, in order of first appearance, with its values of `y`."""
    found: dict[tuple[Any, ...], list[float]] = {}
    for value, *place in zip(data[y].astype(float), *(data[key] for key in keys), strict=True):
        found.setdefault(tuple(place), []).append(value)
    return ((place, np.array(values)) for place, values in found.items())


def with_named_gaps(data: pd.DataFrame, *columns: str | None) -> pd.DataFrame:
    """A missing category would be dropped by pandas, so it becomes `none`."""
    gaps = {name: data[name].astype(object) for name in columns if name and data[name].hasnans}
    return data.assign(**{name: old.where(old.notna(), "none") for name, old in gaps.items()})


def means(data: pd.DataFrame, keys: Sequence[str], y: str, log: bool) -> pd.DataFrame:
    rows = [(*place, *interval(values, log)) for place, values in groups(data, keys, y)]
    return pd.DataFrame(rows, columns=[*keys, *COLUMNS])


def interval(values: np.ndarray, log: bool = False) -> tuple[float, float, float, int, int, bool]:
    """The `COLUMNS`. One value that is not finite leaves no mean."""
    count, lost = len(values), int((~np.isfinite(values)).sum())
    if lost:
        return math.nan, math.nan, math.nan, count, lost, False
    geometric = log and bool((values > 0).all())
    mean, error = mean_and_error(np.log(values) if geometric else values)
    ends = mean + margin(error, count) * np.array([-1, 1])
    with np.errstate(over="ignore"):
        mean, low, high = np.exp([mean, *ends]) if geometric else (mean, *ends)
    return float(mean), float(low), float(high), count, 0, geometric


def explained(caption: str, table: pd.DataFrame, log: bool, mark: str) -> str:
    """The caption, and how the table's means came about. `mark` is what shows an interval."""
    if table.empty:
        return f"{caption} There is nothing to draw.".strip()
    least, most = table["count"].min(), table["count"].max()
    count = f"{least:,} to {most:,}" if least < most else f"{most:,}"
    kind = "Geometric means" if table["geometric"].any() else "Means"
    of_logs = " of the logarithms" * bool(table["geometric"].any())
    notes = [f"{kind} (n = {count}); {mark} are 95% Student-t intervals{of_logs}."]
    if most == 1:
        notes = ["Single values (n = 1), so there are no intervals."]
    if log and table["geometric"].any():
        arithmetic = table["mean"][~table["geometric"]]
        if (arithmetic > 0).any():
            notes.append("Where a value is not positive, the mean is arithmetic.")
        if (arithmetic <= 0).any():
            notes.append("Zero and negative values lie off the logarithmic axis.")
    if lost := int(table["not_finite"].sum()):
        notes.append(f"× on the top edge: no mean, for {counted(lost, 'non-finite value')}.")
    return " ".join([caption, *notes]).strip()


def spans_decades(values: ArrayLike) -> bool:
    """Whether they are better seen on a logarithmic axis."""
    numbers = np.asarray(values, float)
    numbers = numbers[np.isfinite(numbers)]
    return bool(len(numbers) and 0 < 10 * numbers.min() < numbers.max())
