"""Which series can be compared, and which are trials of the same method."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dsgd import traffic
from orchestrator.reports.labels import labels, signature
from orchestrator.reports.series import Series, given_settings

ALLREDUCE, LOCAL_SGD, GOSSIP, SILENT = "allreduce", "local_sgd", "gossip", "no_communication"
BASELINES = {ALLREDUCE: "all-reduce", LOCAL_SGD: "local SGD"}
SCORING = ("loss", "eval.max_examples", "eval.batch_norm")
TASK = ("workers", "batch_size", "precision", "model.", "data.", *SCORING)
METHOD = ("algorithm.name", "algorithm.args.", "topology.", "faults.", "control.")
"""Keys in neither tuple are tuned: the optimizer, the steps, and when to gossip."""
NEITHER = ("data.root", "data.lazy", "algorithm.args.gamma", "algorithm.args.momentum")

Task = list[Series]
"""Those that solve the same problem with the same workers."""


@dataclass(frozen=True, eq=False)
class Method:
    label: str
    kind: str
    trials: list[Series]


def is_priced(series: Series) -> bool:
    """Not before its first evaluation, nor in a folder without the counts."""
    needed = {traffic.HOPS, traffic.LINK_BYTES, traffic.COMPUTE, "gossip/bytes", "val/loss"}
    return all(needed <= run.metrics.keys() and len(run.history) for run in series.runs)


def tasks(series: Sequence[Series]) -> dict[str, Task]:
    """By what sets each apart, which is empty text if there is one."""
    found: dict[str, Task] = {}
    for one in series:
        found.setdefault(signature(_part(one.settings, TASK)), []).append(one)
    names = labels([_part(task[0].settings, TASK) for task in found.values()])
    return dict(zip(names, found.values(), strict=True))


def methods(task: Task) -> list[Method]:
    """The baselines first."""
    kinds = {one: _kind(one.settings) for one in task}
    if LOCAL_SGD in kinds.values():  # averaging in every step is then one end of its tuning
        kinds |= {one: LOCAL_SGD for one in task if _only_averages(one.settings)}
    groups: dict[str, list[Series]] = {kind: [] for kind in BASELINES}
    for one, kind in kinds.items():
        name = kind if kind in BASELINES else kind + signature(_part(one.settings, METHOD))
        groups.setdefault(name, []).append(one)
    found = [Method(name, kind, groups.pop(kind)) for kind, name in BASELINES.items()]
    others = list(groups.values())
    found += map(Method, _names(others), (kinds[trials[0]] for trials in others), others)
    return [method for method in found if method.trials]


def _part(settings: Any, keys: tuple[str, ...]) -> dict[str, Any]:
    return {key: v for key, v in settings.items() if key.startswith(keys) and key not in NEITHER}


def _kind(settings: dict[str, Any]) -> str:
    if settings["algorithm.name"] == "allreduce":
        return ALLREDUCE
    averages = settings["algorithm.average_every"] is not None
    if _only_averages(settings) and (averages or settings["algorithm.local_steps"] > 1):
        return LOCAL_SGD
    is_silent = settings["topology.name"] == "disconnected" and not averages
    return SILENT if is_silent else GOSSIP


def _only_averages(settings: dict[str, Any]) -> bool:
    """Whether plain local steps and exact averages are all that it does."""
    graph = settings["topology.name"]
    is_exact = graph == "complete" and settings["topology.weights"] != "lazy"
    is_exact |= graph == "disconnected" and settings["algorithm.average_every"] is not None
    is_plain = settings["algorithm.name"] in ("atc", "awc") and not _is_disturbed(settings)
    return is_exact and is_plain


def _is_disturbed(settings: dict[str, Any]) -> bool:
    has_faults = settings["faults.link_loss"] or settings["faults.absence"]
    return bool(has_faults) or settings["control.t_gamma"] is not None


def _names(groups: Sequence[list[Series]]) -> list[str]:
    """A variant's name if it is just that method, or else the settings."""
    firsts = given_settings([trials[0] for trials in groups])
    parts = [_part(settings, METHOD) for settings in firsts]
    words = labels(parts, always=("topology.name", "algorithm.name"))
    variants = [{one.runs[0].variant for one in trials} for trials in groups]
    uses = Counter(variant for own in variants for variant in own)
    names = []
    for text, (variant, *more) in zip(words, map(list, variants), strict=True):
        is_own = variant and not more and uses[variant] == 1 and variant not in BASELINES.values()
        names.append(str(variant) if is_own else text)
    repeats = Counter(names)
    return [
        name if repeats[name] == 1 else f"{name} ({trials[0].label})"
        for name, trials in zip(names, groups, strict=True)
    ]
