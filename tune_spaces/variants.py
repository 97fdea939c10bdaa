"""Fixed settings beside varied ones, and the rule that no key is both."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations, product
from typing import Any

from dsgd.errors import InputError
from dsgd.settings import Experiment, rules
from dsgd.settings.experiment import merged
from dsgd.settings.rules import Rule
from tune_spaces.dimensions import Dimension, is_dimension, read_dimensions
from tune_spaces.dotted import dotted

MAX_VARIANTS = 1_000


@dataclass(frozen=True)
class Variant:
    settings: dict[str, Any]
    space: dict[str, Dimension]

    def to_dict(self) -> dict[str, Any]:
        return self.settings | {"space": {key: d.to_dict() for key, d in self.space.items()}}


def read_settings(value: Any) -> dict[str, Any]:
    return merged(
        rules.mapping().clean(value.to_dict() if isinstance(value, Experiment) else value)
    )


def read_variants(value: Any) -> dict[str, Variant]:
    if not isinstance(value, Mapping | None):
        raise rules.Mismatch
    if len(value or {}) > MAX_VARIANTS:
        raise InputError(f"variants: there are more than {MAX_VARIANTS:,}. Vary keys under space.")
    label, variant = rules.text("a name", r".{1,60}"), Rule("a mapping of settings", _variant)
    return {
        label.apply("variants", name): variant.apply(f"variants.{name}", item)
        for name, item in (value or {}).items()
    }


def leaf_keys(settings: Mapping[str, Any]) -> list[str]:
    return [key for key, _ in dotted(settings)]


def without(space: Mapping[str, Dimension], settings: Mapping[str, Any]) -> dict[str, Dimension]:
    """The dimensions whose own key the settings do not set."""
    fixed = set(leaf_keys(settings))
    return {key: d for key, d in space.items() if not {key, f"{key}.name"} & fixed}


def check_fixed(where: str, settings: Mapping[str, Any]) -> None:
    for key, value in dotted(settings):
        if is_dimension(key, value):
            raise InputError(
                f"{where}: {key.rpartition('.')[0]} has values to try. Put it under space."
            )


def check_overlaps(space: Mapping[str, Dimension], settings: Mapping[str, Any]) -> None:
    """One value would silently replace the other, and a trial would not be what its label says."""
    claims = {f"space.{key}": _claimed(key, dimension) for key, dimension in space.items()}
    claims["a fixed setting"] = set(leaf_keys(settings))
    for (first, ours), (second, theirs) in combinations(claims.items(), 2):
        if key := _shared(ours, theirs):
            raise InputError(f"{first}: it and {second} both set {key}. Keep one of them.")


def overlap(first: tuple[str, Dimension], second: tuple[str, Dimension]) -> bool:
    return _shared(_claimed(*first), _claimed(*second)) is not None


def _claimed(key: str, dimension: Dimension) -> set[str]:
    return {leaf for value in dimension.values for leaf in leaf_keys(merged({key: value}))}


def _shared(ours: set[str], theirs: set[str]) -> str | None:
    pairs = (sorted(pair, key=len) for pair in product(sorted(ours), sorted(theirs)))
    return next((long for short, long in pairs if f"{long}.".startswith(f"{short}.")), None)


def _variant(value: Any) -> Variant:
    if isinstance(value, Variant):
        return value
    given = rules.mapping().clean(value)
    space, base = read_dimensions(given.pop("space", None)), read_settings(given.pop("base", None))
    return Variant(merged(base, given), space)
