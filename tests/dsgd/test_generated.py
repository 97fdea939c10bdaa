"""Quadratics and phase retrieval, against worked values and loops written from the formulas."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dsgd import Experiment, InputError, train
from dsgd.data.sampling import Sampler
from dsgd.preparation import prepare
from dsgd.problem import CPU
from dsgd.theory import Incoherence
from dsgd.training.trainer import Trainer
from tests.reference import assert_same, trained

ALONE = {"workers": 1, "batch_size": 1, "precision": "float64", "optimizer.schedule": "constant"}
BY_HAND = ALONE | {
    "data": {"name": "quadratics", "args": {"hessians": [1, 2, 3], "centres": [0, 1, 2]}},
    "optimizer.lr": 1 / 4,
    "eval.incoherence": True,
}
RETRIEVAL = ALONE | {
    "data": {"name": "phase_retrieval", "args": {"dimension": 6, "measurements": 48}},
    "batch_size": 4,
}


def complex_of(parts):
    parts = np.asarray(parts, float)
    return parts[..., 0, :] + 1j * parts[..., 1, :]


def last(result, metric):
    return result.repeats[metric][result.repeats["step"] == result.step]


def test_the_worked_order_takes_its_worked_path():
    in_order = {"data.sampling": "incremental", "data.order": [0, 1, 2], "eval.every": 1}
    result = train(BY_HAND | in_order | {"steps": 3})
    distances = [row["solution/distance_sq"] for row in result.history]
    assert distances == pytest.approx((np.array([0, 0, 1 / 2, 13 / 8]) - 4 / 3) ** 2)
    found = {name.removeprefix("incoherence/"): value for name, value in result.metrics.items()}
    assert (found["epsilon"], found["L"], found["mu_mean"]) == pytest.approx((8 / 9, 3, 2))
    assert found["order_factor"] == pytest.approx(1)  # at its own L = 3, the last step has q = 0


@pytest.mark.parametrize(
    ("sampling", "limit"),
    [("reshuffle", 0.071498), ("incremental", 0.211389), ("random", 0.183007)],
)
def test_repeats_settle_at_the_exact_limits(sampling, limit):
    repeats = {"workers": 1000, "independent": True, "steps": 30, "eval.incoherence": False}
    distances = last(train(BY_HAND | repeats | {"data.sampling": sampling}), "solution/distance_sq")
    assert distances.mean() == pytest.approx(limit, abs=3 * distances.std() / 1000**0.5 + 1e-6)


@settings(max_examples=10)
@given(st.integers(0, 10**6), st.integers(1, 4), st.sampled_from(["reshuffle", "incremental"]))
def test_with_one_minimizer_every_path_is_under_its_bound(seed, dimension, sampling):
    data = {"name": "quadratics", "args": {"losses": 3, "dimension": dimension, "spread": 0}}
    result = train(
        ALONE
        | {"seed": seed, "workers": 8, "independent": True, "steps": 9, "optimizer.lr": 1}
        | {"data": data | {"sampling": sampling}, "eval": {"every": 3, "incoherence": True}}
    )
    distances = result.repeats["solution/distance_sq"].reshape(4, 8)
    assert last(result, "incoherence/L") == pytest.approx(1)
    bounds = last(result, "incoherence/rate") ** np.arange(4)[:, None] * distances[0]
    assert (distances <= bounds * (1 + 1e-9) + 1e-24).all()


@settings(max_examples=8)
@given(st.integers(0, 10**6), st.sampled_from(["reshuffle", "incremental"]))
def test_underdetermined_least_squares_stays_bounded_and_converges_to_one_minimizer(seed, sampling):
    data = {"name": "quadratics", "args": {"losses": 4, "dimension": 16, "rank": 1}}
    changes = {"seed": seed, "steps": 600, "optimizer.lr": 1, "data": data | {"sampling": sampling}}
    problem = prepare(Experiment.from_dict(ALONE, changes))
    rows, sides = problem.splits["train"].inputs[:, 0], problem.splits["train"].targets[:, 0]
    trainer, rng = Trainer(problem, CPU), np.random.default_rng(seed)
    theta = trainer.cohort.weights.numpy()[0]
    theta[:] = rng.normal(size=16)

    def nearest_minimizer(point):
        return point - np.linalg.pinv(rows) @ (rows @ point - sides)

    limit, others = (
        nearest_minimizer(theta),
        [nearest_minimizer(p) for p in rng.normal(size=(3, 16))],
    )
    distances = []
    for _ in range(600):
        distances.append(np.linalg.norm(theta - others, axis=1))
        trainer.advance(1)
    assert (np.diff(distances, axis=0) <= 1e-12).all()
    assert theta == pytest.approx(limit, abs=1e-6)


@pytest.mark.parametrize("fast_path", [True, False])
@pytest.mark.parametrize("measurements", [24, 48])  # fewer and more kept rows than dimensions
def test_phase_retrieval_equals_complex_sgd_from_the_spectral_start(fast_path, measurements):
    changes = {"workers": 3, "independent": True, "steps": 20, "fast_path": fast_path}
    changes |= {"data.args": {"noise_variance": 1, "measurements": measurements}}
    experiment = Experiment.from_dict(RETRIEVAL, changes)
    problem, result = prepare(experiment), train(experiment)
    a, y = complex_of(problem.splits["train"].inputs), problem.splits["train"].targets
    sampler = Sampler(dict(enumerate(problem.pieces)), problem.experiment)
    assert Trainer(problem, CPU).cohort.is_stacked == fast_path
    for k, own in enumerate(problem.shards):
        top = own[np.argsort(-y[own])[: measurements // 6]]
        matrix = sum(np.outer(a[i].conj(), a[i]) / np.vdot(a[i], a[i]).real for i in top)
        x = np.linalg.eigh(matrix).eigenvectors[:, -1] * np.sqrt(np.mean(y[own] ** 2))
        for step in range(20):
            i = sampler.batch(step)[k]
            u = a[i] @ x
            x -= 0.1 * (u - y[i] * u / abs(u)) @ a[i].conj() / 4
        truth = complex_of(problem.solutions[k])
        phases = np.exp(1j * np.linspace(0, 2 * np.pi, 20_000))[:, None]
        error = np.linalg.norm(x - phases * truth, axis=1).min() / np.linalg.norm(truth)
        assert last(result, "solution/error")[k] == pytest.approx(error, abs=1e-6)
        loss = np.mean((y[own] - abs(a[own] @ x)) ** 2) / 2
        assert last(result, "train/loss")[k] == pytest.approx(loss, abs=1e-10)


def test_gossiping_workers_recover_one_signal_and_find_no_incoherence_without_noise():
    changes = {"workers": 4, "steps": 800, "eval.incoherence": True}
    metrics = train(RETRIEVAL | changes).metrics
    assert metrics["solution/error"] < 1e-4
    assert metrics["incoherence/epsilon"] < 1e-12
    assert metrics["incoherence/mu_mean"] == 0


def test_a_zero_start_has_a_zero_gradient_and_not_nan():
    weights = trained(RETRIEVAL, {"model.start": "zeros"}).cohort.weights
    assert not weights.any()


def test_the_incoherence_of_phase_retrieval_in_one_dimension():
    """With a = 1, the solution's modulus is the mean of y."""
    found = Incoherence.of_phase_retrieval(np.ones((3, 1)), [-1, 3, 7], [1j])
    assert (found.L, found.epsilon) == pytest.approx((1, 8))
    assert Incoherence.of_phase_retrieval(
        np.ones((3, 1)), [-3, 4, 5], [1j]
    ).epsilon == pytest.approx(8)


def test_a_repeat_is_the_same_among_any_number_and_at_any_noise():
    few, many, noisy = (
        prepare(Experiment.from_dict(RETRIEVAL, {"independent": True}, changes))
        for changes in ({"workers": 2}, {"workers": 5}, {"data.args.noise_variance": 4})
    )
    assert_same(few.solutions, many.solutions[:2], 0)
    assert not np.array_equal(*few.solutions)
    assert_same(noisy.splits["train"].inputs, few.splits["train"].inputs[:48], 0)
    noise = noisy.splits["train"].targets - few.splits["train"].targets[:48]
    assert 1.3 < noise.std() < 2.7


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data.args": {"hessians": [1, 2], "centres": [0]}}, "give hessians as"),
        ({"data.args.hessians": [1]}, "give hessians as"),
        ({"data.args": {"hessians": [1, -1], "centres": [0, 0]}}, "positive semidefinite"),
        ({"data.args.rank": 9}, "data.args.rank"),
        ({"data.args.losses": 10**10}, "the limit is"),
        ({"data.args.repeats": 3}, "independent=true"),
        ({"loss": "mse", "eval.incoherence": True}, "this problem's own loss"),
        ({"data.train_size": 4}, "is generated"),
        ({"data": "digits", "model": "quadratics"}, "the model of data=quadratics"),
        ({"independent": True, "stability.twins": 2}, "stability.twins: it needs workers"),
        ({"independent": True, "topology": "star"}, "topology: it needs workers"),
        ({"independent": True, "algorithm": "allreduce"}, "averages over all workers"),
    ],
)
def test_bad_problems_are_refused(changes, message):
    with pytest.raises(InputError, match=message):
        prepare(Experiment.from_dict({"data": "quadratics"}, changes))
