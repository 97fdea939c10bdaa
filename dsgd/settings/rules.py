"""What a setting may hold. The same rules serve YAML, overrides and Python."""

import inspect
import math
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from numbers import Real
from os import PathLike
from typing import Any, cast

from dsgd import lookup
from dsgd.errors import InputError


class Mismatch(Exception):
    """The value is not what the rule expects."""


@dataclass(frozen=True)
class Rule:
    expects: str
    """Completes "expected ..." in an error."""
    clean: Callable[[Any], Any]
    """Returns the value in its one canonical form, or raises `Mismatch`."""
    is_text: bool = False
    """An override such as `name=007` is taken as typed, not parsed."""

    def apply(self, key: str, value: Any) -> Any:
        try:
            return self.clean(value)
        except Mismatch:
            got = repr(value) if len(repr(value)) <= 80 else f"{repr(value)[:76]} ..."
            raise InputError(
                f"{key}: expected {self.expects}, got {got}.{self._hint(value)}"
            ) from None

    def _hint(self, value: Any) -> str:
        if isinstance(value, str):
            with suppress(Mismatch, ValueError, TypeError):
                self.clean(float(value))
                return " Write the number without quotes."
        return ""


def _require(condition: object) -> None:
    if not condition:
        raise Mismatch


def _finite(value: Any) -> float:
    _require(
        isinstance(value, Real)
        and not isinstance(value, bool)
        and abs(cast(float, value)) < math.inf
        and abs(int(cast(float, value))) < 10**300
    )
    return float(value)


def whole(low: int, high: int = 10**12) -> Rule:
    def clean(value: Any) -> int:
        _require(_finite(value).is_integer() and low <= value <= high)
        return int(value)

    bounds = f"of at least {low}" if high == 10**12 else f"from {low} to {high:,}"
    return Rule(f"a whole number {bounds}", clean)


def number(*, positive: bool = False, below: float = math.inf) -> Rule:
    def clean(value: Any) -> float:
        _require(0 <= _finite(value) < below and (value > 0 or not positive))
        return float(value)

    upper = f" and below {below:g}" if below < math.inf else ""
    return Rule(f"a number {'above 0' if positive else 'of at least 0'}{upper}", clean)


def one_of(*choices: str, hint: str = "") -> Rule:
    by_spelling = {lookup.spelling(choice): choice for choice in choices}

    def clean(value: Any) -> str:
        _require(isinstance(value, str) and lookup.spelling(value) in by_spelling)
        return by_spelling[lookup.spelling(value)]

    return Rule(f"{', '.join(choices[:-1])} or {choices[-1]}{hint}", clean, is_text=True)


def text(expects: str = "text", pattern: str = r".+") -> Rule:
    def clean(value: Any) -> str:
        _require(type(value) in (str, int) and re.fullmatch(pattern, str(value)))
        return str(value)

    return Rule(expects, clean, is_text=True)


def optional(rule: Rule) -> Rule:
    def clean(value: Any) -> Any:
        absent = value is None or (isinstance(value, str) and value.lower() in ("none", "null"))
        return None if absent else rule.clean(value)

    return Rule(f"{rule.expects}, or null", clean, rule.is_text)


def auto_or(rule: Rule) -> Rule:
    def clean(value: Any) -> Any:
        return "auto" if str(value).lower() == "auto" else rule.clean(value)

    return Rule(f"auto or {rule.expects}", clean, rule.is_text)


def flag_or(rule: Rule) -> Rule:
    def clean(value: Any) -> Any:
        if (word := str(value).lower()) in ("true", "yes", "on"):
            return True
        return False if word in ("false", "no", "off", "none", "null") else rule.clean(value)

    return Rule(f"true, false or {rule.expects}", clean, rule.is_text)


def one_or_list(single: Rule, item: Rule) -> Rule:
    def clean(value: Any) -> Any:
        value = value.tolist() if hasattr(value, "tolist") else value
        return (list_of(item) if isinstance(value, list | tuple) else single).clean(value)

    return Rule(f"{single.expects}, a list of them", clean)


def list_of(rule: Rule, length: int | None = None) -> Rule:
    def clean(value: Any) -> tuple[Any, ...]:
        items = value if isinstance(value, list | tuple) else [] if value is None else [value]
        _require(length in (None, len(items)))
        return tuple(rule.clean(item) for item in items)

    size = f" of {length}" if length else ""
    return Rule(f"a list{size} like [a, b], each {rule.expects}", clean)


def mapping(values: Rule | None = None) -> Rule:
    """Names and values. With a rule for the values, the names are ones that MLflow accepts."""

    def clean(value: Any) -> dict[str, Any]:
        items = {} if value is None else value
        _require(isinstance(items, Mapping) and all(isinstance(name, str) for name in items))
        if values is None:
            return dict(items)
        return {LABEL.clean(name): values.clean(item) for name, item in items.items()}

    expects = f"a mapping from plain names to {values.expects}" if values else "a mapping"
    return Rule(expects, clean)


def source(kind: str) -> Rule:
    def clean(value: Any) -> lookup.Source:
        value = str(value) if isinstance(value, PathLike) else value
        # A module instance is callable too, but a run must be able to build its own.
        builds = inspect.isroutine(value) or inspect.isclass(value) or isinstance(value, partial)
        _require((isinstance(value, str) and value) or builds or _is_scorer(kind, value))
        return lookup.canonical(kind, value)

    return Rule(
        "a name, or a function or class" + " that builds one" * (kind == "model"),
        clean,
        is_text=True,
    )


def _is_scorer(kind: str, value: Any) -> bool:
    return kind in ("loss", "metrics") and callable(value)


def _flag(value: Any) -> bool:
    _require(isinstance(value, bool))
    return bool(value)


def _time(value: Any) -> float:
    _require(0 <= _finite(value) <= 1 or (value > 1 and float(value).is_integer()))
    return float(value) if value <= 1 else int(value)


def _reservation(value: Any) -> float:
    _require(0.001 <= _finite(value) < 1 or (value >= 1 and float(value).is_integer()))
    return float(value) if value < 1 else int(value)


def _share(value: Any) -> float:
    _require(_reservation(value) <= 1)
    return _reservation(value)


def _portion(value: Any) -> float:
    _require(0 < _finite(value) <= 1)
    return float(value)


def _path(value: Any) -> str:
    _require(isinstance(value, str | PathLike) and value)
    return str(lookup.absolute(value))


def _scalar(value: Any) -> str:
    _require(isinstance(value, str | Real))
    return str(value)


FLAG = Rule("true or false", _flag)
POSITIVE = number(positive=True)
SEED = whole(0, 2**53)
TIME = Rule("a share of the run up to 1 (0.5 is half), or a whole step above 1", _time)
RESERVATION = Rule("a whole number, or a fraction from 0.001 to 1", _reservation)
SHARE = Rule("a share from 0.001 to 1", _share)
PORTION = Rule("a number above 0 and up to 1 (0.1 is a tenth)", _portion)
PATH = Rule("a path", _path, is_text=True)
SCALAR = Rule("text or a number", _scalar, is_text=True)
LABEL = text("letters, digits, spaces and _ . -", r"\w[\w .-]{0,199}")
