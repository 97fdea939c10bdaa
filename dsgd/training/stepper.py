"""Calling the algorithm, with what the schedule and the faults make of each step."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch

from dsgd.problem import Problem
from dsgd.training.cohort import Cohort
from dsgd.training.faults import Mask, absent_workers
from dsgd.training.gossip import Gossip, link_interval
from dsgd.training.links import Links


def take_step(problem: Problem, cohort: Cohort, links: Links, averages: bool = False) -> None:
    """The step ends in an exact average if the schedule says so, or the caller does."""
    settings, step = problem.experiment.algorithm, cohort.step
    interval = link_interval(problem.experiment, problem.topology)
    if settings.average_every and (step + 1) % settings.average_every == 0:
        averages, interval = True, settings.average_every
    absent = None if averages else absent_workers(problem.experiment, step)
    turns = settings.turns_at(step)
    links.begin(step, turns.start, absent)
    rounds = 0 if averages else len(turns)
    gossip = Gossip(links, cohort.models.layout, rounds, averages, interval)
    with nullcontext() if absent is None else _standing_still(cohort, absent):
        problem.algorithm.step(cohort, gossip)
    if averages:
        # An update may follow the mixing. On real machines, the one all-reduce would come last.
        before = links.traffic
        links.average(cohort.weights)
        if cohort.weights.shape[1] in gossip.widths:
            links.traffic = before


@contextmanager
def _standing_still(cohort: Cohort, absent: Mask) -> Iterator[None]:
    """These workers end the step with all that they carried into it, whatever the algorithm."""
    own = absent[cohort.workers.start : cohort.workers.stop]
    rows = torch.from_numpy(own.nonzero()[0]).to(cohort.weights.device)
    kept = {name: tensor[rows] for name, tensor in cohort.tensors().items()}
    yield
    for name, tensor in cohort.tensors().items():
        tensor[rows] = kept.get(name, 0)
