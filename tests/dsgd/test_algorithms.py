import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import cross_entropy

from dsgd.problem import CPU
from dsgd.training.trainer import Trainer
from tests import user_models
from tests.reference import (
    assert_same,
    batches_of,
    dense_reference,
    problem_of,
    stacked,
    torch_optimizer,
    trained,
)

OPTIMIZERS = [
    {"name": "sgd"},
    {"momentum": 0.9, "weight_decay": 0.01},
    {"momentum": 0.8, "nesterov": True, "clip_norm": 0.5, "schedule": "cosine", "warmup": 3},
    {"name": "adam", "lr": 0.01, "weight_decay": 0.01},
    {"name": "adamw", "lr": 0.01, "weight_decay": 0.1, "betas": [0.8, 0.9], "clip_norm": 1},
]


@pytest.mark.parametrize("fast_path", [True, False])
@pytest.mark.parametrize(
    ("algorithm", "weights", "distances"),
    [
        ("awc", [[0, 3, 6, 9], [4, 9 / 2, 9, 19 / 2]], [45 / 4, 101 / 16]),
        ("atc", [[4, 3, 6, 5], [6, 31 / 6, 25 / 3, 15 / 2]], [5 / 4, 221 / 144]),
    ],
)
def test_the_trajectories_worked_out_by_hand(npz, algorithm, weights, distances, fast_path):
    """A ring of four with f_k = ½(w − z_k)², z = (0, 6, 12, 18) and η = ½, from 0."""
    data = {"name": npz(np.ones(4), np.array([0.0, 6, 12, 18])), "partition": "contiguous"}
    problem = problem_of(
        {"workers": 4, "batch_size": 1, "data": data, "data.normalize": False},
        {"model": user_models.zero_scalar, "loss": user_models.half_square},
        {
            "optimizer": {"lr": 0.5, "milestones": []},
            "algorithm": algorithm,
            "fast_path": fast_path,
        },
    )
    trainer = Trainer(problem, CPU)
    for expected, distance, mean in zip(weights, distances, [9 / 2, 27 / 4], strict=True):
        trainer.advance(1)
        assert trainer.cohort.weights[:, 0].tolist() == pytest.approx(expected, abs=1e-12)
        assert trainer.evaluate().metrics["consensus/distance_sq"] == pytest.approx(distance)
        assert trainer.consensus_state()["0.weight"].item() == pytest.approx(mean)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("algorithm", ["awc", "atc"])
@pytest.mark.parametrize("model", ["mlp", user_models.Odd, user_models.Branching])
def test_workers_match_the_dense_reference(model, algorithm, optimizer):
    settings = {"model": model, "algorithm": algorithm, "optimizer": optimizer}
    assert_same(trained(settings).worker_parameters(), dense_reference(settings))


@given(
    st.sampled_from(["ring", "grid", "torus", "exponential", "star", "complete", "disconnected"]),
    st.integers(1, 12),
    st.sampled_from(["awc", "atc"]),
    st.sampled_from(["reshuffle", "incremental", "random"]),
)
def test_any_graph_matches_the_dense_reference(topology, workers, algorithm, sampling):
    settings = {"topology": topology, "workers": workers, "algorithm": algorithm}
    settings |= {"model": "linear", "steps": 4, "data.sampling": sampling}
    assert_same(trained(settings).worker_parameters(), dense_reference(settings))


def centralized(settings):
    """One module under torch.optim, on the mean of the workers' losses."""
    problem = problem_of(settings)
    model, options = problem.network.module.train(), problem.experiment.optimizer
    optimizer = torch_optimizer(model, options)
    for step, batches in enumerate(batches_of(problem)):
        optimizer.zero_grad()
        torch.stack([cross_entropy(model(x), y) for x, y in batches]).mean().backward()
        if options.clip_norm:
            torch.nn.utils.clip_grad_norm_(model.parameters(), options.clip_norm)
        optimizer.param_groups[0]["lr"] = options.lr_at(step, problem.experiment.steps)
        optimizer.step()
    return stacked([model] * problem.experiment.workers)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("algorithm", ["awc", "atc", "allreduce"])
def test_one_worker_is_torch_optim(algorithm, optimizer):
    settings = {"workers": 1, "algorithm": algorithm, "optimizer": optimizer}
    assert_same(trained(settings).worker_parameters(), centralized(settings))


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("model", [user_models.Odd, user_models.Branching])
def test_allreduce_is_centralized_training(model, optimizer):
    settings = {"workers": 2, "model": model, "algorithm": "allreduce", "optimizer": optimizer}
    assert_same(trained(settings).worker_parameters(), centralized(settings))


def test_on_the_complete_graph_atc_is_centralized_and_awc_is_not():
    settings = {"topology": "complete", "optimizer": OPTIMIZERS[1]}
    expected = centralized(settings)
    assert_same(trained(settings, {"algorithm": "atc"}).worker_parameters(), expected)
    with pytest.raises(AssertionError):
        assert_same(trained(settings, {"algorithm": "awc"}).worker_parameters(), expected, 1e-4)


@pytest.mark.parametrize(
    ("settings", "rows"),
    [
        ({"topology": "ring"}, 16),
        ({"topology": "exponential"}, 24),
        ({"topology": "star"}, 14),
        ({"topology": "disconnected"}, 0),
        ({"topology": "complete"}, 14),
        ({"algorithm": "allreduce"}, 14),
    ],
)
def test_bytes_are_what_separate_machines_would_send(settings, rows):
    metrics = trained({"workers": 8, "steps": 3, "model": "linear"}, settings).evaluate().metrics
    assert metrics["gossip/rounds"] == 3
    assert metrics["gossip/bytes"] == 3 * rows * 650 * 8


def test_a_users_algorithm_has_state_and_can_gossip_it():
    class Tracking:
        def step(self, cohort, gossip):
            tracker, previous = cohort.state("tracker"), cohort.state("previous")
            gradient = cohort.gradient().rows
            gossip.mix(tracker)
            tracker += gradient - previous
            previous.copy_(gradient)
            gossip.mix(cohort.weights)
            cohort.weights -= cohort.lr * tracker

    cohort = trained({"algorithm": Tracking, "model": "linear"}).cohort
    assert cohort.state("tracker").norm() > 0
    assert_same(cohort.state("tracker").mean(0), cohort.state("previous").mean(0))
