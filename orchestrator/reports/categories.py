"""A categorical x axis, with the hues side by side in each category."""

from collections.abc import Callable, Iterator
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from orchestrator.reports.panels import LETTER_INCHES, Panels, key, split
from orchestrator.reports.style import BLUE, Look, is_built_in, looks, wrapped

MAX_NARROW = 18
"""More marks than this need a wide panel."""

Slot = tuple[float, float, Look, pd.DataFrame]
"""Where a mark stands, how wide it may be, its look and its rows."""


def fill_categories(
    figure: Figure,
    frame: Panels,
    data: pd.DataFrame,
    draw: Callable[[Axes, Iterator[Slot]], None],
    markers: bool,
) -> None:
    order = [value for value, _ in split(data, frame.x)]
    hue = None if frame.hue == frame.x else frame.hue
    hues = frame.looks(data)
    own = looks(order) if frame.hue == frame.x or all(map(is_built_in, order)) else {}

    def slots(part: pd.DataFrame, shown: list[Any]) -> Iterator[Slot]:
        most = max((len(list(split(rows, hue))) for _, rows in split(part, frame.x)), default=1)
        width = 0.8 / most
        for category, rows in split(part, frame.x):
            found = dict(split(rows, hue))
            present = [value for value in hues if value in found] if hue else [None]
            for index, value in enumerate(present):
                place = shown.index(category) + (index - (len(present) - 1) / 2) * width
                look = hues[value] if hue else own.get(category, Look(BLUE, "-", "o"))
                yield place, width, look, found[value]

    def panel(axes: Axes, part: pd.DataFrame) -> None:
        shown = [value for value in order if value in set(part[frame.x])]
        draw(axes, slots(part, shown))
        axes.set_xlim(-0.5, max(len(shown), 1) - 0.5)
        inches = axes.get_position().width * figure.get_figwidth()
        room = max(1, int(inches / max(len(shown), 1) / LETTER_INCHES))
        words = [word for value in shown for word in wrapped(value, 200).split()]
        if max(map(len, words), default=0) <= room:
            axes.set_xticks(range(len(shown)), [wrapped(value, room) for value in shown])
        else:
            slanted: dict[str, Any] = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}
            axes.set_xticks(range(len(shown)), [wrapped(value, 24) for value in shown], **slanted)

    legend = [(key(look, not markers, markers), name) for name, look in hues.items() if hue]
    marks = len(order) * (len(hues) if hue else 1)
    frame.fill(figure, data, panel, legend, wide=marks > MAX_NARROW)
