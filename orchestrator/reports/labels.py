"""Naming settings by what differs between them."""

from collections import Counter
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
    rank = {key: index for index, key in enumerate(BARE)}
    keys = sorted(differing(settings), key=lambda k: (k.startswith(MINOR), rank.get(k, len(rank))))
    settings = _without_folders(settings, keys)
    major = [key for key in keys if not key.startswith(MINOR)]
    # Among many keys, a value that most share goes without saying.
    usual = _majorities(settings, major[1:]) if len(major) > MAX_WORDS else {}
    wanted = {*usual, *[key for key in major if key not in usual][:MAX_WORDS]}
    kept: list[str] = []
    for key in keys:
        if key in wanted or _kinds(settings, [*kept, key]) > _kinds(settings, kept):
            kept.append(key)
    names = {key: f"{name}=" * (key not in BARE) for key, name in short_keys(kept).items()}

    def label(one: Settings) -> str:
        values = {key: typed(one[key]) for key in kept if key in one}
        return ", ".join(
            names[key] + text for key, text in values.items() if text != usual.get(key)
        )

    return list(map(label, settings))


def typed(value: Any) -> str:
    """As on the command line, but without a login, since a report gets passed on."""
    return redacted(shown(value))


def _kinds(settings: Sequence[Settings], keys: Sequence[str]) -> int:
    return len({repr([one.get(key) for key in keys]) for one in settings})


def _majorities(settings: Sequence[Settings], keys: Sequence[str]) -> dict[str, str]:
    counts = {key: Counter(typed(one[key]) for one in settings if key in one) for key in keys}
    return {
        key: text
        for key, found in counts.items()
        for text, count in found.items()
        if 2 * count > found.total() == len(settings)
    }


def _without_folders(settings: Sequence[Settings], keys: Sequence[str]) -> Sequence[Settings]:
    """Paths by their last part, if that tells them apart."""

    def short(value: Any) -> Any:
        return value.rpartition("/")[2] if isinstance(value, str) and value[:1] == "/" else value

    shortened = [{key: short(one[key]) for key in keys if key in one} for one in settings]
    return shortened if _kinds(shortened, keys) == _kinds(settings, keys) else settings
