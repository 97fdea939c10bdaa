"""Everything that defines a sweep. Imports neither torch nor Ray, so its errors are instant."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

from dsgd.errors import InputError, suggest
from dsgd.settings import rules
from dsgd.settings.experiment import KEYS, RUN_NAME
from dsgd.settings.rules import Rule
from dsgd.settings.section import Section, setting
from tune_spaces.dimensions import Dimension, is_number, read_dimensions, short_keys
from tune_spaces.variants import (
    Variant,
    check_fixed,
    check_overlaps,
    leaf_keys,
    read_settings,
    read_variants,
    without,
)

MAX_TRIALS = 10_000
MAX_SEEDS = 1_000
MAX_RUNS = 100_000
DEFAULT_SAMPLES = 10
SHARED_KEYS = (
    *("name", "seed", "tracking.experiment"),
    *("cluster.address", "cluster.nodes", "cluster.wait_seconds", "cluster.dashboard"),
)
"""No trial can have a value of its own for these."""
OTHER_TOOLS = {
    "method": "search",
    "search_alg": "search",
    "parameters": "space",
    "param_space": "space",
    "num_samples": "samples",
    "scheduler": "early_stopping",
}


def _seeds(value: Any) -> tuple[int, ...]:
    if not isinstance(value, list | tuple | range) or not value or value[MAX_SEEDS:]:
        raise rules.Mismatch  # a lone 3 could mean seed 3, or three seeds
    seeds = tuple(map(rules.SEED.clean, value))
    if len(set(seeds)) < len(seeds):
        raise rules.Mismatch
    return seeds


@dataclass(frozen=True, kw_only=True)
class SearchSpace(Section):
    """`SearchSpace(base={"steps": 300}, space={"topology": {"grid": ["ring", "torus"]}})`"""

    name: str | None = setting(
        None, rules.optional(RUN_NAME), "The sweep folder's name; generated if null."
    )
    base: dict[str, Any] = setting(
        {}, Rule("a mapping of settings", read_settings), "The settings that all trials start from."
    )
    space: dict[str, Dimension] = setting(
        {}, Rule("a mapping", read_dimensions), "The keys to vary, each with its values."
    )
    variants: dict[str, Variant] = setting(
        {},
        Rule("a mapping from names to settings", read_variants),
        "Named settings to compare, each with an optional `space` of its own.",
    )
    seeds: tuple[int, ...] | None = setting(
        None,
        rules.optional(Rule("a list of up to 1,000 different seeds, like [0, 1, 2]", _seeds)),
        "A trial runs each of them and reports the mean. Null: the base's `seed`.",
    )
    search: str = setting(
        "random",
        rules.one_of("random", "grid", "optuna"),
        "`random`: each grid point with each draw. `grid`: every combination, also of `choice`. "
        "`optuna`: TPE, which treats `grid` as `choice`.",
    )
    samples: int = setting(
        DEFAULT_SAMPLES,
        rules.whole(1, MAX_TRIALS),
        "Random draws, the same at every grid point. Under `optuna`, the trials of each variant.",
    )
    search_seed: int = setting(0, rules.whole(0, 2**32 - 1), "Fixes the draws.")
    metric: str = setting("val/loss", rules.text("a metric's name"), "What trials are ranked by.")
    mode: str | None = setting(
        None,
        rules.optional(rules.one_of("min", "max")),
        "`min` or `max`. Null: as the metric suggests; one of your own needs it stated.",
    )
    compare: tuple[str, ...] | None = setting(
        None,
        rules.optional(rules.list_of(rules.text("a key of the space"))),
        "The keys whose values are each shown at their best settings, within each variant. Null: "
        "without variants, the first `grid` of names.",
    )
    early_stopping: str | None = setting(
        None,
        rules.optional(rules.one_of("asha", "none")),
        "`asha` stops the trials that fall behind their group.",
    )
    max_trials: int | None = setting(
        None, rules.optional(rules.whole(1)), "Start at most this many trials."
    )
    max_seconds: float | None = setting(
        None,
        rules.optional(rules.number(positive=True)),
        "Stop this long after the first trial starts.",
    )
    concurrent_trials: int | Literal["auto"] = setting(
        "auto",
        rules.auto_or(rules.whole(1, MAX_TRIALS)),
        "How many trials divide the cluster. `auto`: one for each GPU or core, as memory allows.",
    )

    def check(self) -> None:
        if not self.space and not self.variants and len(self.trial_seeds) < 2:
            raise InputError(
                "space: there is nothing to vary. Add a key, as in "
                "`optimizer.lr: {grid: [0.1, 0.3]}`, or variants."
            )
        if self.base.get("name") is not None:
            raise InputError("base.name: a sweep names its trials. Put name at the top.")
        check_fixed("base", self.base)
        for name, variant in self.arms.items():
            self._check_variant(f"variants.{name}" if name else "space", variant)
        for key in self.compared:
            if not (found := [v.space[key] for v in self.arms.values() if key in v.space]):
                raise InputError(f"compare: the space has no {key}.{suggest(key, self.keys)}")
            if not all(dimension.is_list for dimension in found):
                raise InputError(f"compare: {key} is a range. Compare a grid or a choice.")
        if self.metric.startswith("test/"):
            raise InputError(
                f"metric: the test set never ranks. Use {self.metric.replace('test/', 'val/')}."
            )

    def _check_variant(self, where: str, variant: Variant) -> None:
        check_fixed(where, variant.settings)
        check_overlaps(variant.space, variant.settings)
        for key in (*variant.space, *leaf_keys(variant.settings)):
            if key in SHARED_KEYS or key in self.__dataclass_fields__:
                way = "under base" if key in SHARED_KEYS[2:] else "at the top"
                way = "as seeds" if key == "seed" else way
                raise InputError(f"{where}: {key} cannot differ between trials. Set it {way}.")
        for key, dimension in variant.space.items():
            if self.search == "grid" and not dimension.is_list:
                raise InputError(
                    f"space.{key}: search=grid cannot cover a {dimension.kind} range. "
                    "List the values, or use search=random."
                )

    @cached_property
    def arms(self) -> dict[str | None, Variant]:
        """Each variant with its whole space. What a variant sets, it does not vary."""
        arms: dict[str | None, Variant] = {}
        for name, variant in self.variants.items():
            space = without(self.space, variant.settings) | variant.space
            arms[name] = replace(variant, space=space)
        return arms or {None: Variant({}, self.space)}

    @property
    def keys(self) -> list[str]:
        """Those that vary, in any variant."""
        return list(dict.fromkeys(key for arm in self.arms.values() for key in arm.space))

    @cached_property
    def compared(self) -> tuple[str, ...]:
        if self.compare is not None:
            full = {word: key for key, word in short_keys(self.keys).items()}
            return tuple(full.get(key, key) for key in self.compare)
        grids = (item for item in self.space.items() if item[1].kind == "grid")
        names = [k for k, d in grids if not any(v is None or is_number(v) for v in d.values)]
        return () if self.variants else tuple(names[:1])

    @property
    def trial_seeds(self) -> tuple[int, ...]:
        return self.seeds or (rules.SEED.apply("seed", self.base.get("seed", 0)),)

    @classmethod
    def of(cls, space: "SearchSpace | Mapping[str, Any]") -> "SearchSpace":
        return space if isinstance(space, SearchSpace) else cls.coerce(space)

    def to_dict(self) -> dict[str, Any]:
        space = {key: dimension.to_dict() for key, dimension in self.space.items()}
        variants = {name: variant.to_dict() for name, variant in self.variants.items()}
        return super().to_dict() | {"space": space, "variants": variants}

    @classmethod
    def _nearest(cls, key: str) -> str:
        if any(known == key or known.startswith(f"{key}.") for known in KEYS):
            return " A run's settings go under base, and a run's file after the space's name."
        own = [name for name, _ in cls.leaves()]
        return suggest(OTHER_TOOLS.get(key, key), own) or f" The keys here are {', '.join(own)}."
