"""Calling the algorithm, with what the schedule and the faults make of each step."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch

from dsgd.problem import Problem
from dsgd.training.cohort import Cohort
from dsgd.training.faults import Mask, absent_workers
from dsgd.training.gossip import Gossip
from dsgd.training.links import Links


def take_step(problem: Problem, cohort: Cohort, links: Links, averages: bool = False) -> None:
    """The step ends in an exact average if the schedule says so, or the caller does."""
    settings, step = problem.experiment.algorithm, cohort.step
    interval = _link_interval(problem)
    if settings.average_every and (step + 1) % settings.average_every == 0:
        averages, interval = True, settings.average_every
    gossips = (step + 1) % settings.local_steps == 0 and not averages
    absent = None if averages else absent_workers(problem.experiment, step)
    links.begin(step, step // settings.local_steps * settings.rounds, absent)
    rounds = settings.rounds * gossips
    gossip = Gossip(links, cohort.models.layout, rounds, averages, interval)
    with nullcontext() if absent is None else _standing_still(cohort, absent):
        problem.algorithm.step(cohort, gossip)
    if averages:
        # An update may follow the mixing. On real machines, the one all-reduce would come last.
        before = links.traffic
        links.average(cohort.weights)
        if any(rows is cohort.weights for rows in gossip.sent):
            links.traffic = before


def _link_interval(problem: Problem) -> float:
    settings, faults = problem.experiment.algorithm, problem.experiment.faults
    up = (1 - faults.link_loss) * (1 - faults.absence) ** 2
    return settings.local_steps * max(1, problem.topology.period / settings.rounds) / up


@contextmanager
def _standing_still(cohort: Cohort, absent: Mask) -> Iterator[None]:
    """These workers end the step with all that they carried into it, whatever the algorithm."""
    own = absent[cohort.workers.start : cohort.workers.stop]
    rows = torch.from_numpy(own.nonzero()[0]).to(cohort.weights.device)
    kept = {name: tensor[rows] for name, tensor in cohort.tensors().items()}
    yield
    for name, tensor in cohort.tensors().items():
        tensor[rows] = kept.get(name, 0)
