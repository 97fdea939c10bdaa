"""How every figure looks: fonts, colours, and numbers on axes."""

import re
import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axis import Axis
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

PAPER: dict[str, Any] = {
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.titley": 1.0,  # spares a search for what the title might touch
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "legend.fontsize": 7,
    "legend.title_fontsize": 7,
    "legend.frameon": False,
    "legend.columnspacing": 1.2,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.formatter.useoffset": False,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "lines.linewidth": 1.2,
    "lines.markersize": 4,
    "text.parse_math": False,
    "pdf.fonttype": 42,
    "svg.hashsalt": "dsgd",
}

# Okabe and Ito's colours without their yellow, and three of Tol's.
BLUE, ORANGE, GREEN, PINK, AMBER, SKY = (
    "#0072b2",
    "#d55e00",
    "#009e73",
    "#cc79a7",
    "#e69f00",
    "#56b4e9",
)
BLACK, INDIGO, WINE, OLIVE, GREY = "#222222", "#332288", "#882255", "#999933", "#8a8f98"
PALETTE = (BLUE, ORANGE, GREEN, PINK, AMBER, SKY, BLACK, INDIGO, WINE, OLIVE)
TOPOLOGIES = {
    "complete": BLUE,
    "ring": ORANGE,
    "grid": AMBER,
    "exponential": GREEN,
    "torus": PINK,
    "star": SKY,
    "hypercube": INDIGO,
    "exponential_undirected": GREEN,
    "disconnected": BLACK,
    "one_peer_exponential": WINE,
    "base_k": OLIVE,
}
ALGORITHMS = {
    "allreduce": BLACK,
    "all_reduce": BLACK,
    "local_sgd": BLUE,
    "awc": ORANGE,
    "atc": AMBER,
    "gradient_tracking": GREEN,
    "exact_diffusion": SKY,
    "quasi_global_momentum": INDIGO,
    "gradient_push": OLIVE,
    "choco": PINK,
}
SAMPLINGS = {"reshuffle": BLUE, "incremental": ORANGE, "random": GREEN}
FAMILIES = (TOPOLOGIES, ALGORITHMS, SAMPLINGS)
DASHES = ("-", ":", "-.", (0, (6, 1, 1, 1, 1, 1)))
"""The plain dash is kept for bounds."""
MARKERS = "os^DvPX<>p*h"
SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


@dataclass(frozen=True)
class Look:
    colour: str
    dash: Any
    marker: str
    hollow: bool = False
    """For markers that may lie on one another."""

    @property
    def marking(self) -> dict[str, Any]:
        outline = {"markerfacecolor": "none", "markersize": 5.5, "markeredgewidth": 0.9}
        return {"marker": self.marker} | (outline if self.hollow else {})


def looks(labels: Sequence[Any], known: Mapping[Any, Look] | None = None) -> dict[Any, Look]:
    """A label that names a graph, algorithm or sampling has its colour. Repeats differ in dash."""
    options = ([_named(label, family) for label in labels] for family in FAMILIES)
    named = max(options, key=lambda colours: len(set(colours) - {None}))
    counts = Counter(filter(None, named))
    if len(set(named)) == 1 < len(labels) or max(counts.values(), default=0) > len(DASHES):
        named = [None] * len(labels)  # those colours would not tell the labels apart
    taken = Counter(filter(None, named))
    found, uses = {}, Counter[str]()
    for label, fixed, marker in zip(labels, named, cycle(MARKERS)):
        colour = fixed or min(PALETTE, key=taken.__getitem__)
        taken[colour] += not fixed
        found[label] = Look(colour, DASHES[uses[colour] % len(DASHES)], marker)
        uses[colour] += 1
    return found | dict(known or {})


def is_built_in(label: Any) -> bool:
    return any(label in family for family in FAMILIES)


def wrapped(label: Any, width: int) -> str:
    """A value as text that a figure can hold."""
    text = f"{label:g}" if isinstance(label, float) else str(label)
    printable = "".join(letter if letter.isprintable() else " " for letter in text)
    return "\n".join(textwrap.wrap(printable, width, max_lines=4, placeholder="…"))


def number_log_axis(axis: Axis) -> None:
    """Ticks that suit its range, as plain text: mathtext is off, and slow."""
    low, high = sorted(axis.get_view_interval())
    decades = np.log10(high) - np.log10(low)
    if decades < 0.55:
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    else:
        steps = (1, 2, 3, 5, 7) if decades < 1.1 else (1, 2, 5) if decades < 2.5 else (1,)
        axis.set_major_locator(LogLocator(subs=steps, numticks=8))
    axis.set_minor_locator(NullLocator())
    plain = low >= 2e-4 and high < 1e5
    axis.set_major_formatter(FuncFormatter(lambda x, _: f"{x:g}" if plain else _power(x)))


def _power(value: float) -> str:
    digits, exponent = f"{value:.3e}".split("e")
    factor = f"{float(digits):g}×" * (float(digits) != 1)
    return f"{factor}10{str(int(exponent)).translate(SUPERSCRIPTS)}"


def _named(label: Any, family: dict[str, str]) -> str | None:
    text = re.sub(r"\b(all|local)[- ](reduce|sgd)\b", r"\1_\2", str(label).lower())
    words = re.findall(r"\w+", text)
    return next((family[word] for word in words if word in family), None)
