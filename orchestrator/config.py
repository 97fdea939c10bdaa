"""Experiments from YAML files and `key=value` overrides, and back to YAML."""

import io
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from dsgd import Experiment, InputError, lookup
from dsgd.errors import suggest
from dsgd.settings.experiment import KEYS, merged
from dsgd.settings.section import Section
from tune_spaces import SHIPPED, SearchSpace
from tune_spaces.dimensions import KINDS
from tune_spaces.overrides import overridden


def load_experiment(arguments: Sequence[str], *more: Mapping[str, Any]) -> Experiment:
    """From a command's arguments: YAML files, then overrides, each winning over the last."""
    files, overrides = _layers(arguments)
    return Experiment.from_dict(_resolved(merged(*files, *overrides, *map(_escaped, more))))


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
    return with_arguments(SearchSpace.coerce(_resolved(_read(path))), arguments)


def with_arguments(space: SearchSpace, arguments: Sequence[str]) -> SearchSpace:
    """Files go to the space's base, and then the overrides apply."""
    files, overrides = _layers(arguments)
    base = merged(space.base, _resolved(merged(*files)))
    base.pop("name", None)  # that of a run
    changes = {key: value for layer in overrides for key, value in layer.items()}
    return overridden(replace(space, base=base), _resolved(changes))


def as_plain(settings: Section) -> dict[str, Any]:
    """A run's or a sweep's settings without its name, as YAML and JSON can hold them."""
    return lookup.plain({key: value for key, value in settings.to_dict().items() if key != "name"})


def as_yaml(settings: Section) -> str:
    return OmegaConf.to_yaml(_escaped(as_plain(settings)))


def _layers(arguments: Sequence[str]) -> tuple[list[Mapping[str, Any]], list[Mapping[str, Any]]]:
    """The files' settings, and the overrides."""
    files = [
        word
        for word in arguments
        if "=" not in word or (word.endswith((".yaml", ".yml")) and Path(word).is_file())
    ]
    overrides = [_override(word) for word in arguments if word not in files]
    return [_read(lookup.absolute(file)) for file in files], overrides


def _resolved(settings: Mapping[str, Any]) -> Any:
    with _parsing("${...}"):
        return OmegaConf.to_container(OmegaConf.create(dict(settings)), resolve=True)


def _escaped(value: Any) -> Any:
    """Keep `${...}` in users' text from being read back as an interpolation."""
    if isinstance(value, dict):
        return {key: _escaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_escaped(item) for item in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


def _read(path: Path) -> Mapping[str, Any]:
    if not path.is_file():
        hint = "" if path.suffix in (".yaml", ".yml") else " Write settings as key=value."
        raise InputError(f"{path}: there is no such config file.{hint}")
    with _parsing(str(path)):
        stored = path.read_bytes()  # given bytes, YAML finds the encoding
        _refuse_ambiguous_numbers(stored)
        content: Any = OmegaConf.to_container(OmegaConf.load(io.BytesIO(stored)))
    if not isinstance(content, dict) or any(re.search("[=:]", str(key)) for key in content):
        raise InputError(f"{path}: expected lines of `key: value`, with a space after the colon.")
    return content


def _override(word: str) -> Mapping[str, Any]:
    key, _, text = (part.strip() for part in word.partition("="))
    text = re.sub(rf"^{{({'|'.join(KINDS)}):\[", r"{\1: [", text)  # a shell makes the space costly
    rule = KEYS.get(key) or KEYS.get(f"{key}.name")
    verbatim = key.startswith("tracking.tags.") or (rule and rule.is_text)
    if verbatim and not text.startswith("{"):
        return {key: _escaped(text)}
    if text.startswith("[") and "]" not in text:
        raise InputError(f"{key}: the list does not end. Write it without spaces, or quote it.")
    with _parsing(key):
        _refuse_ambiguous_numbers(text)
        parsed: Any = OmegaConf.to_container(OmegaConf.from_dotlist([f"value={text}"]))
    return {key: parsed["value"]}


def _refuse_ambiguous_numbers(text: str | bytes) -> None:
    """YAML reads 010 as 8, and 1:30 as 90."""
    for token in yaml.scan(text):
        if getattr(token, "plain", False) and re.fullmatch(r"-?0\d+|\d+(:[0-5]?\d)+", token.value):
            problem = f"{token.value} is ambiguous; write a plain number, or put text in quotes"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=token.start_mark)


@contextmanager
def _parsing(where: str) -> Iterator[None]:
    try:
        yield
    except yaml.MarkedYAMLError as error:
        line = f" (line {error.problem_mark.line + 1})" if error.problem_mark else ""
        raise InputError(f"{where}: not valid YAML{line}: {error.problem}.") from error
    except (yaml.YAMLError, OmegaConfBaseException, OSError, RecursionError, ValueError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"{where}: cannot be read as YAML settings: {reason}.") from error
