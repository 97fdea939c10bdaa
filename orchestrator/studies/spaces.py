"""From a study's name, scale, protocol and overrides to its search space."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from dsgd import InputError, lookup
from dsgd.errors import suggest
from dsgd.settings import rules
from dsgd.settings.experiment import merged
from orchestrator.config import with_arguments
from orchestrator.studies import zhu
from orchestrator.studies.definitions import definition
from tune_spaces import STUDIES, SearchSpace
from tune_spaces.dimensions import shown
from tune_spaces.overrides import overridden

STUDY_TAG, SCALE_TAG, PROTOCOL_TAG = "dsgd.study", "dsgd.scale", "dsgd.protocol"
OVERRIDES_TAG = "dsgd.overrides"
MAX_TAG = 1000


def study_space(
    name: str,
    scale: str = "quick",
    protocol: str | None = None,
    arguments: Sequence[str] = (),
    changes: Mapping[str, Any] | None = None,
) -> SearchSpace:
    """`arguments` are a command's, and `changes` are Python's. Tags mark its runs as a study's."""
    name, scale = _known(name), rules.one_of("quick", "paper").apply("--scale", scale)
    if name in zhu.STUDIES:
        protocol = rules.one_of(*zhu.PROTOCOLS).apply("--protocol", protocol or "text")
    elif protocol is not None:
        raise InputError(
            f"--protocol: only Zhu et al.'s studies have two: {', '.join(zhu.STUDIES)}."
        )
    parts = definition(name)
    layers = [parts["shared"], parts[scale], parts.get(protocol or "", {})]
    base = merged(
        *(layer.pop("base", {}) for layer in layers), zhu.PROTOCOLS.get(protocol or "", {})
    )
    own = SearchSpace.coerce(merged(*layers) | {"base": base})

    space = overridden(with_arguments(own, arguments), changes or {})
    _check_comparable(name, own, space)
    space = zhu.completed(zhu.with_its_graphs(space, protocol), protocol) if protocol else space
    typed = {key: v if isinstance(v, str) else shown(v) for key, v in (changes or {}).items()}
    words = [*arguments, *(f"{key}={value}" for key, value in typed.items())]
    given = " ".join(word for word in words if not word.startswith("name="))[:MAX_TAG]
    tags = {STUDY_TAG: name, SCALE_TAG: scale, PROTOCOL_TAG: protocol, OVERRIDES_TAG: given}
    tagged = {"tracking": {"tags": {key: value for key, value in tags.items() if value}}}
    return replace(space, base=merged(space.base, tagged))


def _known(name: str) -> str:
    for known in STUDIES:
        if lookup.spelling(known) == lookup.spelling(name):
            return known
    raise InputError(
        f"{name}: there is no such study.{suggest(name, STUDIES)} Use one of {', '.join(STUDIES)}."
    )


def _check_comparable(name: str, own: SearchSpace, space: SearchSpace) -> None:
    """A verdict needs exactly one run for each arm and seed, chosen before any result is known."""
    allowed = {*own.keys, *(zhu.CELL_KEYS if name == "topology" else ())}
    for arm_name, arm in space.arms.items():
        usual = own.arms[arm_name].space if arm_name in own.arms else arm.space
        for key, dimension in arm.space.items():
            if key not in allowed or (key not in usual and name != "topology"):
                raise InputError(f"{key}: the study {name} cannot vary it. Give one value.")
            if dimension.kind != "grid":
                raise InputError(f"{key}: a study draws nothing at random. Give a grid.")
    if space.search == "optuna" or space.early_stopping == "asha":
        key = "search" if space.search == "optuna" else "early_stopping"
        raise InputError(f"{key}: a study runs every arm to its end. Leave it out.")
