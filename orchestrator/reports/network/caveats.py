"""What a reader must know before trusting a race."""

import math
from collections.abc import Iterable, Iterator

from orchestrator.reports.network.methods import ALLREDUCE, BASELINES, LOCAL_SGD
from orchestrator.reports.network.race import Entrant, Race
from orchestrator.tables import listed

MAX_DOUBT = 0.25
RECIPES = {
    ALLREDUCE: "algorithm=allreduce",
    LOCAL_SGD: "algorithm=atc topology=complete algorithm.local_steps=8",
}


def caveats(race: Race) -> Iterator[str]:
    for kind, name in BASELINES.items():
        if kind in race.baselines:
            yield from _tuning(race.baselines[kind])
        else:
            yield (
                f"There is no {name} run with the same data, partition, model, workers and batch "
                f"size. Run or sweep the same settings with {RECIPES[kind]}, and name both folders."
            )
    timed = [one for one in race.entrants if one.reached]
    if math.isnan(race.terms.target):
        yield "No trial finished, so there is nothing to time."
    elif not timed:
        yield "No method reaches the target. Give an easier network.target, or train for longer."
    elif missed := _names(one for one in race.baselines.values() if not one.reached):
        yield f"The target is not reached by {missed}, so any method that does reach it wins."
    if at_once := _names(one for one in timed if not one.costs["steps"].all()):
        yield f"The target is met before training by {at_once}. Give a harder network.target."
    if coarse := [one for one in timed if one.best.doubt > MAX_DOUBT]:
        yield (
            f"Evaluations are too coarse to resolve the time of {_names(coarse)}: the target may "
            f"have been met up to {max(one.best.doubt for one in coarse):.0%} sooner, which would "
            "move the break-even too. Lower eval.every, or give a harder network.target."
        )
    seeds = {len(trial.series.runs) for one in timed for trial in one.reached}
    if len(seeds) > 1:
        yield "The trials differ in their number of seeds, and one with few may win by luck."
    elif seeds == {1} and len(timed) > 1:
        yield "One seed gives no intervals, so the order and the break-even may be chance."
    free = (one for one in timed if one.costs["steps"].all() and not one.costs["bytes"].all())
    if names := _names(free):
        yield (
            f"The target is met before any message is sent by {names}: what is scored is the "
            "workers' mean model, and forming it is not priced."
        )
    faulty = (one for one in race.entrants if any(_tried(one, "faults.")))
    if race.baselines and (names := _names(faulty)):
        yield f"There are faults in {names}, and none in the baselines."


def _tuning(baseline: Entrant) -> Iterator[str]:
    rates = _tried(baseline, "optimizer.lr")
    best = baseline.best.series.settings["optimizer.lr"]
    if len(rates) == 1:
        yield (
            f"Only one learning rate was tried for {baseline.label}, so it is not tuned and "
            "gossip may look too good. Sweep optimizer.lr."
        )
    elif baseline.reached and best in (min(rates), max(rates)):
        end = "lowest" if best == min(rates) else "highest"
        yield f"The best rate for {baseline.label}, {best:g}, is the {end} tried. Widen the range."
    keys = ("algorithm.local_steps", "algorithm.average_every")
    if baseline.kind == LOCAL_SGD and all(len(_tried(baseline, key)) == 1 for key in keys):
        yield "Only one number of local steps was tried for local SGD. Sweep algorithm.local_steps."


def _tried(entrant: Entrant, prefix: str) -> set[float]:
    settings = (trial.series.settings.items() for trial in entrant.trials)
    return {value for items in settings for key, value in items if key.startswith(prefix)}


def _names(entrants: Iterable[Entrant]) -> str:
    names = [f"“{one.label}”" if "," in one.label else one.label for one in entrants]
    return listed(names) if names else ""
