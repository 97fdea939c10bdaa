"""Experiments from YAML files and `key=value` overrides, and back to YAML."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from dsgd import Experiment, InputError, lookup
from dsgd.errors import suggest
from dsgd.settings.experiment import KEYS, merged
from dsgd.settings.section import Section
from orchestrator.references import escaped, resolved
from orchestrator.yaml_text import MAX_DEPTH, TOO_DEEP, parse_yaml, read_yaml, write_yaml
from tune_spaces import SHIPPED, SearchSpace
from tune_spaces.dimensions import KINDS
from tune_spaces.overrides import overridden

SUFFIXES = (".yaml", ".yml", ".json")


def load_experiment(arguments: Sequence[str], *more: Mapping[str, Any]) -> Experiment:
    """From a command's arguments: YAML files, then overrides, each winning over the last."""
    files, overrides = _layers(arguments)
    return Experiment.from_dict(resolved(merged(*files, *overrides, *map(escaped, more))))


def read_overrides(arguments: Sequence[str]) -> dict[str, Any]:
    """A command's arguments as nested settings, unchecked."""
    files, overrides = _layers(arguments)
    return resolved(merged(*files, *overrides))


def load_space(source: str | PathLike[str], arguments: Sequence[str] = ()) -> SearchSpace:
    """A shipped space or a file, with a command's further arguments."""
    shipped = {lookup.spelling(name): path for name, path in SHIPPED.items()}
    path = lookup.absolute(source)
    if (
        not path.is_file()
        and not (path := shipped.get(lookup.spelling(str(source)), path)).is_file()
    ):
        raise InputError(
            f"{source}: there is no such search space.{suggest(str(source), SHIPPED)} "
            f"Name a YAML file, or one of {', '.join(SHIPPED)}."
        )
    return with_arguments(SearchSpace.coerce(resolved(_read(path))), arguments)


def with_arguments(space: SearchSpace, arguments: Sequence[str]) -> SearchSpace:
    """Files go to the space's base, and then the overrides apply."""
    files, overrides = _layers(arguments)
    base = merged(space.base, resolved(merged(*files)))
    base.pop("name", None)  # that of a run
    changes = {key: value for layer in overrides for key, value in layer.items()}
    return overridden(replace(space, base=base), resolved(changes))


def as_plain(settings: Section) -> dict[str, Any]:
    """A run's or a sweep's settings without its name, as YAML and JSON can hold them."""
    return lookup.plain({key: value for key, value in settings.to_dict().items() if key != "name"})


def as_yaml(settings: Section) -> str:
    return write_yaml(escaped(as_plain(settings)))


def _layers(arguments: Sequence[str]) -> tuple[list[Mapping[str, Any]], list[Mapping[str, Any]]]:
    """The files' settings, and the overrides."""
    files = [
        word
        for word in arguments
        if "=" not in word or (word.endswith(SUFFIXES) and lookup.absolute(word).is_file())
    ]
    overrides = [_override(word) for word in arguments if word not in files]
    return [_read(lookup.absolute(file)) for file in files], overrides


def _read(path: Path) -> Mapping[str, Any]:
    if not path.is_file():
        hint = "" if path.suffix in SUFFIXES else " Write settings as key=value."
        raise InputError(f"{path}: there is no such config file.{hint}")
    if (content := read_yaml(path)) is None:
        raise InputError(
            f"{path}: it holds no settings. Add lines of `key: value`, or leave it out."
        )
    if not isinstance(content, dict) or any(re.search("[=:]", str(key)) for key in content):
        raise InputError(f"{path}: expected lines of `key: value`, with a space after the colon.")
    return content


def _override(word: str) -> Mapping[str, Any]:
    key, _, text = (part.strip() for part in word.partition("="))
    if key.count(".") >= MAX_DEPTH:
        raise InputError(f"{key[:80]}: {TOO_DEEP}.")
    text = re.sub(rf"^{{({'|'.join(KINDS)}):\[", r"{\1: [", text)  # a shell makes the space costly
    rule = KEYS.get(key) or KEYS.get(f"{key}.name")
    verbatim = key.startswith("tracking.tags.") or (rule and rule.is_text)
    if verbatim and not text.startswith("{"):
        return {key: escaped(text)}
    if text.startswith("[") and "]" not in text:
        raise InputError(f"{key}: the list does not end. Write it without spaces, or quote it.")
    return {key: parse_yaml(text, key)}
