"""The bandwidths at which one set of trials is faster than another, solved exactly."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

Span = tuple[float, float]
"""Of bandwidths in Gbit/s, from 0 to infinity at most."""


class Line(NamedTuple):
    """A trial's seconds to the target: `fixed + sending / gbps`."""

    fixed: float
    sending: float


def wins(ours: Iterable[Line], theirs: Iterable[Line]) -> list[Span]:
    """Where the best of ours is faster than the best of theirs, in rising order."""
    rivals, spans = _front(theirs), list[Span]()
    for low, high in sorted(filter(None, (_ahead(line, rivals) for line in _front(ours)))):
        if spans and low <= spans[-1][1]:
            spans[-1] = spans[-1][0], max(high, spans[-1][1])
        else:
            spans.append((low, high))
    return spans


def in_words(spans: Sequence[Span]) -> str:
    def words(low: float, high: float) -> str:
        if low == 0:
            return "always" if high == math.inf else f"below {bandwidth(high)}"
        if high == math.inf:
            return f"above {bandwidth(low)}"
        return f"from {bandwidth(low)} to {bandwidth(high)}"

    return " and ".join(words(*span) for span in spans) or "never"


def bandwidth(gbps: float) -> str:
    rounded = float(f"{gbps:.3g}")
    unit, factor = ("G", 1) if rounded >= 0.1 else ("M", 1e3) if rounded >= 1e-4 else ("k", 1e6)
    return f"{rounded * factor:,g} {unit}bit/s"


def _front(lines: Iterable[Line]) -> list[Line]:
    """Without those that another matches in both terms, which is most of a large sweep."""
    kept: list[Line] = []
    for line in sorted(lines):
        if not kept or line.sending < kept[-1].sending:
            kept.append(line)
    return kept


def _ahead(line: Line, rivals: Sequence[Line]) -> Span | None:
    """Each rival cuts off one side, so one span is left."""
    low, high = 0.0, math.inf
    for rival in rivals:
        lost, saved = _excess(line.fixed, rival.fixed), _excess(rival.sending, line.sending)
        if lost > 0:  # ahead where lost * gbps < saved
            high = min(high, saved / lost)
        elif lost < 0:
            low = max(low, saved / lost)
        elif saved <= 0:
            return None
    return (low, high) if low < high else None


def _excess(first: float, second: float) -> float:
    """Rounding errors would turn a tie into a crossing at an absurd bandwidth."""
    return 0.0 if math.isclose(first, second, rel_tol=1e-12) else first - second
