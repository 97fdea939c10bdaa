"""What the expressions of Zhu et al. 2022 assume, checked against a run."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from dsgd import lookup
from dsgd.memory import parameter_count
from dsgd.problem import Problem
from dsgd.stability.layers import named_layer
from dsgd.theory.extremes import Extremes

OF_THE_RUN = ("theorem1", "corollary2", "theorem4", "corollary5")
"""Lemma 3 is evaluated on the measured stability, so it assumes nothing about the training."""
MAX_CORRELATION = 0.1
MAX_KS_DISTANCE = 0.05
MAX_MISFIT = 2
"""The paper has no thresholds for these assumptions. These are ours."""


@dataclass(frozen=True)
class Condition:
    name: str
    holds: bool
    assumed: str
    found: str
    needed_by: tuple[str, ...] = OF_THE_RUN


def of_the_setup(problem: Problem) -> list[Condition]:
    """Those that are known before training. Call it before the weights change."""
    experiment, optimizer = problem.experiment, problem.experiment.optimizer
    symmetric = problem.topology.period == 1 and problem.topology.is_symmetric
    extras = {
        lookup.describe(experiment.algorithm.name): experiment.algorithm.name != "awc",
        optimizer.name: optimizer.name != "sgd",
        "momentum": optimizer.momentum,
        "weight decay": optimizer.weight_decay,
        "clipping": optimizer.clip_norm,
        **dict.fromkeys(experiment.algorithm.scheduled + experiment.faults.active, True),
    }
    departures = ", ".join(name for name, departs in extras.items() if departs)
    sampling, size = experiment.data.sampling, experiment.batch_size
    largest = max(float(p.detach().abs().max()) for p in problem.network.trainable.values())
    topology = lookup.describe(experiment.topology.name)
    data = experiment.data
    unlike = {
        data.partition: data.partition not in ("iid", "contiguous"),
        "label noise": data.label_noise,
        "random transforms": problem.is_augmented(),
    }
    skews = ", ".join(name for name, departs in unlike.items() if departs)
    return [
        Condition("iid_examples", not skews, "one distribution for all examples", skews or "one"),
        Condition("symmetric_matrix", symmetric, "one symmetric matrix P", topology),
        Condition("plain_awc", not departures, "W ← PW − ηG", departures or "awc"),
        Condition(
            "one_random_example",
            sampling.startswith("random") and size == 1 and not experiment.data.reshuffled_epochs,
            "one random example a step",
            f"batches of {size}, {sampling}",
        ),
        Condition("zero_start", not largest, "weights start at 0", f"up to {largest:.3g}"),
    ]


def of_the_run(
    problem: Problem,
    rates: np.ndarray,
    metrics: Mapping[str, float],
    extremes: Extremes,
    least_loss: float,
) -> Iterator[Condition]:
    """After `len(rates)` steps. A statistic that is undefined fails no condition."""
    workers, steps = problem.experiment.workers, len(rates)
    smoothness, alpha, growth, mu0, correlation = (
        metrics[f"theory/{name}"] for name in ("L", "alpha", "C", "mu0", "correlation")
    )
    high, low = (float(rates.max()), float(rates.min())) if steps else (0.0, 0.0)
    rises = int((np.diff(rates) > 0).sum())
    ks_distance, consensus = metrics["gaussian/worker_ks_distance"], metrics["stability/consensus"]
    coordinates = sum(
        problem.network.trainable[name].numel() for name in named_layer(problem).parameters
    )
    ks_limit = MAX_KS_DISTANCE + 1 / math.sqrt(coordinates)  # a small sample is far by chance
    size = workers * parameter_count(problem) * mu0 * mu0
    limit = (1 - 2 / workers) / (2 * smoothness) if smoothness else math.inf

    everything = ("lemma3", "lemma3_tight", *OF_THE_RUN)
    yield Condition(
        "nonnegative_loss", not least_loss < 0, "f ≥ 0", f"{least_loss:.3g}", everything
    )
    yield Condition(
        "power_law",
        not metrics["theory/L_misfit"] > MAX_MISFIT,
        "gradients change as L‖w − v‖^α",
        f"jumps of {metrics['theory/L_misfit']:.3g}× that",
        everything,
    )
    yield Condition("non_increasing_rate", not rises, "η never rises", f"{rises} rises")
    yield Condition(
        "gaussian_differences",
        not ks_distance > ks_limit,
        f"Gaussian Δ (KS distance ≤ {ks_limit:.2g})",
        f"{ks_distance:.3g}",
    )
    yield Condition(
        "independent_workers",
        not abs(correlation) > MAX_CORRELATION,
        f"independent Δ (correlation ≤ {MAX_CORRELATION})",
        f"{correlation:.3g} across the twins",
    )
    yield Condition(
        "large_differences",
        alpha == 1 or size >= 1,
        "m·d·μ₀² ≥ 1, or α = 1",
        f"{size:.3g}, with α = {alpha:g}",
    )
    yield Condition(
        "constant_rate",
        high == low,
        "constant η",
        f"{low:.3g} to {high:.3g}",
        ("corollary2", "theorem4", "corollary5"),
    )
    yield Condition(
        "small_rate",
        high <= limit,
        f"η ≤ (1 − 2/m)/(2L) = {limit:.3g}",
        f"{high:.3g}",
        ("corollary2", "theorem4"),
    )
    yield Condition(
        "small_stability",
        consensus <= 1,
        "ε_c² ≤ 1",
        f"{consensus:.3g}",
        ("lemma3", "theorem4", "corollary5"),
    )
    yield Condition("smooth_loss", alpha == 1, "α = 1", f"{alpha:g}", ("corollary5",))
    yield Condition(
        "contraction",
        growth == 0 or (growth < 1 and steps >= -growth / (2 * math.log(growth))),
        "C < 1 and T ≥ −C/(2 ln C)",
        f"C = {growth:.3g}, T = {steps}",
        ("corollary5",),
    )
    before, after, gamma_sq = extremes.least_sq_before, extremes.peak_sq_after, extremes.gamma_sq
    yield Condition(
        "distance_regimes",
        after <= gamma_sq <= before,
        f"Ξ² ≥ Γ² = {gamma_sq:.3g} up to t_Γ, then below",
        f"down to {before:.3g}, then up to {after:.3g}",
        ("corollary5",),
    )
