"""Naming settings by what differs between them."""

from collections.abc import Mapping, Sequence
from typing import Any

from orchestrator.store import redacted
from tune_spaces.dimensions import short_keys, shown

MINOR = ("optimizer.milestones", "optimizer.warmup", "eval.", "cluster.", "device", "fast_path")
"""These follow from others or leave the result alone, so a label has them only if it must."""
MAX_WORDS = 4
BARE = ("topology.name", "algorithm.name", "model.name", "data.name", "data.sampling")
"""Their values need no key."""

Settings = Mapping[str, Any]


def is_compared(key: str) -> bool:
    return key != "seed" and not key.startswith("tracking.")


def signature(settings: Settings) -> str:
    """Equal for settings that differ at most in their seed and tags."""
    return repr(sorted(item for item in settings.items() if is_compared(item[0])))


def differing(settings: Sequence[Settings]) -> list[str]:
    keys = filter(is_compared, dict.fromkeys(key for one in settings for key in one))
    return [key for key in keys if _kinds(settings, [key]) > 1]


def labels(settings: Sequence[Settings]) -> list[str]:
    """Different for different settings, and empty if all are the same."""
    keys = sorted(differing(settings), key=lambda key: (key.startswith(MINOR), key not in BARE))
    is_short = sum(not key.startswith(MINOR) for key in keys) <= MAX_WORDS
    kept: list[str] = []
    for key in keys:
        is_wanted = is_short and not key.startswith(MINOR)
        if is_wanted or _kinds(settings, [*kept, key]) > _kinds(settings, kept):
            kept.append(key)
    names = short_keys(kept)
    return [
        ", ".join(
            f"{names[key]}=" * (key not in BARE) + typed(one[key]) for key in kept if key in one
        )
        for one in _without_folders(settings, kept)
    ]


def typed(value: Any) -> str:
    """As on the command line, but without a login, since a report gets passed on."""
    return redacted(shown(value))


def _kinds(settings: Sequence[Settings], keys: Sequence[str]) -> int:
    return len({repr([one.get(key) for key in keys]) for one in settings})


def _without_folders(settings: Sequence[Settings], keys: Sequence[str]) -> Sequence[Settings]:
    """Paths by their last part, if that tells them apart."""

    def short(value: Any) -> Any:
        return value.rpartition("/")[2] if isinstance(value, str) and value[:1] == "/" else value

    shortened = [{key: short(one[key]) for key in keys if key in one} for one in settings]
    return shortened if _kinds(shortened, keys) == _kinds(settings, keys) else settings
