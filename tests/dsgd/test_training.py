import math
import random

import numpy as np
import pytest
import torch
from sklearn.metrics import f1_score
from torch import nn
from torch.nn.functional import cross_entropy

from dsgd import Experiment, InputError, train
from dsgd.problem import CPU
from dsgd.training.trainer import Trainer
from tests import user_models
from tests.reference import EXACT, assert_same, dense_reference, problem_of, trained


def whole(problem, split):
    return problem.batches(split).take(np.arange(len(problem.splits[split])))


def test_the_defaults_learn_digits():
    result = train()
    assert (result.status, result.step) == ("finished", 500)
    assert result.metrics["val/accuracy"] > 0.94
    assert [row["step"] for row in result.history] == list(range(0, 501, 50))
    assert result.history[0]["consensus/distance_sq"] == 0


def test_train_returns_the_mean_of_the_references_workers():
    expected = {name: rows.mean(0) for name, rows in dense_reference().items()}
    assert_same(dict(train(EXACT).model.state_dict()), expected)


def test_metrics_are_the_consensus_models_over_every_example():
    def macro_f1(outputs, targets):
        return f1_score(targets, outputs.argmax(1), average="macro")

    settings = {"model": user_models.normed, "data.val_fraction": 0.2, "metrics": {"f1": macro_f1}}
    result, problem = train(EXACT | settings), problem_of(settings)
    for split in ("train", "val", "test"):
        inputs, targets = whole(problem, split)
        outputs = result.model(inputs).detach()
        hits = (outputs.argmax(1) == targets).double().mean()
        expected = [float(cross_entropy(outputs, targets)), float(hits), macro_f1(outputs, targets)]
        actual = [result.metrics[f"{split}/{name}"] for name in ("loss", "accuracy", "f1")]
        assert actual == pytest.approx(expected, abs=1e-12)
    gap = result.metrics["val/loss"] - result.metrics["train/loss"]
    assert result.metrics["generalization/gap"] == gap


def test_batch_norm_statistics_are_local_and_recomputed_for_the_consensus_model():
    settings = {"model": user_models.normed}
    local = trained(settings).cohort.models.buffers["1.running_mean"]
    assert not torch.allclose(local[0], local[1])
    model = train(EXACT | settings).model
    activations = model[0](whole(problem_of(settings), "train")[0]).detach()
    assert_same(model[1].running_mean, activations.mean((0, 2, 3)))
    torch.testing.assert_close(model[1].running_var, activations.var((0, 2, 3)), rtol=1e-4, atol=0)


@pytest.mark.parametrize("fast_path", [True, False])
def test_a_frozen_batch_norm_keeps_its_statistics(fast_path):
    def build():
        model = user_models.normed()
        model[1].requires_grad_(False).running_mean.fill_(0.25)
        return model

    model = train({"model": build, "steps": 5, "fast_path": fast_path}).model
    assert (model[1].running_mean == 0.25).all()


@pytest.mark.parametrize("model", [user_models.normed, user_models.Flipping])
def test_a_seed_repeats_bit_for_bit_whatever_the_evaluations(model):
    settings = {"model": model, "workers": 4, "steps": 20}
    first, second, other = (
        train(settings | change).model.state_dict()
        for change in ({}, {"eval": {"every": 3, "max_examples": 50}}, {"seed": 1})
    )
    assert_same(first, second, tolerance=0)
    assert not torch.equal(*(list(state.values())[-1] for state in (first, other)))


def test_dropout_differs_between_workers_and_steps(npz):
    data = npz(np.ones((2, 64)), np.ones(2))
    model = {"model": lambda: nn.Sequential(nn.Dropout(0.5), nn.Linear(64, 1, bias=False))}
    problem = problem_of(
        model, {"data": data, "data.normalize": False, "workers": 2, "batch_size": 1}
    )
    cohort, masks = Trainer(problem, CPU).cohort, set()
    for cohort.step in range(3):
        masks |= {tuple(row.tolist()) for row in cohort.gradient().rows != 0}
    assert len(masks) == 6


def test_training_leaves_the_callers_generators_alone():
    def draws(between):
        torch.manual_seed(5), random.seed(5), np.random.seed(5)
        between()
        return torch.rand(1).item(), random.random(), np.random.rand()

    assert draws(lambda: train({"model": user_models.Flipping, "steps": 2})) == draws(lambda: None)


def test_regression_reaches_the_least_squares_solution(npz):
    rng = np.random.default_rng(0)
    x = rng.normal([1e9, 0, -4], [1, 100, 0.01], size=(200, 3))
    y = (x - x.mean(0)) @ [1, 0.02, 50] + rng.normal(size=200)
    settings = {"data": npz(x, y), "model": "linear", "workers": 4, "batch_size": 50}
    result = train(settings | {"algorithm": "allreduce"})
    residual = np.linalg.lstsq(np.column_stack([x - x.mean(0), np.ones(200)]), y)[1][0] / 200
    assert result.metrics["train/loss"] == pytest.approx(residual, rel=1e-4)
    assert "val/accuracy" not in result.metrics


def test_one_logit_is_a_binary_classifier(npz):
    x = np.random.default_rng(0).normal(size=(200, 2))
    result = train({"data": npz(x, np.sign(x[:, 0]).astype(int)), "model": lambda: nn.Linear(2, 1)})
    assert result.preprocessing["labels"] == [-1, 1]
    assert result.metrics["val/accuracy"] > 0.97


def test_a_diverged_run_stops_early_at_a_fixed_step():
    result = train({"loss": "mse", "optimizer.lr": 100, "steps": 10**6, "eval.every": 1000})
    assert (result.status, result.step) == ("diverged", 50)
    assert not math.isfinite(result.metrics["val/loss"])


def test_bfloat16_learns_and_keeps_float32_weights():
    result = train({"precision": "bfloat16", "steps": 100, "workers": 2})
    assert result.metrics["val/accuracy"] > 0.85
    assert result.model[1].weight.dtype == torch.float32


@pytest.mark.parametrize(("workers", "batch_size", "every"), [(16, 32, 50), (1, 10, 750)])
def test_evaluations_wait_for_four_times_their_examples(workers, batch_size, every):
    assert problem_of({"workers": workers, "batch_size": batch_size}).experiment.eval.every == every


def test_a_missing_gpu_is_refused():
    with pytest.raises(InputError, match="no GPU"):
        train(Experiment(device="cuda"))
