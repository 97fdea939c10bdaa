"""`sweep --dry-run`: check every point, and estimate the cost, without training or writing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dsgd import lookup, memory
from dsgd.data.cache import DataCache
from orchestrator import dry_run
from orchestrator.session import check_devices
from orchestrator.sweeps.checks import checked_problems, said_once
from orchestrator.sweeps.division import Division, Needs
from orchestrator.sweeps.table import headline
from tune_spaces import SearchSpace
from tune_spaces.points import Point
from tune_spaces.searches import search_of


@dataclass(frozen=True)
class Plan:
    trials: list[dict[str, Any]]
    """Each one's params. Empty under Optuna, which chooses as it goes."""
    layout: str
    seconds: float | None
    """Without early stopping, start-up or control's extra rounds. None for absent GPUs."""
    memory_bytes: int
    control: bool


@said_once()
def estimate(space: SearchSpace, points: Sequence[Point]) -> Plan:
    check_devices(points[0].experiment, on_ray=True)
    search, cache = search_of(space, points), DataCache()
    largest, needs = 0, Needs()
    for problem, _ in checked_problems(space, points, cache):
        largest = max(largest, memory.own_bytes(problem))
        needs.add(problem)
    cluster = dry_run.surveyed(points[0].experiment)
    division = Division(cluster, space.concurrent_trials, search.at_once, largest, needs)
    (at_once, layouts), times, peaks = division.plan(points), [], []
    # Prepared again, since the division needs all problems, which may not fit in memory together.
    for problem, alike in checked_problems(space, points, cache):
        problem, runs = division.sharing(problem), division.at_once(problem.experiment)
        layout = division.layout(problem.experiment)
        one = dry_run.seconds(problem, layout)
        times.append(one and one * len(alike) / runs)
        waiting = min(memory.waiting_bytes(problem), memory.shelf_budget(problem))
        processes = (layout.actors + (layout.actors > 1)) * memory.PROCESS_BYTES
        shared = memory.state_bytes(problem) - memory.own_bytes(problem) + memory.PROCESS_BYTES
        peaks.append(shared + runs * (memory.own_bytes(problem) + waiting + processes))
    repeats = len(space.trial_seeds) * search.most / len(points)
    return Plan(
        trials=[] if space.search == "optuna" else [lookup.plain(p.params) for p in points],
        layout=headline(space, search.most, at_once, layouts),
        seconds=None if None in times else repeats * sum(filter(None, times)),
        memory_bytes=int(max(peaks)),
        control=any(point.experiment.control.is_on for point in points),
    )
