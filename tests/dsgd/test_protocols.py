"""The options that the papers' protocols need: starts, statistics, rates, rounds and estimates."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from dsgd import Experiment, InputError
from dsgd.problem import CPU
from dsgd.training.trainer import Trainer
from tests import user_models
from tests.reference import assert_same, batches_of, problem_of, run, trained, untimed


def starts(*layers):
    return Trainer(problem_of(*layers), CPU).worker_parameters()


def test_workers_start_differently_only_where_the_model_draws():
    def fixed_body():
        model = nn.Sequential(nn.Flatten(), nn.Linear(64, 8), nn.Linear(8, 10))
        nn.init.constant_(model[1].weight, 0.01)
        return model

    same, apart = (starts({"model": fixed_body, "model.start": s}) for s in ("same", "different"))
    assert_same(apart["1.weight"], same["1.weight"], 0)
    assert_same(apart["2.weight"][0], same["2.weight"][0], 0)
    assert len(apart["2.weight"].flatten(1).unique(dim=0)) == 5
    assert not any(rows.any() for rows in starts({"model.start": "zeros"}).values())
    built = fixed_body()
    with pytest.raises(InputError, match="gives every worker the same weights"):
        problem_of({"model": lambda: deepcopy(built), "model.start": "different"})


def test_a_model_chooses_its_start_from_the_data(npz):
    class AtTheMean(nn.Linear):
        def __init__(self):
            super().__init__(1, 1)

        def start_from(self, inputs, targets):
            self.bias.fill_(targets.mean())

    data = npz(np.ones((10, 1)), np.arange(10.0), x_test=np.ones((5, 1)), y_test=np.ones(5))
    changes = {"model": AtTheMean, "data": {"name": data, "partition": "contiguous"}}
    assert starts(changes)["bias"].ravel().tolist() == [4.5] * 5
    assert starts(changes, {"independent": True})["bias"].ravel().tolist() == [
        0.5,
        2.5,
        4.5,
        6.5,
        8.5,
    ]


def test_each_repeat_is_scored_on_its_own_shard():
    changes = {"independent": True, "metrics": {"examples": lambda outputs, _: len(outputs)}}
    result, problem = run(changes), problem_of(changes)
    weights, module = trained(changes).worker_parameters(), problem.network.module
    assert_same(result.model.state_dict(), {name: rows[0] for name, rows in weights.items()})
    losses = []
    for k, shard in enumerate(problem.shards):
        module.load_state_dict({name: rows[k] for name, rows in weights.items()})
        inputs, targets = problem.batches("train").take(shard)
        losses.append(cross_entropy(module(inputs), targets).item())
    assert result.repeats["train/loss"][-5:] == pytest.approx(losses)
    assert result.metrics["train/loss"] == pytest.approx(np.mean(losses))
    assert (result.metrics["val/examples"], result.metrics["gossip/bytes"]) == (72, 0)


def test_the_consensus_model_can_have_the_first_workers_statistics():
    changes = {"model": user_models.normed, "eval.batch_norm": "first_worker"}
    result, buffers = (
        run(changes, {"eval.example_losses": True}),
        trained(changes).cohort.models.buffers,
    )
    assert_same(dict(result.model.named_buffers()), {k: rows[0] for k, rows in buffers.items()}, 0)
    inputs, targets = problem_of(changes).batches("train").take(result.examples["example"])
    losses = cross_entropy(result.model(inputs), targets, reduction="none").detach().numpy()
    assert len(losses) == 1437
    assert_same(result.examples["loss"], losses)
    assert result.metrics["train/loss"] == pytest.approx(losses.mean())


def test_the_batch_loss_is_the_mean_of_the_steps_since_the_last_evaluation():
    changes = {"optimizer.lr": 0, "eval": {"every": 8, "batch_loss": True}}
    problem = problem_of(changes)
    module = problem.network.module
    losses = [[cross_entropy(module(x), y).item() for x, y in step] for step in batches_of(problem)]
    expected = [np.nan, np.mean(losses[:8]), np.mean(losses[8:])]
    found = [row["batches/loss"] for row in run(changes).history]
    assert found == pytest.approx(expected, nan_ok=True)


def test_a_warm_up_can_have_a_constant_rate():
    optimizer = {"lr": 0.03, "warmup": 2, "warmup_lr": 0.0025, "schedule": "constant"}
    rates = [Experiment(optimizer=optimizer).optimizer.lr_at(step, 10) for step in range(4)]
    assert rates == [0.0025, 0.0025, 0.03, 0.03]


def test_fixed_rounds_multiply_by_a_power_of_the_matrix():
    changes = {"control": {"t_gamma": 11, "rounds": 3}}
    power = torch.tensor(problem_of().topology.dense()).matrix_power(3)
    assert_same(trained(changes).cohort.weights, power @ trained().cohort.weights)
    early, late = (run({"control": {"t_gamma": t, "until": t + 4, "rounds": 3}}) for t in (0, 8))
    assert (
        early.metrics["gossip/bytes"]
        == late.metrics["gossip/bytes"]
        == 2 * run().metrics["gossip/bytes"]
    )


def test_the_proxies_of_a_network_are_exact_on_scalar_quadratics(npz):
    """ℓᵢ = ½(xᵢw − 2xᵢ)² has μᵢ = xᵢ², in the model and the loss of a user."""
    x = np.array([1.0, 2, 3])
    result = run(
        {"data": {"name": npz(x, 2 * x, x_test=x, y_test=x), "partition": "contiguous"}},
        {
            "model": user_models.zero_scalar,
            "loss": user_models.half_square,
            "data.normalize": False,
        },
        {
            "workers": 1,
            "batch_size": 1,
            "optimizer.lr": 0.02,
            "eval": {"every": 3, "incoherence": True},
        },
    )
    assert result.incoherence["mu"] == pytest.approx([1, 4, 9])
    assert result.metrics["incoherence/L"] == pytest.approx(9)
    error = next(result.model.parameters()).item() - 2
    assert result.metrics["incoherence/epsilon"] == pytest.approx(9 * error**2 / 2)


def test_power_iteration_finds_the_top_of_a_hessian():
    changes = {"model": "linear", "workers": 1, "data": {"train_size": 8, "batches": "fixed"}}
    changes |= {"model.start": "zeros", "model.args.bias": False, "optimizer.lr": 1e-9}
    inputs = problem_of(changes).trial_batch()[0].flatten(1)
    at_zero = torch.linalg.eigvalsh(inputs.T @ inputs / 8)[-1] / 10  # the softmax is uniform there
    found = run(changes, {"eval.incoherence": True}).metrics["incoherence/L"]
    assert found == pytest.approx(at_zero.item(), rel=1e-3)


def test_measuring_incoherence_changes_no_result():
    changes = {
        "model": user_models.normed,
        "eval.every": 4,
        "data": {"batches": "fixed", "train_size": 80},
    }
    plain, measured = run(changes), run(changes, {"eval.incoherence": True})
    assert_same(measured.model.state_dict(), plain.model.state_dict(), 0)
    assert untimed(plain.history)[-1].items() <= measured.history[-1].items()
    with pytest.raises(InputError, match="needs fixed losses"):
        problem_of({"eval.incoherence": True})


def test_attention_is_measured_and_a_layer_without_second_derivatives_is_refused_at_once():
    def attending():
        layer = nn.TransformerEncoderLayer(8, 2, 8, dropout=0, batch_first=True)
        return nn.Sequential(nn.Flatten(1, 2), layer, nn.Flatten(), nn.Linear(64, 10))

    class Bag(nn.EmbeddingBag):
        def forward(self, inputs):
            return super().forward((inputs > 0).flatten(1).long())

    changes = {"data": {"batches": "fixed", "train_size": 40}, "eval.incoherence": True}
    assert run(changes, {"model": attending}).metrics["incoherence/L"] > 0
    with pytest.raises(InputError, match="the model's second derivatives"):
        problem_of(changes, {"model": lambda: Bag(2, 10)})
