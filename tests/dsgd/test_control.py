"""Consensus control, against the loop as it is written on paper."""

import logging
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array

from dsgd import InputError
from dsgd.problem import CPU
from dsgd.topology import Topology
from dsgd.training.trainer import Trainer
from tests import user_models
from tests.reference import assert_same, problem_of, run, scalar_problem, trained, untimed

BASE = {"model": "linear", "workers": 8, "eval.every": 1}


def one_peer(workers):
    """Time-varying: no single matrix mixes, and the two in turn do."""
    pairs = np.kron(np.eye(workers // 2), np.full((2, 2), 0.5))
    return Topology(workers, (csr_array(pairs), csr_array(np.roll(pairs, (1, 1), (0, 1)))))


def distance(weights):
    return (weights - weights.mean(0)).square().sum(1).mean().sqrt().item()


def by_the_book(settings, target):
    """An uncontrolled cohort's gradients, with dense mixing and the extra rounds written out."""
    problem = problem_of(BASE, settings, {"control.t_gamma": None})
    cohort, experiment = Trainer(problem, CPU).cohort, problem.experiment
    weights, window = cohort.weights, problem_of(BASE, settings).experiment.control.window(12)
    turn, average, rounds = 0, None, []

    def matrix(offset=0):
        return torch.tensor(problem.topology.dense(turn + offset))

    def too_far(gamma):
        if experiment.control.distance == "exact":
            return distance(weights) > gamma
        period = matrix(1) @ matrix() if problem.topology.period == 2 else matrix()
        theta = (period @ weights - weights).square().sum(1).mean().sqrt()
        return theta > (1 - torch.linalg.matrix_norm(period - 1 / 8, 2)) * gamma

    stride = problem.topology.period if experiment.control.distance == "local" else 1
    for cohort.step in range(12):
        turn = cohort.step  # whatever rounds came before, so that twins meet the same matrices
        gradient = cohort.gradient().rows
        norm = gradient.norm(dim=1).mean().item()
        average = norm if average is None else 0.95 * average + 0.05 * norm
        if experiment.algorithm.name == "awc":
            weights.copy_(matrix() @ weights - cohort.lr * gradient)
        else:
            weights.copy_(matrix() @ (weights - cohort.lr * gradient))
        turn += 1
        if cohort.step + 1 in window:
            before = turn
            while too_far(target(cohort.step, cohort.lr, average)):
                for _ in range(stride):
                    weights.copy_(matrix() @ weights)
                    turn += 1
            rounds.append(turn - before)
    return weights, rounds


TARGETS = {
    "default": ({}, lambda step, lr, average: lr * average / 2),
    "scaled": ({"scale": 0.1}, lambda step, lr, average: lr * average / 10),
    "constant": ({"gamma": 0.01}, lambda *_: 0.01),
    "phases": (
        {"gamma": [0.02, 0.004, 0.001]},
        lambda step, *_: 0.02 if step < 5 else 0.004 if step < 10 else 0.001,
    ),
}


@given(
    st.sampled_from(list(TARGETS)),
    st.sampled_from(["ring", "exponential", "star", "complete", one_peer]),
    st.sampled_from(["awc", "atc"]),
    st.sampled_from(["exact", "local"]),
    st.sampled_from([(0, None), (3, None), (2, 7)]),
    st.booleans(),
)
def test_control_is_the_loop_on_paper(kind, topology, algorithm, measure, window, fast_path):
    control, target = TARGETS[kind]
    control = control | {"t_gamma": window[0], "until": window[1], "distance": measure}
    settings = {"control": control, "topology": topology, "algorithm": algorithm}
    weights, rounds = by_the_book(settings, target)
    trainer = trained(BASE, settings, {"fast_path": fast_path})
    evaluation = trainer.evaluate()
    assert [step.rounds for step in evaluation.controlled] == rounds
    assert_same(trainer.cohort.weights, weights)
    metrics, sent = evaluation.metrics, problem_of(BASE, settings).topology.rows_sent()
    assert (metrics["control/rounds"], metrics["gossip/rounds"]) == (sum(rounds), 12 + sum(rounds))
    assert metrics["gossip/bytes"] == metrics["gossip/rounds"] * sent * 650 * 8


@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize("measure", ["exact", "local"])
@pytest.mark.parametrize("control", [{}, {"gamma": 2e-4}, {"peak_fraction": 0.25}])
def test_the_distance_stays_under_the_target_and_earlier_steps_are_untouched(
    control, measure, precision
):
    settings = BASE | {"model": "mlp", "precision": precision, "steps": 30}
    free = run(settings)
    result = run(settings, {"control": control | {"t_gamma": 8, "distance": measure}})
    assert result.control["step"].tolist() == list(range(9, 31))
    assert result.metrics["control/capped"] == 0 < result.metrics["control/rounds"]
    for row, expected in zip(result.history[:9], untimed(free.history), strict=False):
        assert {name: row[name] for name in expected} == expected
        assert math.isnan(row["control/gamma"])
    for row, gamma in zip(result.history[9:], result.control["gamma"], strict=True):
        assert row["consensus/distance_sq"] <= gamma**2 == row["control/gamma"] ** 2
    assert free.history[9]["consensus/distance_sq"] > result.control["gamma"][0] ** 2


@pytest.mark.parametrize("fast_path", [True, False])
@pytest.mark.parametrize("topology", ["ring", "exponential", one_peer])
def test_extra_rounds_leave_the_mean_unchanged(topology, fast_path):
    settings = BASE | {"topology": topology, "fast_path": fast_path}
    free = trained(settings).cohort.weights
    last_step = trained(settings, {"control": {"t_gamma": 11, "gamma": 1e-6}}).cohort.weights
    assert distance(last_step) <= 1e-6 < distance(free) / 100
    assert_same(last_step.mean(0), free.mean(0), 1e-14)


def test_the_local_estimate_worked_out_by_hand(npz):
    """The ring of four has Θ² = 8 and then 26/9, and a spectral gap of 2/3."""
    control = {"t_gamma": 0, "gamma": 100, "distance": "local"}
    settings = {"workers": 4, "steps": 2, "control": control}
    trainer = Trainer(scalar_problem(npz, np.array([0.0, 6, 12, 18]), np.ones(2), settings), CPU)
    trainer.advance(2)
    evaluation = trainer.evaluate()
    thetas = [step.distance_sq * (2 / 3) ** 2 for step in evaluation.controlled]
    assert thetas == pytest.approx([8, 26 / 9])
    assert evaluation.metrics["control/check_bytes"] == 2 * 8 * 8


def test_targets_relative_to_the_peak_come_from_an_uncontrolled_run():
    settings = BASE | {"optimizer.momentum": 0.5, "model.args": {}}
    free = [row["consensus/distance_sq"] ** 0.5 for row in run(settings).history]
    peaks = [max(free[1:6]) / 4, max(free[6:11]) / 4, None]
    window = {"t_gamma": 2, "until": 7}
    piloted = run(settings, {"control": window | {"peak_fraction": 0.25}})
    assert piloted.control["gamma"] == pytest.approx([peaks[0]] * 3 + [peaks[1]] * 2)
    stated = run(settings, {"control": window | {"gamma": peaks}})
    assert_same(piloted.model.state_dict(), stated.model.state_dict(), 0)
    assert piloted.metrics["gossip/bytes"] == stated.metrics["gossip/bytes"]


@pytest.mark.parametrize("algorithm", ["awc", "atc"])
def test_outside_the_window_workers_can_average_exactly(algorithm):
    control = {"t_gamma": 8, "until": 10, "outside": "average", "gamma": [None] * 3}
    result = run(BASE, {"algorithm": algorithm, "control": control})
    apart = [row["step"] for row in result.history if row["consensus/distance_sq"] > 1e-25]
    assert apart == [9, 10]
    central = run(BASE, {"algorithm": "allreduce"}).history
    losses = [[row["train/loss"] for row in rows[:9]] for rows in (result.history, central)]
    assert losses[0] == pytest.approx(losses[1], abs=1e-12)
    assert result.metrics["gossip/rounds"] == 12
    assert result.metrics["gossip/bytes"] == (2 * 16 + 10 * 14) * 650 * 8


@pytest.mark.parametrize("fast_path", [True, False])
def test_each_step_at_which_the_cap_binds_is_reported(fast_path, caplog):
    control = {"t_gamma": 0, "gamma": [1e-3, 1, 1e-9], "max_rounds": 3}
    with caplog.at_level(logging.WARNING):
        result = run(BASE, {"control": control, "fast_path": fast_path, "eval.every": 12})
    log = result.control
    assert log["step"][log["capped"] == 1].tolist() == [1, 2, 3, 4, 5, 11, 12]
    assert log["rounds"].tolist() == (3 * log["capped"]).tolist()
    assert ((log["distance_sq"] > log["gamma"] ** 2) == log["capped"]).all()
    assert result.metrics["control/capped"] == 7
    assert "at steps 1, 2, 3, 4, 5, 11, 12.\ncontrol.max_rounds is 3." in caplog.text


def swapping(workers):
    """Connected, but its two workers only trade places."""
    return Topology.fixed(csr_array(np.eye(workers)[::-1]))


@pytest.mark.parametrize("topology", ["disconnected", swapping])
def test_a_graph_that_cannot_mix_is_refused(topology):
    with pytest.raises(InputError, match="cannot mix"):
        problem_of({"topology": topology, "workers": 2, "control.t_gamma": 0})


def test_a_diverged_pilot_leaves_the_run_to_diverge(caplog):
    settings = {"data": user_models.least_squares, "optimizer.lr": 1e6, "steps": 200}
    assert run(settings, {"control": {"t_gamma": 0, "peak_fraction": 0.5}}).status == "diverged"
    assert "pilot run diverged" in caplog.text


def test_the_pilot_averages_outside_the_window_too():
    control = {"t_gamma": 5, "until": 10, "outside": "average"}
    free = run(BASE, {"control": control | {"gamma": [None] * 3}}).history
    result = run(BASE, {"control": control | {"peak_fraction": 0.5}})
    peak = max(row["consensus/distance_sq"] for row in free) ** 0.5
    assert result.control["gamma"] == pytest.approx([peak / 2] * 5)
    assert result.metrics["control/rounds"] > 0


@pytest.mark.parametrize("measure", ["exact", "local"])
@pytest.mark.parametrize("gamma", [1e-5, 1e-6])
def test_thousands_of_float32_rounds_keep_the_mean_and_reach_the_target(measure, gamma):
    settings = BASE | {"workers": 32, "steps": 1, "precision": "float32"}
    control = {"t_gamma": 0, "gamma": gamma, "distance": measure, "max_rounds": 10_000}
    mean, rounds = trained(settings).cohort.weights.double().mean(0), []
    for fast_path in (True, False):
        trainer = trained(settings, {"control": control, "fast_path": fast_path})
        metrics = trainer.evaluate().metrics
        assert metrics["consensus/distance_sq"] <= gamma**2 and not metrics["control/capped"]
        assert_same(trainer.cohort.weights.double().mean(0), mean, 5e-8)
        rounds.append(metrics["control/rounds"])
    assert 500 < rounds[0] == pytest.approx(rounds[1], rel=0.02)


def test_a_target_near_the_rounding_holds_for_the_stored_weights():
    settings = {"workers": 32, "precision": "float32", "steps": 30, "optimizer.lr": 1e-5}
    result = run(BASE, settings, {"control": {"t_gamma": 0, "gamma": 5e-7}})
    assert result.metrics["control/capped"] == 0 < result.metrics["control/rounds"]
    assert max(row["consensus/distance_sq"] for row in result.history) <= 5e-7**2


@pytest.mark.parametrize("fast_path", [True, False])
def test_a_target_below_the_rounding_is_reported_and_does_not_use_up_the_cap(fast_path, caplog):
    settings = {"precision": "float32", "steps": 2, "fast_path": fast_path}
    result = run(BASE, settings, {"control": {"t_gamma": 0, "gamma": 1e-12}})
    assert result.metrics["control/capped"] == 2 and result.control["rounds"].max() < 100
    assert "below the rounding of the weights" in caplog.text


def test_the_adaptive_target_follows_the_optimizers_whole_step():
    """Adam's first step moves each weight that has a gradient by η."""
    settings = {"optimizer": {"name": "adam", "eps": 1e-14}, "steps": 1, "control.t_gamma": 0}
    assert run(BASE, settings).control["gamma"] == pytest.approx([0.001 * 650**0.5 / 2])


@pytest.mark.parametrize(
    ("control", "message"),
    [
        ({"gamma": 0.1}, "have no effect"),
        ({"t_gamma": 1}, "none is controlled"),
        ({"t_gamma": 5, "gamma": [0.1, None, None]}, "none is controlled"),
        ({"t_gamma": 0, "peak_fraction": 25}, "write 0.25"),
    ],
)
def test_control_that_never_applies_says_so(control, message, caplog):
    with caplog.at_level(logging.WARNING):
        assert run(BASE, {"control": control}).metrics["gossip/rounds"] == 12
    assert message in caplog.text
