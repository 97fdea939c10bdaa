"""The values that one key of a search space may take."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

from dsgd.errors import InputError, suggest
from dsgd.settings.experiment import KEYS

LISTS = ("grid", "choice")
RANGES = ("uniform", "loguniform", "randint")
KINDS = LISTS + RANGES
FEW = 64
"""Up to this many whole numbers are all checked, and of more only the ends."""


@dataclass(frozen=True)
class Dimension:
    kind: str
    values: tuple[Any, ...]
    """All of them, or a range's two ends."""

    @property
    def is_list(self) -> bool:
        return self.kind in LISTS

    @property
    def ends(self) -> tuple[Any, Any]:
        """A range's least and greatest value. As in Tune, `randint` leaves its upper end out."""
        return self.values[0], self.values[1] - (self.kind == "randint")

    @property
    def corners(self) -> tuple[Any, ...]:
        """The values to check, for a search that may choose any."""
        if self.kind == "randint" and len(every := range(*self.values)) <= FEW:
            return tuple(every)
        return self.values if self.is_list else self.ends

    def at(self, share: float) -> Any:
        """The value with that share of the distribution below it."""
        if self.is_list:
            return self.values[int(share * len(self.values))]
        low, high = self.values
        if self.kind == "randint":
            return low + int(share * (high - low))
        logarithmic = self.kind == "loguniform"
        return self.rounded(
            low * (high / low) ** share if logarithmic else low + share * (high - low)
        )

    def share_of(self, value: float) -> float:
        """Where in a range the value lies, from 0 to 1."""
        low, high = self.ends
        if self.kind == "loguniform":
            return math.log(value / low) / math.log(high / low)
        return (value - low) / ((high - low) or 1)

    def rounded(self, value: float) -> float:
        """To three digits of the range, so that a table shows the very value that ran."""
        low, high = self.values
        scale = min(high - low, value if self.kind == "loguniform" else math.inf)
        return float(min(max(round(value, 2 - math.floor(math.log10(scale))), low), high))

    def to_dict(self) -> dict[str, list[Any]]:
        return {self.kind: list(self.values)}


def is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def read_dimensions(space: Any) -> dict[str, Dimension]:
    """By dotted key, from nested or dotted ones. Of two for one key, the later wins."""
    if not isinstance(space, Mapping | None):
        raise InputError("space: expected lines like `optimizer.lr: {grid: [0.1, 0.3]}`.")
    return dict(_dimensions(space or {}, ""))


def _dimensions(space: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, Dimension]]:
    for name, spec in space.items():
        key = f"{prefix}{name}"
        if isinstance(spec, Dimension):
            yield key, spec
        elif isinstance(spec, Mapping) and spec and not set(spec) & set(KINDS):
            yield from _dimensions(spec, f"{key}.")
        else:
            found = _dimension(key, spec)
            named = f"{key}.name" in KEYS and not any(isinstance(v, Mapping) for v in found.values)
            yield f"{key}.name" if named else key, found


def _dimension(key: str, spec: Any) -> Dimension:
    if not isinstance(spec, Mapping) or len(spec) != 1:
        owner, _, last = key.rpartition(".")
        if owner and key not in KEYS and (hint := suggest(last.removesuffix("_search"), KINDS)):
            raise InputError(f"space.{owner}: there is no {last!r}.{hint}")
        raise InputError(
            f"space.{key}: expected one of {', '.join(KINDS)}, as in {{grid: [a, b]}}, got "
            f"{spec!r}. A fixed value goes under base."
        )
    ((kind, values),) = spec.items()
    values = values.tolist() if hasattr(values, "tolist") else values
    if not isinstance(values, list | tuple | range) or not values:
        raise InputError(f"space.{key}: {kind} takes a list like [a, b], got {values!r}.")
    if kind in RANGES:
        whole = kind == "randint"
        numbers = all(is_number(v) and math.isfinite(v) and not (whole and v % 1) for v in values)
        least = 0 if kind == "loguniform" else -math.inf
        if len(values) != 2 or not numbers or not least < values[0] < values[1]:
            raise InputError(
                f"space.{key}: {kind} takes [low, high], two {'whole ' * whole}numbers with "
                f"{'0 < ' * (least == 0)}low < high, got {list(values)}."
            )
        values = [int(v) if whole else float(v) for v in values]
    return Dimension(kind, tuple(values))
