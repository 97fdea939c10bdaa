"""The expressions of Zhu et al. 2022, and the estimators of their constants."""

import math
from copy import deepcopy
from dataclasses import astuple, replace

import numpy as np
import pytest
import scipy.stats
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.checkpoint import checkpoint

from dsgd import InputError, theory
from dsgd.problem import CPU
from dsgd.stability import gaussian
from dsgd.stability.layers import NamedLayer, named_layer
from dsgd.training.loop import run_loop
from dsgd.training.trainer import Trainer
from tests import user_models
from tests.reference import SMALL, problem_of, run, scalar_problem

RING = theory.Constants(
    workers=16,
    examples=1600,
    spectral_gap=2 / 3 * (1 - math.cos(math.pi / 8)),
    smoothness=1,
    spread=0.01,
    phi=0.02,
)
BOUNDS = SMALL | {"stability.bounds": True}


def test_the_values_worked_out_by_hand():
    found = [
        theory.growth(RING, 0.1),
        theory.theorem1(RING, [0.1, 0.1], 0.5),
        theory.corollary2(RING, 0.1, 0.5),
        theory.corollary2(replace(RING, spectral_gap=1), 0.1, 0.5),
        theory.theorem4(RING, 0.1, 0.5),
        theory.theorem4(replace(RING, alpha=0.5), 0.1, 0.5),
    ]
    expected = [0.199875, 0.01201075, 0.01251055, 0.00089093, 0.03251055, 0.06406231]
    assert found == pytest.approx(expected, abs=5e-9)
    assert theory.lemma3(RING, 0.01251055) == pytest.approx(0.03251055)
    assert theory.lemma3_tight(RING, 0.01) == pytest.approx(0.005 + 0.02)


@pytest.mark.parametrize(("t_gamma", "h"), [(0, 0.353659), (4, 0.803902), (9, 2.350243)])
def test_corollary_5_worked_out_by_hand(t_gamma, h):
    controlled = theory.Consensus(t_gamma=t_gamma, gamma_sq=0.1, peak_sq=1, gradient_bound=1)
    assert theory.corollary5_h(RING, controlled, 0.1, 10) == pytest.approx(h, abs=5e-7)
    without_risk = theory.theorem1(RING, [0.1] * 10, 0)
    expected = without_risk + 2 / 1600 * 2 * 2 * 0.1**2 * h + 0.02
    assert theory.corollary5(RING, controlled, 0.1, 10) == pytest.approx(expected)


@given(st.floats(0.01, 0.4), st.floats(0, 1), st.floats(0, 3))
def test_theorem_1_rises_to_corollary_2_and_grows_with_lambda(lr, alpha, risk):
    k = replace(RING, alpha=round(alpha, 2), gradient_at_zero=2)
    short, long = (theory.theorem1(k, [lr] * steps, risk) for steps in (2, 500))
    assert short < long == pytest.approx(theory.corollary2(k, lr, risk))
    assert theory.theorem1(replace(k, spectral_gap=0.5), [lr] * 2, risk) < short


def test_beyond_the_step_size_limit_the_expressions_are_infinite():
    assert theory.corollary2(RING, 0.6, 0.5) == theory.theorem4(RING, 0.6, 0.5) == math.inf
    assert theory.theorem1(RING, [5] * 1000, 0.5) == math.inf


@pytest.mark.parametrize("alpha", [0, 0.5, 1])
def test_the_fit_recovers_a_power_law(alpha):
    distances = np.outer([1, 7, 0.2], [0.01, 0.1, 1])
    found = theory.holder_fit(distances, np.array([[3], [1], [0]]) * distances**alpha)
    assert astuple(found) == pytest.approx((3, alpha, 1))
    assert theory.holder_fit([[2]], [[6]]).smoothness == 3


def rooted(output, target, reduction):
    return (output[:, 0] - target).abs() ** 1.5


@pytest.mark.parametrize(
    ("loss", "target", "expected"),
    [(user_models.half_square, 3.0, (1, 1)), (rooted, 0.0, (1.5, 0.5))],
)
def test_a_run_estimates_the_smoothness_of_known_losses(npz, loss, target, expected):
    settings = {"loss": loss, "stability": {"twins": 2, "bounds": True}, "steps": 1}
    problem = scalar_problem(npz, np.full(5, target), np.full(2, target), settings)
    metrics = run_loop(problem, Trainer(problem, CPU)).metrics
    assert (metrics["theory/L"], metrics["theory/alpha"]) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("settings", "curvature"),
    [
        ({}, 1 / 2),
        ({"data": user_models.least_squares}, 2),
        ({"model.args.classes": 1, "data": "binary"}, 1 / 4),
    ],
)
def test_linear_models_have_their_exact_smoothness(npz, settings, curvature):
    if settings.get("data") == "binary":
        settings = settings | {
            "data": npz(np.random.default_rng(0).normal(size=(80, 3)), np.arange(80) % 2)
        }
    problem = problem_of(BOUNDS, {"model": "linear"}, settings)
    x = torch.cat(
        [
            problem.batches("train").take(np.arange(60))[0],
            problem.batches("val").take(problem.pairs.replacements)[0],
        ]
    )
    metrics = run_loop(problem, Trainer(problem, CPU)).metrics
    assert metrics["theory/L"] == pytest.approx(
        curvature * (x.flatten(1).square().sum(1).max() + 1)
    )
    assert metrics["theory/alpha"] == 1


def differences(problem):
    """The finished run, and each parameter's Δ as [pairs, workers, coordinates]."""
    trainer = Trainer(problem, CPU)
    result, rows = run_loop(problem, trainer), []
    result = replace(result, model=deepcopy(result.model))  # the twins are about to enter it
    base = {name: w.clone() for name, w in trainer.worker_parameters().items()}
    for twin in range(problem.experiment.stability.twins):
        trainer.replicas.enter(twin)
        rows.append({k: (base[k] - w).flatten(1) for k, w in trainer.worker_parameters().items()})
    return result, {name: torch.stack([row[name] for row in rows]).numpy() for name in base}


def test_the_constants_of_a_run_match_their_definitions():
    problem = problem_of(BOUNDS, {"eval.every": 12, "model": user_models.normed})
    result, parts = differences(problem)
    deltas, metrics = np.concatenate(list(parts.values()), 2), result.metrics
    means_sq = (deltas.mean(0) ** 2).mean(1)
    assert metrics["theory/sigma"] ** 2 == pytest.approx(deltas.var(0, ddof=1).mean(1).max())
    assert metrics["theory/mu"] ** 2 == pytest.approx(means_sq.max())
    assert metrics["theory/mu0"] ** 2 == pytest.approx(means_sq.min())
    assert metrics["stability/distributed"] <= metrics["theory/s"], "why Theorem 1 is circular"
    centred = (deltas - deltas.mean(0)).transpose(1, 0, 2).reshape(5, -1)
    products, apart = centred @ centred.T, ~np.eye(5, dtype=bool)
    scales = np.sqrt(np.outer(products.diagonal(), products.diagonal()))
    expected = products[apart].sum() / scales[apart].sum()
    assert metrics["theory/correlation"] == pytest.approx(expected)

    model, norms_sq = result.model, []
    for i in range(60):
        x, y = problem.batches("train").take(np.array([i]))
        gradients = torch.autograd.grad(cross_entropy(model(x), y), list(model.parameters()))
        norms_sq.append(sum(g.square().sum().item() for g in gradients))
    assert (metrics["theory/phi"], metrics["theory/phi_se"]) == pytest.approx(
        (np.mean(norms_sq) / 2, 0)
    )
    assert metrics["theory/B"] >= max(norms_sq) ** 0.5 * (1 - 1e-12)


def test_the_logged_expressions_use_every_steps_risk_and_distance():
    settings = {"model": "linear", "eval": {"every": 1, "workers": True}, "optimizer.lr": 1e-3}
    control = {"t_gamma": 6, "gamma": 1e-4}
    result = run(BOUNDS, settings, {"optimizer.milestones": [], "control": control})
    k, metrics, history = result.bounds.constants, result.metrics, result.history
    risks = [row["workers/train_loss_mean"] for row in history[:-1]]
    peak_sq = max(row["consensus/distance_sq"] for row in history)
    controlled = theory.Consensus(
        t_gamma=6, gamma_sq=1e-8, peak_sq=peak_sq, gradient_bound=metrics["theory/B"]
    )
    expected = {
        "theorem1": theory.theorem1(k, [1e-3] * 12, risks),
        "corollary2": theory.corollary2(k, 1e-3, max(risks)),
        "lemma3": theory.lemma3(k, metrics["stability/distributed"]),
        "theorem4": theory.theorem4(k, 1e-3, max(risks)),
        "corollary5": theory.corollary5(k, controlled, 1e-3, 12),
        "K_sq": peak_sq,
    }
    assert all(map(math.isfinite, expected.values()))
    assert {name: metrics[f"theory/{name}"] for name in expected} == pytest.approx(expected)


def zero_linear(input_shape, classes):
    model = nn.Sequential(nn.Flatten(), nn.Linear(math.prod(input_shape), classes, bias=False))
    nn.init.zeros_(model[1].weight)
    return model


PAPER = {
    "model": zero_linear,
    "data": {"name": user_models.least_squares, "sampling": "random", "train_size": 40},
    "workers": 8,
    "batch_size": 1,
    "steps": 60,
    "optimizer": {"lr": 0.002, "milestones": []},
    "stability": {"twins": 8, "bounds": True},
    "eval.every": 30,
}
STATISTICAL = {"gaussian_differences", "independent_workers"}


@pytest.mark.parametrize(
    ("settings", "failed"),
    [
        ({}, set()),
        ({"topology": "exponential"}, {"symmetric_matrix"}),
        ({"optimizer.momentum": 0.5}, {"plain_awc"}),
        ({"algorithm.local_steps": 2}, {"plain_awc"}),
        ({"batch_size": 2, "model": "linear"}, {"one_random_example", "zero_start"}),
        ({"optimizer.warmup": 5}, {"non_increasing_rate", "constant_rate"}),
        ({"optimizer.lr": 0.02}, {"small_rate", "contraction"}),
        ({"control": {"t_gamma": 5, "until": 9, "gamma": 1e-3}}, {"distance_regimes"}),
    ],
)
def test_each_failed_condition_is_named(settings, failed):
    result = run(PAPER, settings)
    flagged = {k.partition("/")[2] for k, v in result.metrics.items() if "_failed/" in k and v}
    assert flagged == {c.name for c in result.bounds.conditions if not c.holds}
    assert flagged - STATISTICAL == failed


class Point(nn.Module):
    """With `pull`, each worker's Δ is a multiple of z − z′."""

    def __init__(self, input_shape):
        super().__init__()
        self.w = nn.Parameter(torch.zeros(input_shape))

    def forward(self, x):
        return (self.w - x).square().sum(1, keepdim=True) / 2


def pull(output, target, reduction):
    return output[:, 0] - target


def failed(result):
    return {condition.name for condition in result.bounds.conditions if not condition.holds}


@pytest.mark.parametrize(("power", "is_gaussian"), [(1, True), (5, False)])
def test_gaussian_differences_pass_whatever_each_workers_scale(npz, power, is_gaussian):
    z = np.random.default_rng(0).normal(size=(16, 2000)) ** power
    settings = {"model": Point, "loss": pull, "data": npz(z, np.zeros(16)), "steps": 6}
    result = run(PAPER, settings, {"data.train_size": 8, "stability.twins": 4})
    assert ("gaussian_differences" not in failed(result)) == is_gaussian
    assert result.metrics["gaussian/ks_distance"] > 0.1


def test_a_negative_loss_and_large_differences_fail_their_conditions(npz):
    z = np.random.default_rng(0).normal(size=(16, 20)) * 10
    settings = {"model": Point, "loss": pull, "data": npz(z, np.full(16, 1e4)), "optimizer.lr": 0.3}
    result = run(PAPER, settings, {"data.train_size": 8, "data.normalize": False})
    assert {"nonnegative_loss", "small_stability"} <= failed(result)


def test_a_loss_that_is_not_smooth_fails_its_conditions(npz):
    settings = {"loss": rooted, "stability": {"twins": 2, "bounds": True}, "steps": 1}
    problem = scalar_problem(npz, np.zeros(5), np.zeros(2), settings)
    assert {"smooth_loss", "large_differences"} <= failed(run_loop(problem, Trainer(problem, CPU)))


def tanh_mlp():
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 128), nn.Tanh(), nn.Linear(128, 10))


def test_the_kinks_of_a_relu_network_fail_the_power_law():
    assert "power_law" in failed(run(BOUNDS))
    assert "power_law" not in failed(run(BOUNDS, {"model": tanh_mlp}))


def test_b_is_a_gradient_norm_under_any_optimizer():
    found = [run(BOUNDS, {"optimizer": {"name": n, "lr": 1e-9}}).metrics for n in ("sgd", "adam")]
    assert found[0]["theory/B"] == pytest.approx(found[1]["theory/B"], rel=1e-4)


class Checkpointed(nn.Module):
    """It has no value at zero weights either."""

    def __init__(self):
        super().__init__()
        self.scale, self.out = nn.Parameter(torch.ones(())), nn.Linear(64, 10)

    def forward(self, x):
        spread = torch.distributions.Normal(0, self.scale).scale
        return checkpoint(self.out, x.flatten(1) * spread, use_reentrant=True)


@pytest.mark.filterwarnings("ignore:None of the inputs")
@pytest.mark.parametrize("model", [Checkpointed, user_models.hooked, user_models.Recurrent])
def test_other_models_get_a_measured_smoothness(model):
    metrics = run(BOUNDS, {"model": model, "steps": 2}).metrics
    assert 0 < metrics["theory/L"] < math.inf and metrics["theory/L_misfit"] > 1


def test_a_tied_layer_can_be_named():
    problem = problem_of(SMALL, {"model": user_models.Odd, "stability.gaussian": "second"})
    assert named_layer(problem) == NamedLayer("second (Linear)", ["first.weight", "second.bias"])


def test_the_last_layer_is_the_one_that_runs_last():
    problem = problem_of(SMALL, {"model": user_models.Reversing, "stability.gaussian": "yes"})
    assert list(problem.network.trainable)[-1] == "body.bias"
    assert problem.experiment.stability.gaussian == "out"


def test_under_warm_up_theorem_1_grows_at_the_peak_rate():
    assert theory.theorem1(RING, [0.001, 2, 2], 0.5) > 4**2 * theory.theorem1(RING, [0.001], 0.5)


def test_on_the_complete_graph_measured_stability_exceeds_theorem_1():
    report = run(PAPER, {"topology": "complete", "workers": 20, "steps": 150}).bounds
    theorem1 = report.expressions[0]
    assert theorem1.exceeded and theorem1.measured > 2 * theorem1.value
    assert "independent_workers" in theorem1.failed
    assert "not guarantees" in report.caveat


@pytest.mark.parametrize(
    ("choice", "names"), [(True, ["10.weight", "10.bias"]), ("0.weight", ["0.weight"])]
)
def test_the_gaussian_check_matches_scipy(choice, names):
    settings = {"model": user_models.normed, "stability.gaussian": choice}
    result, parts = differences(problem_of(SMALL, settings))
    layer = np.concatenate([parts[name] for name in names], 2)
    values = scipy.stats.zscore(layer.reshape(4, -1), axis=1)
    correlations = np.array([np.corrcoef(pair) for pair in layer])
    expected = {
        "skewness": scipy.stats.skew(values, 1),
        "excess_kurtosis": scipy.stats.kurtosis(values, 1),
        "ks_distance": scipy.stats.kstest(values, "norm", axis=1).statistic,
        "worker_ks_distance": scipy.stats.kstest(
            scipy.stats.zscore(layer, axis=2).reshape(4, -1), "norm", axis=1
        ).statistic,
        "worker_correlation": correlations[:, ~np.eye(5, dtype=bool)].mean(1),
    }
    for name, of_pairs in expected.items():
        assert result.gaussian.statistics[name] == pytest.approx(of_pairs)
        assert result.metrics[f"gaussian/{name}"] == pytest.approx(of_pairs.mean())
    assert result.gaussian.correlations == pytest.approx(correlations.mean(0))
    assert np.sort(result.gaussian.values) == pytest.approx(np.sort(values.ravel()), abs=1e-5)


def test_a_large_layer_is_sampled_alike_on_both_paths(monkeypatch):
    monkeypatch.setattr(gaussian, "MAX_VALUES", 100)
    settings = SMALL | {"model": user_models.Functional, "stability.gaussian": "grouped"}
    fast, plain = (run(settings, {"fast_path": on}).gaussian for on in (True, False))
    assert len(fast.values) == 4 * 100
    assert fast.values == pytest.approx(plain.values, abs=1e-5)


def test_an_unknown_layer_is_refused_with_the_layers_there_are():
    with pytest.raises(
        InputError, match=r"no trainable layer 'fc'\. Its layers are 1 \(Linear\), 3"
    ):
        problem_of(SMALL, {"stability.gaussian": "fc"})
