"""Comparing each twin with the base run, inside the cohorts."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from dsgd.models.attributes import preserved_attributes
from dsgd.problem import Problem
from dsgd.stability.gaussian import Differences, GaussianCheck
from dsgd.stability.twins import MEASURES
from dsgd.theory.constants import Spread, spread
from dsgd.training.evaluation import Evaluator
from dsgd.training.exchange import Exchange
from dsgd.training.replicas import BASE, Replicas
from dsgd.training.rows import column_blocks


@dataclass(frozen=True)
class TwinReadings:
    values: dict[str, np.ndarray]
    """For each twin: the `MEASURES`, and its totals of control."""
    probe_differences: np.ndarray | None
    """[twins, probes]: the base's loss minus the twin's. Only at the last step."""
    spread: Spread | None
    gaussian: GaussianCheck | None


def measure_twins(
    problem: Problem, replicas: Replicas, evaluator: Evaluator, exchange: Exchange
) -> TwinReadings:
    """A joint call of all cohorts. A twin that has not parted from the base run scores 0."""
    experiment, pairs, cohort = problem.experiment, problem.pairs, replicas.cohort
    assert pairs is not None
    replicas.enter(BASE)
    step, twins, tally = cohort.step, len(pairs.positions), replicas.controller.tally
    parted = np.flatnonzero(pairs.forks < step)
    values = {name: np.zeros(twins) for name in MEASURES}
    values["control_rounds"] = np.full(twins, tally.rounds)
    values["control_capped"] = np.full(twins, tally.capped)
    last = step == experiment.steps
    differences = np.zeros((twins, len(pairs.probes)), np.float32) if last else None
    total = cohort.scratch().zero_() if experiment.stability.bounds else None
    squares = np.zeros(len(cohort.workers))
    layer = Differences(problem, cohort.models.layout) if experiment.stability.gaussian else None

    base = partial(replicas.waiting_weights, BASE)  # if on disk, it is mapped only while in use
    untouched = partial(preserved_attributes, *problem.user_objects)

    def losses(examples: np.ndarray) -> tuple[np.ndarray, list[float]]:
        """The consensus model's, on the probes and on these training examples."""
        with untouched():
            evaluator.load_consensus()
            on_probes, on_examples = evaluator.probe_losses(), []
            for example in examples:
                with untouched():
                    on_examples.append(float(evaluator.training_loss(example)))
        return on_probes, on_examples

    if len(parted):
        base_on_probes, base_on_removed = losses(pairs.positions[parted])
    for number, twin in enumerate(parted.tolist()):
        replicas.enter(twin)
        own_squares, sums = _differences(base(), cohort.weights, total)
        squares += own_squares.cpu().numpy()
        all_squares, sums = exchange.sum(own_squares.sum(), sums)
        values["distributed"][twin] = float(all_squares) / experiment.workers
        values["consensus"][twin] = float(sums.square().sum()) / experiment.workers**2

        on_probes, (on_removed,) = losses(pairs.positions[[twin]])
        values["hypothesis"][twin] = np.abs(base_on_probes - on_probes).mean()
        values["gap"][twin] = on_removed - base_on_removed[number]
        values["control_rounds"][twin] = replicas.controller.tally.rounds
        values["control_capped"][twin] = replicas.controller.tally.capped
        if differences is not None:
            differences[twin] = base_on_probes - on_probes
        if layer is not None:
            layer.add(np.concatenate(exchange.gather([layer.sample(base(), cohort.weights)])))

    found = None if total is None else _spread(total, squares, values["consensus"], exchange)
    return TwinReadings(values, differences, found, layer.check() if layer else None)


def _differences(base: Tensor, twin: Tensor, total: Tensor | None) -> tuple[Tensor, Tensor]:
    """‖Δ_k‖² of each worker, and Σ_k Δ_k, in float64. Δ is also added to `total`."""
    squares, sums = twin.new_zeros(len(twin), dtype=torch.float64), []
    for block in column_blocks(twin):
        difference = base[:, block].to(twin.device) - twin[:, block]
        if total is not None:
            total[:, block] += difference
        difference = difference.double()
        sums.append(difference.sum(0))
        squares += difference.square_().sum(1)
    return squares, torch.cat(sums)


def _spread(
    total: Tensor, squares: np.ndarray, consensus: np.ndarray, exchange: Exchange
) -> Spread:
    twins, workers = len(consensus), exchange.total_workers
    own, sums = _differences(total, total.new_zeros(1, 1).expand_as(total), None)
    parts = exchange.gather([np.stack([own.cpu().numpy() / twins**2, squares / twins])])
    mean_sq, second_moment = np.concatenate(parts, axis=1)
    consensus_mean_sq = float(exchange.sum(sums)[0].square().sum()) / (twins * workers) ** 2
    return spread(
        mean_sq, second_moment, consensus_mean_sq, consensus.mean(), twins, total.shape[1]
    )
