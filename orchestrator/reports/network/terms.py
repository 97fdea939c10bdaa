"""Choosing the network and the target where the user names none."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from decimal import ROUND_FLOOR, Decimal
from typing import Any

from dsgd import traffic
from dsgd.settings.communication import NetworkSettings
from orchestrator.reports.network.methods import BASELINES, Method
from orchestrator.reports.network.pricing import ACCURACY, LOSS, Terms, merit
from orchestrator.reports.series import Series

LINKS = ("gbps", "latency_ms", "step_ms")
SHARE = 3 / 4
"""Of the methods, which reach a target that the report chose."""


def own_networks(series: Sequence[Series], given: Mapping[str, Any]) -> list[NetworkSettings]:
    """The runs' networks with the given keys in place of theirs, the commonest first."""
    own = ({key: one.settings[f"network.{key}"] for key in LINKS} | {**given} for one in series)
    found = Counter(tuple(keys.items()) for keys in own)
    return [NetworkSettings(**dict(keys)) for keys, _ in found.most_common()]


def terms_for(methods: Sequence[Method], network: NetworkSettings) -> tuple[Terms, str]:
    """And where the target is from: `given`, `runs` or `chosen`."""
    series = [one for method in methods for one in method.trials]
    metric = ACCURACY if ACCURACY in series[0].runs[0].metrics else LOSS
    own = Counter(filter(None, (one.settings["network.target"] for one in series)))
    if network.target is not None:
        target, origin = network.target, "given"
        if metric == ACCURACY:
            network.check_as_accuracy()
    elif own:
        target, origin = own.most_common(1)[0][0], "runs"
    else:
        target, origin = _common_target(methods, metric), "chosen"
    step_ms = _step_ms(series) if network.step_ms == "auto" else network.step_ms
    links = {"gbps": network.gbps, "latency_ms": network.latency_ms, "step_ms": step_ms}
    return Terms(**links, metric=metric, target=target), origin


def _step_ms(series: Sequence[Series]) -> float:
    """One for all, or a run on a GPU would beat the same run on a CPU."""
    runs = (run for one in series for run in one.runs if run.history.index[-1])
    run = min(runs, key=lambda run: run.settings["network.step_ms"] != "auto", default=None)
    if run is None:
        return 0.0
    return float(1e3 * run.history[traffic.COMPUTE].iloc[-1] / run.history.index[-1])


def _common_target(methods: Sequence[Method], metric: str) -> float:
    """The hardest of two digits that the baselines and most methods reach. NaN if none finished."""
    bests = {method: max(merit(one, metric) for one in method.trials) for method in methods}
    bests = {method: best for method, best in bests.items() if math.isfinite(best)}
    if not bests:
        return math.nan
    most = sorted(bests.values(), reverse=True)[math.ceil(SHARE * len(bests)) - 1]
    level = Decimal(repr(min([most, *(b for m, b in bests.items() if m.kind in BASELINES)])))
    rounded = float(level.quantize(Decimal(1).scaleb(level.adjusted() - 1), ROUND_FLOOR))
    return rounded if metric == ACCURACY else -rounded
