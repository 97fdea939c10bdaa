"""The field's algorithms, schedules and faults, against dense references and what is proved."""

import networkx as nx
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.utils.data import TensorDataset

from dsgd import Experiment, InputError
from dsgd.catalog import BUILT_IN
from dsgd.problem import CPU
from dsgd.stability.twins import MEASURES
from dsgd.topology import build_topology
from dsgd.training import faults
from dsgd.training.trainer import Trainer
from tests import user_models
from tests.dsgd.dense_algorithms import dense_weights, flat
from tests.dsgd.test_exchange import in_cohorts
from tests.reference import SMALL, assert_same, problem_of, run, trained

LINEAR = {"model": "linear"}
CONSTANT = {"optimizer.milestones": []}
ANY_MATRICES = ["awc", "atc", "gradient_tracking", "quasi_global_momentum", "gradient_push"]
COMPRESSORS = ["top_k", "random_k", "quantize", "qsgd"]
SCHEDULES = st.fixed_dictionaries(
    {
        "algorithm.local_steps": st.integers(1, 3),
        "algorithm.rounds": st.integers(1, 3),
        "algorithm.average_every": st.sampled_from([None, 4, 5]),
    }
)
FAULTS = st.fixed_dictionaries(
    {"faults.link_loss": st.sampled_from([0, 0.3]), "faults.absence": st.sampled_from([0, 0.3])}
)
QUADRATICS = {"data": "quadratics", "data.args.losses": 8, "workers": 8, "batch_size": 1} | CONSTANT
"""One loss for each worker, so a gradient has no noise."""
ONLY_GOSSIP = LINEAR | {"model.start": "different", "optimizer.lr": 0, "batch_size": 1}


def unbalanced():
    return nx.DiGraph([(0, 1), (1, 2), (2, 3), (3, 4), (4, 0), (1, 0), (2, 0), (3, 0)])


def untied():
    """The digits' pixels repeat, and among equal gradients any may be the k-th largest."""
    return [TensorDataset(torch.randn(size, 64), torch.arange(size) % 10) for size in (60, 10)]


def assert_dense(*layers):
    assert_same(flat(trained(*layers).worker_parameters()), dense_weights(*layers))


@pytest.mark.parametrize("topology", ["ring", "star", "complete"])
@pytest.mark.parametrize("algorithm", [*ANY_MATRICES[2:], "exact_diffusion"])
def test_each_algorithm_is_its_papers_recursion(algorithm, topology):
    assert_dense(CONSTANT, {"algorithm": algorithm, "topology": topology})


@given(
    st.sampled_from(ANY_MATRICES),
    st.sampled_from(["ring", "star", "complete", "random_matching", "base_k"]),
    SCHEDULES,
    FAULTS,
)
def test_schedules_and_faults_combine_with_each_algorithm(algorithm, topology, schedule, trouble):
    assert_dense(LINEAR, {"algorithm": algorithm, "topology": topology}, schedule, trouble)


@pytest.mark.parametrize("topology", ["ring", "complete"])
def test_exact_diffusion_takes_several_rounds_as_one_matrix(topology):
    settings = {"algorithm": "exact_diffusion", "algorithm.rounds": 3, "topology": topology}
    assert_dense(LINEAR, CONSTANT, settings)


@given(st.sampled_from([unbalanced, "one_peer_exponential"]), SCHEDULES, FAULTS)
def test_gradient_push_on_directed_graphs(topology, schedule, trouble):
    assert_dense(LINEAR, {"algorithm": "sgp", "topology": topology}, schedule, trouble)


@given(
    st.sampled_from(
        [{"fraction": 0.05}, *({"compressor": "quantize", "bits": bits} for bits in (1, 2, 4, 8))]
    ),
    st.sampled_from(["ring", "complete", "exponential"]),
    SCHEDULES,
)
def test_choco_is_its_papers_recursion(args, topology, schedule):
    algorithm = {"name": "choco", "args": args | {"gamma": 0.3}}
    assert_dense(LINEAR, {"algorithm": algorithm, "topology": topology, "data": untied}, schedule)


@pytest.mark.parametrize("compressor", ["top_k", "random_k"])
def test_choco_that_keeps_everything_is_atc(compressor):
    choco = {"algorithm": "choco", "algorithm.args": {"compressor": compressor, "fraction": 1}}
    assert_same(trained(choco).cohort.weights, trained({"algorithm": "atc"}).cohort.weights)


@pytest.mark.parametrize("optimizer", [{"momentum": 0.9, "weight_decay": 0.01}, {"name": "adam"}])
@pytest.mark.parametrize("algorithm", ["gradient_tracking", "exact_diffusion", "sgp", "choco"])
def test_one_worker_follows_its_optimizer(algorithm, optimizer):
    alone = {"workers": 1, "optimizer": optimizer, "model": user_models.Odd}
    assert_same(
        trained(alone, {"algorithm": algorithm}).cohort.weights, trained(alone).cohort.weights
    )


def worst_error(*layers):
    """The largest distance of a worker from the minimizer."""
    problem = problem_of(QUADRATICS, *layers)
    trainer = Trainer(problem, CPU)
    trainer.advance(problem.experiment.steps)
    return np.linalg.norm(trainer.cohort.weights.numpy() - problem.solutions[0], axis=1).max()


@pytest.mark.parametrize("algorithm", ["gradient_tracking", "exact_diffusion"])
def test_tracking_and_exact_diffusion_reach_the_optimum_where_awc_stalls(algorithm):
    settings = {"steps": 500, "optimizer.lr": 0.3}
    assert worst_error(settings, {"algorithm": algorithm}) < 1e-8
    assert worst_error(settings) > 0.1


@pytest.mark.parametrize(
    "conditions",
    [
        {"algorithm.local_steps": 4, "optimizer.lr": 0.1, "topology": "torus"},
        {"algorithm.average_every": 20},
        {"faults": {"link_loss": 0.3, "absence": 0.2}, "topology": "torus"},
        {"topology": "base_k"},
        {"topology": "exponential"},
        {"optimizer.warmup": 50, "faults.absence": 0.2, "topology": "torus"},
        {"control": {"t_gamma": 0, "rounds": 1}},
        {"optimizer": {"momentum": 0.5, "lr": 0.1, "milestones": [0.9]}},
    ],
)
@pytest.mark.parametrize("algorithm", ["gradient_tracking", "exact_diffusion"])
def test_they_stay_exact_under_other_conditions(algorithm, conditions):
    assert (
        worst_error({"steps": 1000, "optimizer.lr": 0.2, "algorithm": algorithm}, conditions) < 1e-8
    )


@pytest.mark.parametrize(
    "conditions",
    [
        {"topology": "base_k"},
        {"topology": "ring", "faults.link_loss": 0.9},
        {"topology": "ring", "algorithm.average_every": 50},
    ],
)
def test_exact_diffusion_does_not_overshoot_on_links_that_it_seldom_uses(conditions):
    many = {"workers": 64, "data.args.losses": 64, "steps": 600, "optimizer.lr": 0.01}
    assert worst_error(many, conditions, {"algorithm": "d2"}) < 1


def test_exact_diffusion_is_the_papers_recursion_while_the_rate_rises():
    warm_up = {"optimizer": {"warmup": 6, "warmup_lr": 1e-4}}
    assert_dense(LINEAR, CONSTANT, warm_up, {"algorithm": "d2"})


def test_a_drop_of_the_rate_does_not_jolt_exact_diffusion_off_the_optimum():
    settings = {"steps": 503, "optimizer": {"lr": 0.3, "milestones": [500]}}
    assert worst_error(settings, {"algorithm": "d2"}) < 1e-8


def test_exact_diffusion_does_not_drift_in_float32():
    """Its correction adds up the rounding of each round, and then moves the weights by that."""
    settings = ONLY_GOSSIP | {"model.start": "same", "precision": "float32"}
    problem = problem_of(
        settings, {"algorithm": "exact_diffusion", "topology": "grid", "workers": 9}
    )
    trainer = Trainer(problem, CPU)
    start = trainer.cohort.weights.clone()
    trainer.advance(300)
    assert_same(trainer.cohort.weights, start, 1e-9)


def gossiped(*layers):
    """The workers' weights before and after."""
    problem = problem_of(ONLY_GOSSIP, *layers)
    trainer = Trainer(problem, CPU)
    start = trainer.cohort.weights.clone()
    trainer.advance(problem.experiment.steps)
    return start, trainer.cohort.weights


@pytest.mark.parametrize("trouble", [{}, {"faults": {"link_loss": 0.2, "absence": 0.1}}])
def test_push_sum_finds_the_true_mean_on_an_unbalanced_graph(trouble):
    start, end = gossiped(
        {"algorithm": "gradient_push", "topology": unbalanced, "steps": 150}, trouble
    )
    assert_same(end, start.mean(0).expand_as(end), 1e-12)
    matrix = torch.tensor(build_topology(Experiment(topology=unbalanced, workers=5)).dense())
    assert (matrix.matrix_power(150) @ start - start.mean(0)).abs().max() > 0.01


@pytest.mark.parametrize(
    "settings",
    [
        *({"algorithm": "choco", "algorithm.args.compressor": name} for name in COMPRESSORS),
        {"faults.link_loss": 0.5},
        {"faults.absence": 0.5, "topology": "star"},
    ],
)
def test_compressed_and_lossy_gossip_keeps_the_mean_and_reaches_it(settings):
    start, end = gossiped(settings, {"steps": 400})
    assert_same(end.mean(0), start.mean(0), 1e-13)
    assert end.std(0).norm() < 1e-3 * start.std(0).norm()


@pytest.mark.parametrize(
    ("topology", "workers"), [("one_peer_exponential", 16), ("base_k", 11), ("base_k", 25)]
)
def test_finite_time_graphs_average_exactly_in_one_period(topology, workers):
    settings = {"topology": topology, "workers": workers}
    period = problem_of(settings).topology.period
    start, end = gossiped(settings, {"steps": period})
    assert_same(end, start.mean(0).expand_as(end), 1e-15)
    assert gossiped(settings, {"steps": period - 1})[1].std(0).max() > 1e-4


@given(st.sampled_from(["ring", "grid", "star", "torus"]), st.integers(1, 30), st.integers(0, 99))
def test_a_thinned_matrix_is_doubly_stochastic(topology, workers, step):
    trouble = {"link_loss": 0.4, "absence": 0.3}
    experiment = Experiment(topology=topology, workers=workers, faults=trouble)
    whole = faults.with_diagonal(build_topology(experiment).matrices[0])
    absent = faults.absent_workers(experiment, step)
    matrix = faults.thinned(whole, experiment, step, 0, absent).toarray()
    assert matrix.min() >= 0
    np.testing.assert_allclose([matrix.sum(0), matrix.sum(1)], np.ones((2, workers)))
    np.testing.assert_allclose(matrix[absent], np.eye(workers)[absent])


@pytest.mark.parametrize(
    ("trouble", "share"), [({"link_loss": 0.3}, 0.7), ({"absence": 0.3}, 0.49)]
)
def test_faults_happen_as_often_as_stated_and_send_nothing(trouble, share):
    settings = LINEAR | {"workers": 100, "steps": 50, "batch_size": 1}
    sent = [
        trained(settings, more).replicas.links.traffic.bytes for more in ({"faults": trouble}, {})
    ]
    assert sent[0] / sent[1] == pytest.approx(share, abs=0.025)


def test_an_absent_worker_keeps_its_weights_buffers_and_optimizer_state():
    problem = problem_of({"model": user_models.normed, "optimizer": "adam", "faults.absence": 0.5})
    trainer = Trainer(problem, CPU)
    trainer.advance(3)
    before = {name: rows.clone() for name, rows in trainer.cohort.tensors().items()}
    trainer.advance(1)
    absent = faults.absent_workers(problem.experiment, 3)
    assert 0 < absent.sum() < 5
    for name, rows in trainer.cohort.tensors().items():
        assert [a.equal(b) for a, b in zip(rows, before[name], strict=True)] == absent.tolist()


def test_local_sgd_with_one_step_is_allreduce():
    local = {"algorithm": "atc", "topology": "disconnected", "algorithm.average_every": 1}
    assert_same(trained(local).cohort.weights, trained({"algorithm": "allreduce"}).cohort.weights)


@pytest.mark.parametrize("algorithm", sorted(set(BUILT_IN["algorithm"]) - {"allreduce"}))
def test_periodic_averaging_ends_its_steps_in_consensus(algorithm):
    history = run(LINEAR, {"algorithm": algorithm, "algorithm.average_every": 4, "eval.every": 2})
    together = [row["consensus/distance_sq"] < 1e-25 for row in history.history]
    assert together == [True, False] * 3 + [True]


COMBINATIONS = [
    {"algorithm": "gradient_tracking", "topology": "one_peer_exponential", "algorithm.rounds": 2},
    {"algorithm": "exact_diffusion", "faults.link_loss": 0.3, "control.t_gamma": 4},
    {"algorithm": "qgm", "faults.absence": 0.3, "algorithm.average_every": 5},
    {"algorithm": "sgp", "topology": unbalanced, "faults.link_loss": 0.2},
    {"algorithm": "d2", "topology": "complete", "algorithm.local_steps": 2},
    {"topology": "complete", "faults.absence": 0.3, "algorithm.rounds": 2},
    *(
        {"algorithm": "choco", "algorithm.args.compressor": name, "control.t_gamma": 9}
        for name in COMPRESSORS
    ),
]


def convolutional():
    """The stacked path keeps its second layer's weights in another order."""
    convolutions = nn.Conv2d(1, 3, 3), nn.Tanh(), nn.Conv2d(3, 4, 3)
    return nn.Sequential(*convolutions, nn.Flatten(), nn.Linear(64, 10))


@pytest.mark.parametrize("settings", COMBINATIONS)
def test_the_fast_path_changes_no_message(settings):
    fast, plain = (
        trained(settings, {"model": convolutional, "fast_path": on}) for on in (True, False)
    )
    assert fast.cohort.models.layout.module_order(CPU) is not None
    assert_same(fast.worker_parameters(), plain.worker_parameters())


@pytest.mark.parametrize("cohorts", [2, 5])
@pytest.mark.parametrize("settings", COMBINATIONS)
def test_every_layout_gives_the_same_weights_and_counts(settings, cohorts):
    plain = {"fast_path": False}  # torch traces models in one thread at a time
    problems = [problem_of(LINEAR, plain, settings) for _ in range(cohorts)]

    def work(exchange):
        trainer = Trainer(problems[exchange.rank], CPU, exchange)
        with torch.no_grad():
            for _ in range(12):
                trainer.replicas.step()
        return trainer.cohort.weights, trainer.replicas.counters()

    weights, counters = zip(*in_cohorts(5, cohorts, work), strict=True)
    alone = trained(LINEAR, settings)
    assert_same(torch.cat(weights), alone.cohort.weights)
    assert list(counters) == [alone.replicas.counters()] * cohorts


@pytest.mark.parametrize("settings", COMBINATIONS)
def test_twins_share_every_draw_and_leave_the_base_run_alone(settings):
    twins = {"stability.twins": 2}
    same = run(LINEAR, SMALL, twins, settings, {"stability.replacement": "itself"})
    assert not any(same.twins.columns[name].any() for name in MEASURES)
    other, alone = (run(LINEAR, SMALL, settings, {"stability.twins": n}) for n in (2, 0))
    assert other.metrics["stability/distributed"] > 0
    assert_same(other.model.state_dict(), alone.model.state_dict(), 0)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"topology": unbalanced}, "row of worker 0 sums to .*gradient_push"),
        ({"topology": "exponential", "faults.link_loss": 0.1}, "faults.link_loss.*directed"),
        (
            {"topology": "directed_ring", "algorithm": "d2", "workers": 16},
            "drives the workers apart",
        ),
        (
            {"topology": "directed_ring", "algorithm": "qgm", "workers": 8},
            "drives the workers apart",
        ),
        ({"algorithm": "allreduce", "model.start": "different"}, "never agree"),
        ({"topology": "base_k", "algorithm": "choco"}, "varies in time"),
        ({"algorithm": "choco", "faults.absence": 0.1}, "faults.absence.*miss no message"),
        ({"algorithm": "allreduce", "algorithm.local_steps": 4}, "local SGD"),
        ({"algorithm": "allreduce", "faults.link_loss": 0.1}, "faults.link_loss"),
        ({"algorithm": "qgm", "optimizer.momentum": 0.9}, "algorithm.args.momentum"),
        ({"algorithm": "sgp", "topology": unbalanced, "control.t_gamma": 0}, "doubly stochastic"),
        ({"faults.absence": 0.1, "control.t_gamma": 0}, "control.rounds"),
        ({"faults.link_loss": 0.1, "control": {"t_gamma": 0, "distance": "local"}}, "Use exact"),
        ({"independent": True, "algorithm.average_every": 2}, "independent"),
        ({"faults.link_loss": 10}, "below 1"),
        ({"algorithm": "choco", "algorithm.args.fraction": 10}, "fraction.*up to 1"),
        ({"algorithm": "choco", "algorithm.args.bits": 4}, "top_k has none"),
        ({"algorithm": "choco", "algorithm.args": {"compressor": "qsgd", "bits": 3}}, "2, 4, 8"),
    ],
)
def test_a_combination_without_meaning_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        problem_of(settings)
