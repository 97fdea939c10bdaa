"""Naming settings by what differs between them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from orchestrator.redaction import redacted
from tune_spaces.dimensions import short_keys, shown

RUNNING = ("eval.", "cluster.", "network.", "device", "fast_path", "gpu_fast_path")
MINOR = ("optimizer.milestones", "optimizer.warmup", *RUNNING)
"""These follow from others or leave the result alone, so a label has them only if it must."""
MAX_WORDS = 4
BARE = ("topology.name", "algorithm.name", "model.name", "data.name", "data.sampling")
"""Their values need no key."""
PLAIN = {
    "algorithm.local_steps": "1",
    "algorithm.rounds": "1",
    "algorithm.average_every": "null",
    "faults.link_loss": "0.0",
    "faults.absence": "0.0",
}
"""Beside the name of a graph or an algorithm, these go without saying."""
COMPRESSION = {"compressor": "{}", "fraction": "{}", "bits": "{}-bit"}

Settings = Mapping[str, Any]


def is_compared(key: str) -> bool:
    return key != "seed" and not key.startswith("tracking.")


def signature(settings: Settings) -> str:
    """Equal for settings that differ at most in their seed and tags."""
    return repr(sorted(item for item in settings.items() if is_compared(item[0])))


def differing(settings: Sequence[Settings]) -> list[str]:
    keys = filter(is_compared, dict.fromkeys(key for one in settings for key in one))
    return [key for key in keys if _kinds(settings, [key]) > 1]


def labels(settings: Sequence[Settings], always: Sequence[str] = ()) -> list[str]:
    """Different for different settings, and empty if all are the same, but for `always`."""
    settings = list(map(_as_spoken, settings))
    rank = {key: index for index, key in enumerate(BARE)}
    keys = list(dict.fromkeys([*always, *differing(settings)]))
    keys.sort(key=lambda key: (key.startswith(MINOR), rank.get(key, len(rank))))
    settings = _without_folders(settings, keys)
    major = [key for key in keys if not key.startswith(MINOR)]
    # Among many keys, a value that most share goes without saying.
    usual = _majorities(settings, major[1:]) if len(major) > MAX_WORDS else {}
    wanted = {*usual, *[key for key in major if key not in usual][:MAX_WORDS]}
    usual = {key: text for key, text in usual.items() if key not in always}
    if {"topology.name", "algorithm.name"} & wanted:
        usual |= PLAIN
    kept: list[str] = []
    for key in keys:
        if key in wanted or _kinds(settings, [*kept, key]) > _kinds(settings, kept):
            kept.append(key)
    names = {key: f"{name}=" * (key not in BARE) for key, name in short_keys(kept).items()}

    def label(one: Settings) -> str:
        values = {key: typed(one[key]) for key in kept if key in one}
        if one.get("algorithm.name") == "allreduce" and "algorithm.name" in values:
            values.pop("topology.name", None)  # it has no choice of graph
        said = {key: text for key, text in values.items() if text != usual.get(key)}
        if "topology.name" not in said and values.get("algorithm.name") == "allreduce":
            said = {"algorithm.name": "allreduce"} | said
        return ", ".join(names[key] + text for key, text in said.items())

    return list(map(label, settings))


def typed(value: Any) -> str:
    """As on the command line, but without a login, since a report gets passed on."""
    return redacted(shown(value))


def _as_spoken(settings: Settings) -> Settings:
    """With choco's compression in its name, as in `choco top_k 0.01`."""
    if settings.get("algorithm.name") != "choco":
        return settings
    rest, words = dict(settings), ["choco"]
    for name, form in COMPRESSION.items():
        if (value := rest.pop(f"algorithm.args.{name}", None)) is not None:
            words.append(form.format(typed(value)))
    return rest | {"algorithm.name": " ".join(words)}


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
