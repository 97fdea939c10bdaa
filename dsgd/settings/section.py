"""The base of every group of settings: checking, reading from mappings and writing to them."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Self

from dsgd.errors import InputError, suggest
from dsgd.settings.rules import Mismatch, Rule


def setting(default: Any, rule: Rule, doc: str) -> Any:
    """A dataclass field with its rule and its line in the config reference."""
    return field(default_factory=lambda: deepcopy(default), metadata={"rule": rule, "doc": doc})


def section(kind: type["Section"]) -> Any:
    """A field that holds a group of settings, given as such, as a mapping or by its name."""
    keys = [item.name for item in fields(kind)]
    rule = Rule(f"a mapping of {', '.join(keys)} (as in {kind.prefix}{keys[0]}=...)", kind.coerce)
    return field(default_factory=kind, metadata={"rule": rule, "section": kind})


@dataclass(frozen=True, kw_only=True)
class Section:
    prefix: ClassVar[str] = ""

    def __post_init__(self) -> None:
        for item in fields(self):
            value = item.metadata["rule"].apply(self.prefix + item.name, getattr(self, item.name))
            object.__setattr__(self, item.name, value)
        self.check()

    def check(self) -> None:
        """Refuse values that are valid alone but not together."""

    @classmethod
    def coerce(cls, value: Any) -> Self:
        if isinstance(value, cls):
            return value
        if not isinstance(value, Mapping):
            if value is not None and "name" not in cls.__dataclass_fields__:
                raise Mismatch
            value = {} if value is None else {"name": value}
        for key in value:
            if key not in cls.__dataclass_fields__ or key == "prefix":
                raise InputError(f"{cls.prefix}{key}: unknown key.{cls._nearest(str(key))}")
        return cls(**value)

    @classmethod
    def _nearest(cls, key: str) -> str:
        ours = (kind for kind in Section.__subclasses__() if kind.__module__.startswith("dsgd."))
        every = sorted({name for kind in ours for name, _ in kind.leaves()})
        misplaced = [name for name in every if name.rpartition(".")[2] == key]
        if misplaced:
            return f" Did you mean {' or '.join(misplaced)}?"
        own = [item.name for item in fields(cls)]
        if hint := suggest(key, own) or (not cls.prefix and suggest(key, every)):
            return hint.replace("mean ", f"mean {cls.prefix}")
        return f" The keys here are {', '.join(own)}."

    @classmethod
    def leaves(cls) -> Iterator[tuple[str, Any]]:
        """Every dotted key, with its dataclass field."""
        for item in fields(cls):
            if "section" in item.metadata:
                yield from item.metadata["section"].leaves()
            else:
                yield cls.prefix + item.name, item

    def to_dict(self) -> dict[str, Any]:
        """The settings as nested dicts, which `from_dict` reads back."""
        values = {item.name: getattr(self, item.name) for item in fields(self)}
        return {k: v.to_dict() if isinstance(v, Section) else v for k, v in values.items()}
