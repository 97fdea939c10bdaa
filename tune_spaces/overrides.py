"""Changing a search space, as `key=value` on the command line does."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from dsgd.errors import InputError, suggest
from dsgd.settings.experiment import merged
from tune_spaces.dimensions import Dimension, is_dimension, read_dimensions
from tune_spaces.space import SearchSpace
from tune_spaces.variants import (
    Variant,
    check_overlaps,
    leaf_keys,
    overlap,
    read_settings,
    read_variants,
    without,
)

log = logging.getLogger(__name__)


def overridden(space: SearchSpace, changes: Mapping[str, Any]) -> SearchSpace:
    """A run's key goes to the base and is no longer varied, unless it is given values to try."""
    own: dict[str, Any] = {}
    fixed: dict[str, Any] = {}
    varied, variants = dict[str, Dimension](), dict(space.variants)
    for key, value in changes.items():
        section, dot, rest = key.partition(".")
        if section == "space":
            varied |= read_dimensions({rest: value} if dot else value)
        elif section == "base":
            fixed = merged(fixed, {rest: value} if dot else read_settings(value))
        elif section == "variants":
            variants = _with_variant(variants, rest, value) if dot else _variants(value)
        elif key in space.__dataclass_fields__:
            own[key] = value
        elif is_dimension(key, value):
            varied |= read_dimensions({key: value})
        else:
            fixed = merged(fixed, {key: value})
    if "seed" in fixed:
        own.setdefault("seeds", None)
    if "metric" in own:
        own.setdefault("mode", None)

    def changed(old: Mapping[str, Dimension], new: Mapping[str, Dimension]) -> dict[str, Dimension]:
        kept = {k: d for k, d in old.items() if k in new or not _meets(k, d, new)}
        check_overlaps(dimensions := without(kept, fixed) | dict(new), fixed)
        return dimensions

    # New values go wherever their key was varied, and to the shared space if it was not.
    theirs = {
        name: {k: d for k, d in varied.items() if _meets(k, d, v.space)}
        for name, v in variants.items()
    }
    taken = {key for new in theirs.values() for key in new}
    shared = {k: d for k, d in varied.items() if k not in taken or _meets(k, d, space.space)}
    for name, variant in variants.items():
        variants[name] = replace(variant, space=changed(variant.space, theirs[name]))
        for key in sorted({*leaf_keys(fixed), *shared} & set(leaf_keys(variant.settings))):
            log.info("The variant %s keeps its own %s.", name, key)
    dimensions = changed(space.space, shared)
    left = {*dimensions, *(key for variant in variants.values() for key in variant.space)}
    for key in sorted(set(space.keys) & {*leaf_keys(fixed)} - left):
        log.info("%s is set, so it is no longer varied.", key)
    own.setdefault("compare", space.compare and [key for key in space.compared if key in left])
    return replace(
        space, base=merged(space.base, fixed), space=dimensions, variants=variants, **own
    )


def _meets(key: str, dimension: Dimension, others: Mapping[str, Dimension]) -> bool:
    return any(overlap((key, dimension), other) for other in others.items())


def _variants(value: Any) -> dict[str, Variant]:
    if not isinstance(value, Mapping | None):
        raise InputError("variants: expected a mapping. To drop one, write variants.NAME=null.")
    return read_variants(value)


def _with_variant(variants: Mapping[str, Variant], path: str, value: Any) -> dict[str, Variant]:
    """`NAME=null` drops a variant, `NAME={...}` sets one, and `NAME.key=value` changes one."""
    name, dot, key = path.partition(".")
    if name not in variants and (dot or value is None):
        raise InputError(f"variants: there is no {name!r}.{suggest(name, variants)}")
    if not dot:
        others = {other: variant for other, variant in variants.items() if other != name}
        return others if value is None else {**variants, **read_variants({name: value})}
    old = variants[name]
    if is_dimension(key, value):
        new = replace(old, space=old.space | read_dimensions({key.removeprefix("space."): value}))
    else:
        new = Variant(merged(old.settings, {key: value}), without(old.space, merged({key: value})))
    return {**variants, name: new}
