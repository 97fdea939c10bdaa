"""The values that one key of a search space may take."""

import json
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from numbers import Real
from typing import Any

from dsgd import lookup
from dsgd.errors import InputError, suggest
from dsgd.settings.experiment import KEYS, Experiment
from dsgd.settings.rules import Mismatch

LISTS = ("grid", "choice")
RANGES = ("uniform", "loguniform", "randint")
KINDS = LISTS + RANGES
ELSEWHERE = {"grid_search": "grid", "values": "grid", "min": "uniform", "max": "uniform"}
"""Other tools' words for them."""
MAPPINGS = {key for key, field in Experiment.leaves() if isinstance(field.default_factory(), dict)}
"""Settings such as model.args, whose own entries may have any name."""
MAX_KEYS = 100
MAX_LISTED = 10_000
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
    def size(self) -> float:
        if self.kind == "randint":
            return self.values[1] - self.values[0]
        return len(self.values) if self.is_list else math.inf

    @property
    def corners(self) -> tuple[Any, ...]:
        """The values to check, for a search that may choose any."""
        if self.kind == "randint" and self.size <= FEW:
            return tuple(range(*self.values))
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
        """To about three digits, so that a table shows the very value that ran."""
        low, high = self.values
        scale = min((high - low) / 10, value if self.kind == "loguniform" else math.inf)
        return float(min(max(round(value, 2 - math.floor(math.log10(scale))), low), high))

    def to_dict(self) -> dict[str, list[Any]]:
        return {self.kind: list(self.values)}


def is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def shown(value: Any) -> str:
    """A value as it would be typed, but a whole graph by its label."""
    value = lookup.plain(value)
    return (
        lookup.describe(value) if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    )


def as_cells(params: Mapping[str, Any]) -> dict[str, Any]:
    """For a table: numbers as they are, and the rest as typed."""
    return {key: value if is_number(value) else shown(value) for key, value in params.items()}


def short_keys(keys: Iterable[str]) -> dict[str, str]:
    """Each key's last word, where that is enough to tell them apart."""
    short = {key: key.removesuffix(".name").rpartition(".")[2] for key in keys}
    counts = Counter(short.values())
    return {key: word if counts[word] == 1 else key for key, word in short.items()}


def is_dimension(key: str, value: Any) -> bool:
    """Whether `key: value`, given as a fixed setting, is written like values to try."""
    owner, _, last = key.rpartition(".")
    if isinstance(value, Mapping) and len(value) == 1:
        return is_dimension(f"{key}.{next(iter(value))}", next(iter(value.values())))
    return last in KINDS and isinstance(value, list | tuple) and owner not in MAPPINGS


def read_dimensions(space: Any) -> dict[str, Dimension]:
    """By dotted key, from nested or dotted ones."""
    if not isinstance(space, Mapping | None):
        raise InputError("space: expected lines like `optimizer.lr: {grid: [0.1, 0.3]}`.")
    found: dict[str, Dimension] = {}
    for key, dimension in _dimensions(space or {}, ""):
        if found.setdefault(key, dimension) is not dimension:
            raise InputError(f"space.{key}: it is listed twice, in two spellings. Keep one.")
        if len(found) > MAX_KEYS:
            raise InputError(f"space: it varies more than {MAX_KEYS} keys. Fix some under base.")
    return found


def _dimensions(space: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, Dimension]]:
    for name, spec in space.items():
        key = f"{prefix}{name}"
        if not isinstance(spec, Mapping) and is_dimension(key, spec):
            key, _, kind = key.rpartition(".")
            spec = {kind: spec}
        if isinstance(spec, Dimension):
            yield key, spec
        elif isinstance(spec, Mapping) and spec and not set(spec) & set(KINDS):
            yield from _dimensions(spec, f"{key}.")
        else:
            found = _dimension(key, spec)
            named = f"{key}.name" in KEYS and not any(isinstance(v, Mapping) for v in found.values)
            key += ".name" * named
            yield key, _distinct(key, found) if found.is_list else found


def _distinct(key: str, dimension: Dimension) -> Dimension:
    """Each value once, however it is spelled: `Ring` is `ring`, and `1e2` steps are 100."""
    values: dict[str, Any] = {}
    for value in dimension.values:
        with suppress(KeyError, Mismatch, InputError):  # a bad value is reported with its point
            clean = KEYS[key].clean(value)
            spelled = isinstance(clean, str) and lookup.spelling(clean) == lookup.spelling(
                str(value)
            )
            value = clean if spelled or clean is None or type(clean) is int else value
        if values.setdefault(shown(value), value) is not value and callable(value):
            raise InputError(
                f"space.{key}: two of its functions are both named {shown(value)}. "
                "Give each a name of its own, or make each a variant."
            )
    return Dimension(dimension.kind, tuple(values.values()))


def _dimension(key: str, spec: Any) -> Dimension:
    if not isinstance(spec, Mapping) or len(spec) != 1:
        owner, _, last = key.rpartition(".")
        hint = suggest(ELSEWHERE.get(last, last), KINDS)
        if owner and key not in KEYS and hint:
            raise InputError(f"space.{owner}: there is no {last!r}.{hint}")
        raise InputError(
            f"space.{key}: expected one of {', '.join(KINDS)}, as in {{grid: [a, b]}}, got "
            f"{spec!r}. A run's fixed setting goes under base, and the sweep's own at the top."
        )
    ((kind, values),) = spec.items()
    values = values.tolist() if hasattr(values, "tolist") else values
    if not isinstance(values, list | tuple | range) or not values:
        raise InputError(f"space.{key}: {kind} takes a list like [a, b], got {values!r}.")
    if values[MAX_LISTED:]:
        raise InputError(f"space.{key}: it lists more than {MAX_LISTED:,} values. Use a range.")
    if kind in RANGES:
        whole = kind == "randint"
        numbers = all(is_number(v) and abs(v) < 1e300 and not (whole and v % 1) for v in values)
        least = 0 if kind == "loguniform" else -math.inf
        if len(values) != 2 or not numbers or not least < values[0] < values[1]:
            raise InputError(
                f"space.{key}: {kind} takes [low, high], two {'whole ' * whole}numbers with "
                f"{'0 < ' * (least == 0)}low < high, got {list(values)}."
            )
        values = [int(v) if whole else float(v) for v in values]
    return Dimension(kind, tuple(values))
