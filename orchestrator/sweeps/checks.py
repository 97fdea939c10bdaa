"""Trying every point of a sweep as a run would, before the first trial starts."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from dsgd import lookup, traffic
from dsgd.data.cache import DataCache
from dsgd.errors import InputError, suggest
from dsgd.preparation import prepare
from dsgd.problem import CPU, Problem
from dsgd.stability.twins import MEASURES
from dsgd.synthetic.solvable import Solvable
from dsgd.training.cohort import Cohort
from dsgd.training.exchange import Exchange
from dsgd.training.own_metrics import algorithm_metrics
from tune_spaces import SearchSpace
from tune_spaces.points import Point, blamed_on_point


def checked_problems(
    space: SearchSpace, points: Sequence[Point], cache: DataCache
) -> Iterator[tuple[Problem, list[Point]]]:
    """A problem for each set of points that differ only in the optimizer's numbers."""
    alike = defaultdict(list)
    for point in points:
        settings, optimizer = point.experiment.to_dict(), point.experiment.optimizer
        settings["optimizer"] = optimizer.name, optimizer.momentum > 0, optimizer.drops
        alike[lookup.identity(settings)].append(point)
    for group in alike.values():
        with blamed_on_point(group[0].params):
            problem = prepare(group[0].experiment, cache)
            mode_of(space, problem)
        yield problem, group
    prepare(points[0].experiment, cache)  # each trial must be able to build a model of its own


def mode_of(space: SearchSpace, problem: Problem) -> str:
    modes = rankable(problem)
    if space.metric.startswith("algorithm/"):
        alone = Exchange([range(1)])
        modes |= dict.fromkeys(algorithm_metrics(problem, Cohort(problem, range(1), CPU), alone))
    if space.metric == traffic.TO_TARGET and space.metric not in modes:
        raise InputError(f"metric: {space.metric} needs network.target, such as 0.95.")
    if space.metric not in modes:
        needs = {"stability": "stability.twins", "workers": "eval.workers"}
        key = needs.get(space.metric.partition("/")[0])
        hint = suggest(space.metric, modes) or f" Use one of {', '.join(modes)}."
        if key and not any(name.startswith(space.metric.partition("/")[0]) for name in modes):
            hint = f" It needs {key}."
        raise InputError(f"metric: a trial has no {space.metric} to rank by.{hint}")
    if not (mode := space.mode or modes[space.metric]):
        raise InputError(f"mode: say whether {space.metric} is best at its min or its max.")
    return mode


def rankable(problem: Problem) -> dict[str, str | None]:
    """The metrics that can rank the problem's runs, each with its better end if that is known."""
    experiment = problem.experiment
    scores = {"loss": "min"} | ({"accuracy": "max"} if problem.objective.scoring else {})
    lowest = ["generalization/gap", "consensus/distance_sq", "gossip/rounds", "gossip/bytes"]
    lowest += [traffic.SECONDS] + [traffic.TO_TARGET] * bool(experiment.network.target)
    lowest += [f"stability/{name}" for name in MEASURES if experiment.stability.twins]
    if isinstance(problem.network.module, Solvable) and problem.solutions is not None:
        lowest.append(problem.network.module.metric)
    modes: dict[str, str | None] = {}
    for split in ("val", "train"):
        modes |= {
            f"{split}/{k}": v for k, v in (scores | dict.fromkeys(experiment.metrics)).items()
        }
        for kind in ("mean", "worst") * experiment.eval.workers:
            modes |= {f"workers/{split}_{name}_{kind}": mode for name, mode in scores.items()}
    return (
        modes | dict.fromkeys([*lowest, "time/seconds"], "min") | {"time/steps_per_second": "max"}
    )


@contextmanager
def said_once() -> Iterator[None]:
    """What preparing a problem has to say would otherwise be said for every trial and seed."""
    said = set()

    def is_new(record: logging.LogRecord) -> bool:
        new = record.getMessage() not in said
        said.add(record.getMessage())
        return new

    names = [name for name in logging.root.manager.loggerDict if name.startswith("dsgd.")]
    for name in names:
        logging.getLogger(name).addFilter(is_new)
    try:
        yield
    finally:
        for name in names:
            logging.getLogger(name).removeFilter(is_new)
