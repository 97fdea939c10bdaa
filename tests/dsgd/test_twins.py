"""Twin runs, against closed forms and against whole runs on the replaced data."""

import logging

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.functional import cross_entropy

from dsgd import InputError, train
from dsgd.catalog import BUILT_IN
from dsgd.data.sampling import Sampler
from dsgd.problem import CPU
from dsgd.stability.twins import MEASURES
from dsgd.training.loop import run_loop, total_steps
from dsgd.training.trainer import Trainer
from tests import user_models
from tests.reference import EXACT, SMALL, assert_same, problem_of, run, scalar_problem, untimed


def test_the_twin_worked_out_by_hand(npz):
    """A ring of four with z = (0, 6, 12, 18), whose first example becomes 6."""
    settings = {"workers": 4, "steps": 2, "stability.twins": 16}
    problem = scalar_problem(npz, np.array([0.0, 6, 12, 18]), np.full(2, 6.0), settings)
    twins = run_loop(problem, Trainer(problem, CPU)).twins
    first, unchanged = (problem.pairs.positions.tolist().index(k) for k in (0, 1))
    assert [twins.at(t)["distributed"][first] for t in (0, 1, 2)] == pytest.approx(
        [0, 9 / 4, 33 / 16]
    )
    assert [twins.at(t)["consensus"][first] for t in (1, 2)] == pytest.approx([9 / 16, 81 / 64])
    # The means are 9/2 and 21/4 after one step. The probe is 6, and the removed example 0.
    assert twins.at(1)["hypothesis"][first] == pytest.approx((1.5**2 - 0.75**2) / 2)
    assert twins.at(1)["gap"][first] == pytest.approx((5.25**2 - 4.5**2) / 2)
    assert twins.at(2)["distributed"][unchanged] == 0


@pytest.mark.parametrize("algorithm", ["awc", "atc"])
@pytest.mark.parametrize("topology", sorted(set(BUILT_IN["topology"]) - {"random_directed"}))
def test_quadratics_match_the_closed_form(npz, topology, algorithm):
    """Δ_T = Σ_t M_(T−1)…M_(t+1) Q_t e_k η (z − z′) n_t / B, with n_t its draws at step t."""
    z, held_out = np.split(np.random.default_rng(0).normal(size=44), [24])
    settings = {"workers": 8, "steps": 9, "batch_size": 2, "data.sampling": "random"}
    settings |= {"topology": topology, "algorithm": algorithm, "optimizer.lr": 0.3}
    problem = scalar_problem(npz, z, held_out, settings, {"stability.twins": 6, "eval.every": 9})
    result, pairs = run_loop(problem, Trainer(problem, CPU)), problem.pairs

    later, identity, effects = np.eye(8), np.eye(8), {}
    for t in reversed(range(9)):
        mixing = problem.topology.dense(t)
        effects[t] = later @ (mixing if algorithm == "atc" else identity)
        later = later @ (0.7 * mixing if algorithm == "atc" else mixing - 0.3 * identity)
    sampler = Sampler(dict(enumerate(problem.shards)), problem.experiment)
    deltas = np.array(
        [
            0.3
            * (z[i] - held_out[j])
            * sum(effects[t] @ (sampler.batch(t) == i).mean(1) for t in range(9))
            for i, j in zip(pairs.positions, pairs.replacements, strict=True)
        ]
    )
    for name, expected in [
        ("distributed", (deltas**2).mean(1)),
        ("consensus", deltas.mean(1) ** 2),
    ]:
        assert expected.min() > 0
        assert result.twins.at()[name] == pytest.approx(expected, rel=1e-9)
        assert result.metrics[f"stability/{name}"] == pytest.approx(expected.mean())
        error = expected.std(ddof=1) / 6**0.5
        assert result.metrics[f"stability/{name}_se"] == pytest.approx(error)


@pytest.mark.parametrize(
    "settings",
    [
        {"optimizer": {"name": "adam", "lr": 0.01}, "model.args.dropout": 0.3},
        {"model": user_models.Branching, "optimizer.momentum": 0.9, "data.sampling": "random"},
        {"algorithm": "allreduce", "data.sampling": "incremental", "batch_size": 2},
        {"control.t_gamma": 2, "algorithm": "atc"},
        {"model": user_models.normed},
    ],
)
def test_a_twin_is_a_whole_run_on_the_replaced_data(settings):
    problem = problem_of(SMALL, settings)
    trainer, pairs, val = Trainer(problem, CPU), problem.pairs, problem.splits["val"]
    result = run_loop(problem, trainer)
    base, found = trainer.worker_parameters(), result.twins.at()

    for twin, (i, j) in enumerate(zip(pairs.positions, pairs.replacements, strict=True)):
        alone = problem_of(SMALL, settings, {"stability.twins": 0})
        examples = alone.splits["train"]
        examples.inputs[i], examples.targets[i] = val.inputs[j], val.targets[j]
        other = Trainer(alone, CPU)
        ran = run_loop(alone, other)
        deltas = torch.cat(
            [(base[k] - w).flatten(1) for k, w in other.worker_parameters().items()], 1
        )
        assert found["distributed"][twin] == pytest.approx(deltas.square().sum(1).mean().item())
        assert found["consensus"][twin] == pytest.approx(deltas.mean(0).square().sum().item())
        assert found["control_rounds"][twin] == ran.metrics.get("control/rounds", 0)
        if settings.get("model") is not user_models.Branching:  # which depends on its batch
            x, y = problem.batches("val").take(pairs.probes)
            a, b = (cross_entropy(r.model(x), y, reduction="none") for r in (result, ran))
            assert found["hypothesis"][twin] == pytest.approx((a - b).abs().mean().item())
            differences = result.twins.probe_differences[twin]
            assert differences == pytest.approx((a - b).detach().numpy(), rel=1e-5, abs=1e-12)
            x, y = problem.batches("train").take(np.array([i]))
            gap = cross_entropy(ran.model(x), y) - cross_entropy(result.model(x), y)
            assert found["gap"][twin] == pytest.approx(gap.item())
    assert found["distributed"].max() > 0


class Indexing(nn.Module):
    """On several threads, the gradient of indexing is summed in no fixed order."""

    def __init__(self):
        super().__init__()
        self.table = nn.Parameter(torch.randn(3, 600) / 30)

    def forward(self, x):
        return self.table[(x.flatten(1) > 0).long()].unflatten(2, (10, 60)).mean((1, 3)) * 50


@pytest.mark.parametrize(
    "settings",
    [
        {"model": user_models.normed, "optimizer.momentum": 0.9},
        {"model": user_models.normed, "fast_path": False, "control.t_gamma": 3},
        {"model": user_models.normed, "precision": "bfloat16", "stability.memory_gb": 0},
        {"model": user_models.Counting, "eval.workers": True},
        {"model": user_models.Flipping},
        {"model": user_models.Averaging},
        {"model": Indexing},
        {
            "model": user_models.Named,
            "data": user_models.named_data,
            "loss": user_models.named_loss,
        },
    ],
)
def test_an_example_replaced_by_itself_gives_exactly_zero(settings):
    settings = SMALL | {"precision": "float32"} | settings
    same = run(settings, {"stability.replacement": "itself"})
    assert same.metrics["stability/drawn"] == 4
    assert not any(same.twins.columns[name].any() for name in MEASURES)
    assert run(settings).twins.at()["distributed"].min() > 0


@pytest.mark.parametrize("model", [user_models.normed, user_models.Counting, user_models.MaxNorm])
def test_nothing_that_is_measured_changes_the_base_run(model):
    settings = SMALL | {"model": model, "precision": "float32", "control.t_gamma": 5}
    plain = run(settings, {"stability.twins": 0})
    measured = run(settings, {"stability.bounds": True, "eval.workers": True})
    assert_same(measured.model.state_dict(), plain.model.state_dict(), 0)
    for ours, theirs in zip(measured.history, untimed(plain.history), strict=True):
        np.testing.assert_equal({name: ours[name] for name in theirs}, theirs)


class Annealing(user_models.Counting):
    def __init__(self):
        super().__init__()
        self.calls = torch.zeros(())


class OwnNoise(user_models.Counting):
    generator = np.random.default_rng(0)

    def forward(self, x):
        return self.out(x.flatten(1)) * self.generator.uniform()


class Ticking:
    ticks = 0

    def step(self, cohort, gossip):
        self.ticks += 1


@pytest.mark.parametrize(
    "settings", [{"model": Annealing}, {"model": OwnNoise}, {"algorithm": Ticking}]
)
def test_state_that_twins_would_share_with_the_base_run_is_refused(settings):
    assert run(SMALL, settings, {"stability.twins": 0}).status == "finished"
    with pytest.raises(InputError, match="would share with the base run"):
        run(SMALL, settings)


class WarmingLoss:
    calls = 0

    def __call__(self, output, target, reduction):
        self.calls += 1
        return cross_entropy(output, target, reduction=reduction) * (1 + self.calls / 100)


def test_each_run_has_its_own_attributes_of_the_loss():
    same = run(SMALL, {"loss": WarmingLoss, "stability.replacement": "itself"})
    assert not any(same.twins.columns[name].any() for name in MEASURES)
    alone = run(SMALL, {"loss": WarmingLoss, "stability.twins": 0})
    assert_same(same.model.state_dict(), alone.model.state_dict(), 0)


def test_twins_that_wait_on_disk_give_the_same_bits(tmp_path):
    settings = SMALL | {"model": user_models.normed, "optimizer": "adam"}
    results, on_disk = [], []
    for memory in ("auto", 0.0004, 0):
        problem = problem_of(settings, {"stability": {"memory_gb": memory, "folder": tmp_path}})
        trainer = Trainer(problem, CPU)
        results.append(run_loop(problem, trainer).twins.columns)
        on_disk.append(trainer.replicas.shelf.bytes_on_disk)
    assert 0 == on_disk[0] < on_disk[1] < on_disk[2]
    np.testing.assert_equal(results[1:], results[:1] * 2)
    assert not list(tmp_path.iterdir())


def test_a_folder_that_is_missing_or_too_small_is_refused_before_training(tmp_path):
    spilling = {"stability": {"twins": 2, "memory_gb": 0, "folder": tmp_path / "absent"}}
    with pytest.raises(InputError, match=r"stability\.folder: the twins cannot wait in .*absent"):
        Trainer(problem_of(SMALL, spilling), CPU)
    shelf = Trainer(problem_of(SMALL, spilling, {"stability.folder": tmp_path}), CPU).replicas.shelf
    with pytest.raises(InputError, match="GB free"):
        shelf.check_room(1e18)


def test_a_twin_trains_only_from_the_step_that_draws_its_example():
    class Counted:
        steps = 0

        def step(self, cohort, gossip):
            Counted.steps += 1
            cohort.apply(cohort.local_update())

    settings = {"algorithm": Counted, "stability.twins": 12, "eval.every": 5, "steps": 20}
    problem = problem_of(settings)
    result, forks = run_loop(problem, Trainer(problem, CPU)), problem.pairs.forks
    assert Counted.steps == total_steps(problem) == 20 + (20 - forks).sum()
    assert 0 < (forks == 20).sum() < 12, "some twins must never draw their example"
    for step in result.twins.steps:
        rows = result.twins.at(step)
        assert (
            (rows["distributed"] > 0).tolist() == (forks < step).tolist() == rows["drawn"].tolist()
        )
    assert result.metrics["stability/distributed"] == rows["distributed"].sum() / 12


@given(
    st.sampled_from(["reshuffle", "incremental", "random"]), st.integers(1, 9), st.integers(0, 9)
)
def test_a_twin_forks_at_the_first_batch_that_holds_its_example(sampling, size, seed):
    settings = {"data.sampling": sampling, "batch_size": size, "seed": seed, "model": "linear"}
    problem = problem_of(settings, {"data.train_size": 103, "stability.twins": 20})
    sampler = Sampler(dict(enumerate(problem.shards)), problem.experiment)
    batches, pairs = [sampler.batch(step) for step in range(12)], problem.pairs
    for position, worker, fork in zip(pairs.positions, pairs.workers, pairs.forks, strict=True):
        assert fork == next((t for t, batch in enumerate(batches) if position in batch), 12)
        assert position in problem.shards[worker]


def test_pairs_follow_their_own_seed_and_are_uniform_and_never_probes():
    def pairs(**settings):
        return problem_of({"stability.twins": 9000, "data.train_size": 30}, settings).pairs

    many = pairs(stability={"seed": 5})
    few = pairs(stability={"seed": 5, "twins": 7}, seed=1, topology="star", workers=3)
    assert few.positions.tolist() == many.positions[:7].tolist()
    assert few.replacements.tolist() == many.replacements[:7].tolist()
    assert pairs(seed=1).positions.tolist() != pairs(seed=2).positions.tolist()
    assert np.abs(np.bincount(many.positions, minlength=30) - 300).max() < 4 * 300**0.5
    assert (len(few.probes), len(many.probes)) == (180, 180)
    assert not set(many.probes) & set(many.replacements)


def test_the_evaluation_interval_changes_no_twin():
    often, once = (run(SMALL, {"model": user_models.normed, "eval.every": n}) for n in (1, 12))
    np.testing.assert_equal(often.twins.at(), once.twins.at())


def test_twins_need_a_probe(npz):
    with pytest.raises(InputError, match="none to compare the models on"):
        scalar_problem(npz, np.arange(5.0), np.ones(1), {"stability.twins": 1})


def test_a_twin_that_diverges_is_reported_and_the_base_run_finishes(npz, caplog):
    data = npz(np.ones(5), np.arange(5.0), x_test=np.full(2, 1e15), y_test=np.zeros(2))
    settings = {"data": {"name": data, "normalize": False}, "model": "linear", "steps": 30}
    with caplog.at_level(logging.WARNING):
        result = train(EXACT | settings | {"stability": {"twins": 2, "bounds": True}})
    assert result.status == "finished"
    assert not np.isfinite(result.metrics["stability/distributed"])
    assert "2 of the twins diverged" in caplog.text


def test_a_diverged_run_with_everything_on_is_a_result():
    settings = {"loss": "mse", "data": user_models.least_squares, "optimizer.lr": 1e6, "steps": 200}
    settings |= {"control.t_gamma": 0, "stability.bounds": True, "eval.every": 200}
    result = run(SMALL, settings)
    assert (result.status, result.step) == ("diverged", 50)
    assert result.twins.steps == [0, 50] and result.twins.probes is None


def test_each_workers_model_is_scored_with_its_own_statistics():
    problem = problem_of({"model": user_models.normed, "eval.workers": True})
    trainer = Trainer(problem, CPU)
    metrics = run_loop(problem, trainer).metrics
    states = trainer.worker_parameters() | trainer.cohort.models.buffers
    for split, examples in problem.splits.items():
        x, y = problem.batches(split).take(np.arange(len(examples)))
        losses, accuracies = [], []
        for worker in range(5):
            model = user_models.normed().double().eval()
            model.load_state_dict({name: rows[worker] for name, rows in states.items()})
            losses.append(cross_entropy(model(x), y).item())
            accuracies.append((model(x).argmax(1) == y).double().mean().item())
        expected = np.mean(losses), max(losses), np.mean(accuracies), min(accuracies)
        names = "loss_mean", "loss_worst", "accuracy_mean", "accuracy_worst"
        assert [metrics[f"workers/{split}_{name}"] for name in names] == pytest.approx(expected)
