"""`${other.key}` in settings. It reads nothing but them, and cannot grow without bound."""

import re
from collections.abc import Mapping
from typing import Any

from dsgd.errors import InputError
from orchestrator.yaml_text import MAX_BYTES, MAX_DEPTH, MAX_VALUES

OPENING = re.compile(r"(?<!\\)(\\*)\$\{")
REFERENCE = re.compile(r"\s*(\.*)([\w.\[\]-]+)\s*\}")
Place = tuple[Any, ...]


def resolved(settings: Mapping[str, Any]) -> Any:
    return _Resolver(settings).value(settings, (), 0)


def escaped(value: Any) -> Any:
    """Keep `${...}` in users' text from being read back as a reference."""
    if isinstance(value, dict):
        return {key: escaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [escaped(item) for item in value]
    return OPENING.sub(r"\1\1\\${", value) if isinstance(value, str) else value


class _Resolver:
    def __init__(self, root: Mapping[str, Any]) -> None:
        self._root, self._values, self._characters = root, 0, 0

    def value(self, item: Any, place: Place, depth: int) -> Any:
        self._values += 1
        self._characters += len(item) if isinstance(item, str) else 0
        if depth > 2 * MAX_DEPTH:
            raise _error(place, "it refers to itself, or is nested too deeply")
        if self._values > MAX_VALUES or self._characters > MAX_BYTES:
            limits = f"{MAX_VALUES:,} values or {MAX_BYTES >> 20} MB"
            raise _error(place, f"with each ${{...}} filled in, the settings exceed {limits}")
        if isinstance(item, Mapping):
            return {key: self.value(own, (*place, key), depth + 1) for key, own in item.items()}
        if isinstance(item, list | tuple):
            return [self.value(own, (*place, k), depth + 1) for k, own in enumerate(item)]
        return self._filled(item, place, depth) if isinstance(item, str) else item

    def _filled(self, text: str, place: Place, depth: int) -> Any:
        parts, done = [], 0
        while opening := OPENING.search(text, done):
            slashes, is_text = divmod(len(opening[1]), 2)
            parts.append(text[done : opening.start()] + "\\" * slashes + "${" * is_text)
            done = opening.end()
            if is_text:
                continue
            if not (reference := REFERENCE.match(text, done)):
                raise _error(
                    place,
                    f"{text[:80]} must name another key, as ${{workers}} does. Resolvers such as "
                    "oc.env are not read: pass the value as key=value, or write \\${ for the text",
                )
            value, done = self.value(*self._target(reference, place), depth + 1), reference.end()
            if opening[0] + reference[0] == text and not slashes:
                return value
            parts.append(str(value))
        return "".join(parts) + text[done:]

    def _target(self, reference: re.Match[str], place: Place) -> tuple[Any, Place]:
        """Leading dots start from the key's own mapping, and go up."""
        dots, key = reference.groups()
        path = (*(place[: -len(dots)] if dots else ()), *re.findall(r"[\w-]+", key))
        item: Any = self._root
        try:
            for part in path:
                item = item[int(part) if isinstance(item, list | tuple) else part]
        except (LookupError, TypeError, ValueError):
            raise _error(place, f"${{{dots}{key}}} names a key that is not set") from None
        return item, path


def _error(place: Place, problem: str) -> InputError:
    return InputError(f"{'.'.join(map(str, place))[:200]}: {problem}.")
