"""YAML as settings are written in it: within limits, and refusing what it would misread."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

import yaml

from dsgd.errors import InputError
from dsgd.settings.experiment import KEYS

MAX_BYTES = 16 * 2**20
MAX_VALUES = 250_000
"""With each alias counted as what it stands for."""
MAX_DEPTH = 32
TOO_MANY = f"it has more than {MAX_VALUES:,} values. Put a long list or a graph in a file"
TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"
ODD_SPACE = "[\xa0\u2000-\u200b\u202f\u3000\ufeff]"
MISREAD = {
    r"^(-?0\d+|\d+(:[0-5]?\d)+)$": "{} is ambiguous; write a plain number, or put text in quotes",
    "^[\u2018-\u201e]": "{} has curly quotes; type straight ones, or none",
    f"(^|^-|:){ODD_SPACE}|{ODD_SPACE}$": "{!a} has a non-breaking space; type a plain one",
}
"""Of text without quotes. YAML reads 010 as 8, and 1:30 as 90."""
TAGS = re.compile(r"tag:yaml.org,2002:(str|int|float|bool|null|seq|map)")


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """Dates stay text."""


class _Dumper(yaml.SafeDumper):
    def represent_str(self, data: str) -> yaml.ScalarNode:
        style = "'" if _misread(data) else None
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)


_Dumper.add_representer(str, _Dumper.represent_str)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", _Loader.construct_yaml_str)
for _kind in (_Loader, _Dumper):  # YAML 1.1 takes 1e-3 for text
    _kind.add_implicit_resolver(
        "tag:yaml.org,2002:float",
        re.compile(r"[-+]?(\d[\d_]*\.?\d*|\.\d+)[eE][-+]?\d+$"),
        list("-+.0123456789"),
    )


def read_yaml(path: Path, typed: bool = True) -> Any:
    """A file that a person has `typed` is also checked for slips."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise InputError(f"{path}: it is larger than the limit of {MAX_BYTES >> 20} MB.")
        text = content.decode(json.detect_encoding(content))
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from error
    except UnicodeError as error:
        raise InputError(f"{path}: it is not UTF-8 text. Save it as UTF-8.") from error
    return parse_yaml(text, str(path), typed)


def parse_yaml(text: str, where: str, typed: bool = True) -> Any:
    try:
        _check_events(text, typed)
        if typed:
            _check_keys(yaml.compose(text, _Loader))
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        problem = f"{error.problem}.{_unseen(text, line)}"
        raise InputError(f"{where}: not valid YAML (line {line + 1}): {problem}") from error
    except (yaml.YAMLError, ValueError, LookupError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"{where}: cannot be read as YAML settings: {reason}.") from error


def write_yaml(settings: dict[str, Any]) -> str:
    return yaml.dump(settings, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def _check_events(text: str, typed: bool) -> None:
    """Before anything is built, since deep nesting would overflow the parser's stack."""
    count, opened, sizes = 0, list[tuple[str | None, int]](), dict[str | None, int]()
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.AliasEvent):
            count += sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = count - before
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, count))
            sizes[event.anchor], count = MAX_VALUES, count + 1  # an alias inside it never ends
        elif isinstance(event, yaml.ScalarEvent):
            size = sizes[event.anchor] = 1 + len(event.value) * MAX_VALUES // MAX_BYTES
            count += size
            if typed and not event.style and (problem := _misread(event.value)):
                _refuse(event, problem)
        if (tag := getattr(event, "tag", None)) and not TAGS.fullmatch(tag):
            _refuse(event, f"the tag {tag} is not read; write plain values")
        if count > MAX_VALUES or len(opened) > MAX_DEPTH:
            _refuse(event, TOO_MANY if count > MAX_VALUES else TOO_DEEP)


def _check_keys(root: yaml.Node | None) -> None:
    """`optimizer.lr` and `optimizer: {lr:}` are one key, of which the last would silently win."""
    lines: dict[str, int] = {}
    for path, key, value in _entries(root, ""):
        if path.count(".") >= MAX_DEPTH:
            _refuse(key, TOO_DEEP)
        if isinstance(value, yaml.MappingNode):
            continue
        if isinstance(value, yaml.SequenceNode):
            for item in value.value:
                _check_keys(item)
        if f"{path.rpartition('.')[2]}.name" in KEYS and not value.tag.endswith("null"):
            path += ".name"
        if path in lines:
            _refuse(key, f"duplicate key {path}, which line {lines[path]} also sets; keep one")
        while path:
            lines.setdefault(path, key.start_mark.line + 1)
            path = path.rpartition(".")[0]


def _entries(node: yaml.Node | None, prefix: str) -> Iterator[tuple[str, yaml.Node, yaml.Node]]:
    """Those of nested mappings too, each with its dotted key."""
    lines: dict[str, int] = {}
    for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
        if isinstance(key, yaml.ScalarNode) and key.value != "<<":  # a merge may be overridden
            path = prefix + key.value
            if path in lines:
                _refuse(key, f"duplicate key {path}, which line {lines[path]} also sets; keep one")
            lines[path] = key.start_mark.line + 1
            yield path, key, value
            yield from _entries(value, f"{path}.")


def _misread(text: str) -> str | None:
    found = (say for pattern, say in MISREAD.items() if re.search(pattern, text))
    return next((say.format(text[:80]) for say in found), None)


def _unseen(text: str, line: int) -> str:
    """What an editor does not show. The parser may notice it only on the next line."""
    near = "\n".join(text.splitlines()[max(line - 1, 0) : line + 1])
    if re.search(r"^ *\t", near, re.MULTILINE):
        return " Indent with spaces, not tabs."
    if "```" in near:
        return " Remove the lines with ```."
    return " Replace the non-breaking spaces with plain ones." * bool(re.search(ODD_SPACE, near))


def _refuse(at: Any, problem: str) -> NoReturn:
    raise yaml.MarkedYAMLError(problem=problem, problem_mark=at.start_mark)
