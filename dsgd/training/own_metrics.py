"""The metrics that an algorithm reports about itself."""

import torch

from dsgd.errors import InputError
from dsgd.lookup import blamed_on
from dsgd.problem import Problem
from dsgd.settings import rules
from dsgd.training.cohort import Cohort
from dsgd.training.exchange import Exchange


def algorithm_metrics(problem: Problem, cohort: Cohort, exchange: Exchange) -> dict[str, float]:
    """Each is the mean over all workers. A joint call of all cohorts."""
    if not hasattr(problem.algorithm, "metrics"):
        return {}
    with blamed_on("algorithm.metrics", "the cohort"):
        given = problem.algorithm.metrics(cohort)
        values = {name: torch.as_tensor(own, dtype=torch.float64) for name, own in given.items()}
    for name, own in values.items():
        rules.LABEL.apply("algorithm.metrics", name)
        if own.shape not in ((len(cohort.workers),), (len(cohort.workers), 1)):
            raise InputError(
                f"algorithm.metrics: {name} has shape {[*own.shape]}. Give a number for each row "
                "of the cohort, which may hold only some of the workers."
            )
    totals = exchange.sum(*(own.sum() for own in values.values()))
    means = (float(total) / exchange.total_workers for total in totals)
    return {f"algorithm/{name}": mean for name, mean in zip(values, means, strict=True)}
