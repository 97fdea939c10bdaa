"""Real actors on a real two-node cluster."""

import json
import shutil
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import ray
import torch
from ray.util.placement_group import placement_group, remove_placement_group
from torch import nn

from actors.group import actor_group
from actors.slots import SLOTS_OF_A_SIZE
from dsgd import InputError, train
from dsgd.errors import ClusterError
from dsgd.stability.twins import MEASURES
from dsgd.training.loop import run_loop
from tests import user_models
from tests.actors.conftest import FAKE_GPU
from tests.orchestrator.conftest import dsgd
from tests.reference import EXACT, SMALL, assert_same, dense_reference, problem_of, trained, untimed

pytestmark = [pytest.mark.services, pytest.mark.usefixtures("two_nodes")]
MOMENTUM = {"workers": 4, "optimizer": {"momentum": 0.9, "weight_decay": 0.01}}


def on_cpu(*layers, actors):
    return problem_of(*layers, {"device": "cpu", "cluster.actors": actors})


def on_actors(*layers, actors):
    problem = on_cpu(*layers, actors=actors)
    with actor_group(problem) as group:
        assert len(group.seats) == actors
        return run_loop(problem, group), group.worker_parameters()


def assert_same_results(actual, expected):
    assert_same(actual.model.state_dict(), expected.model.state_dict())
    for ours, theirs in zip(untimed(actual.history), untimed(expected.history), strict=True):
        estimates = {name: theirs.pop(name) for name in list(theirs) if "theory/" in name}
        assert {name: ours[name] for name in theirs} == pytest.approx(
            theirs, rel=0, abs=1e-10, nan_ok=True
        )
        # These divide by small differences, and some are large.
        assert {name: ours[name] for name in estimates} == pytest.approx(estimates, nan_ok=True)


@pytest.mark.parametrize("actors", [1, 2, 4])
def test_every_layout_agrees_with_the_dense_reference_and_with_train(actors):
    result, workers = on_actors(MOMENTUM, actors=actors)
    assert_same(workers, dense_reference(MOMENTUM))
    assert_same_results(result, train(EXACT | MOMENTUM))


@pytest.mark.parametrize(
    ("actors", "settings"),
    [
        (1, {"topology": "complete"}),
        (2, {"topology": "exponential", "algorithm": "atc", "fast_path": False}),
        (4, {"topology": "star"}),
    ],
)
def test_every_layout_agrees_with_dropout_and_batch_norm(actors, settings):
    def median_logit(outputs, targets):
        return outputs.median()

    settings = MOMENTUM | settings | {"model": user_models.normed, "metrics": {"m": median_logit}}
    result, workers = on_actors(settings, actors=actors)
    assert_same(workers, trained(settings).worker_parameters())
    assert_same_results(result, train(EXACT | settings))


def test_an_example_replaced_by_itself_gives_exactly_zero_on_two_actors():
    settings = {"model": user_models.normed, "precision": "float32", "control.t_gamma": 9}
    stability = {"stability": {"replacement": "itself", "memory_gb": 0}}
    result, _ = on_actors(MOMENTUM, SMALL, settings, stability, actors=2)
    assert result.metrics["stability/drawn"] == 4
    assert not any(result.twins.columns[name].any() for name in MEASURES)


@pytest.mark.parametrize(
    ("actors", "control"),
    [
        (2, {"t_gamma": 4}),
        (3, {"t_gamma": 3, "until": 8, "peak_fraction": 0.5, "distance": "local"}),
        (4, {"t_gamma": 6, "gamma": 0.01, "max_rounds": 2, "outside": "average"}),
    ],
)
def test_every_layout_agrees_on_twins_control_and_bounds(actors, control):
    settings = MOMENTUM | SMALL | {"model": user_models.normed, "workers": 6, "control": control}
    settings |= {"stability.twins": 2, "stability.bounds": True, "eval.workers": True}
    result, expected = on_actors(settings, actors=actors)[0], train(EXACT | settings)
    assert result.metrics["control/rounds"] > 0 < result.metrics["stability/distributed"]
    assert_same_results(result, expected)
    assert_same(result.control, expected.control)
    assert_same(result.twins.columns, expected.twins.columns)


@pytest.mark.parametrize(
    ("settings", "tables"),
    [
        (
            {"data": "phase_retrieval", "data.args": {"dimension": 4, "measurements": 24}}
            | {"independent": True, "eval": {"incoherence": True, "batch_loss": True}},
            ["repeats"],
        ),
        (
            {"model": user_models.normed, "model.start": "different", "data.train_size": 80}
            | {"data.batches": "mixed", "control": {"t_gamma": 4, "rounds": 2}}
            | {"eval": {"incoherence": True, "example_losses": True, "batch_norm": "first_worker"}},
            ["examples", "incoherence", "control"],
        ),
    ],
)
def test_every_layout_agrees_on_starts_repeats_and_incoherence(settings, tables):
    result, expected = on_actors(settings, actors=3)[0], train(EXACT | settings)
    assert result.metrics["incoherence/epsilon"] > 0
    assert_same_results(result, expected)
    for name in tables:
        ours, theirs = getattr(result, name), getattr(expected, name)
        torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-9, equal_nan=True)


def test_allreduce_agrees_on_uneven_cohorts_with_unused_parameters():
    settings = MOMENTUM | {"algorithm": "allreduce", "model": user_models.Branching}
    assert_same(on_actors(settings, actors=3)[1], trained(settings).worker_parameters())


@pytest.mark.parametrize(
    ("topology", "needed"),
    [
        ("ring", [{1: [3], 3: [11]}, {0: [2], 2: [6]}, {1: [5], 3: [9]}, {2: [8], 0: [0]}]),
        ("star", [{1: [3, 4, 5], 2: [6, 7, 8], 3: [9, 10, 11]}, {0: [0]}, {0: [0]}, {0: [0]}]),
    ],
)
def test_an_actor_gets_only_the_rows_it_has_an_edge_to_from_the_object_store(topology, needed):
    def watch(actor):
        """Label each row with its worker, and note all that is received."""
        cohort, receive, actor.seen = actor.trainer.cohort, actor._transport.receive, []
        cohort.weights[:] = torch.tensor(cohort.workers)[:, None]

        def noting(sender, number):
            (rows,) = message = receive(sender, number)
            actor.seen.append((sender, rows[:, 0].tolist(), mapped_file(rows.ctypes.data)))
            return message

        actor._transport.receive = noting

    with actor_group(on_cpu({"workers": 12, "topology": topology}, actors=4)) as group:
        assert len({seat.node for seat in group.seats}) == 2
        ray.get([actor.__ray_call__.remote(watch) for actor in group.actors])
        group.advance(1)
        seen = ray.get([actor.__ray_call__.remote(lambda a: a.seen) for actor in group.actors])
        unread = [a.__ray_call__.remote(lambda a: len(a.mailbox._messages)) for a in group.actors]
        assert ray.get(unread) == [0] * 4
    for messages, expected in zip(seen, needed, strict=True):
        assert sorted((sender, rows) for sender, rows, _ in messages) == sorted(expected.items())
        assert all("plasma" in file for _, _, file in messages)


def test_reused_objects_keep_messages_whole_and_leave_nothing_behind():
    """The reader holds some messages, reads others late, and gets more than the slots take."""

    def send(actor, numbers):
        for number in numbers:
            actor._transport.send([1], number, [np.full(50_000, number), np.arange(number)])

    def read(actor, numbers, hold):
        messages = [actor._transport.receive(0, number) for number in numbers]
        actor.held = [*getattr(actor, "held", []), *messages[:hold]]
        return [(set(a.tolist()), len(b)) for a, b in actor.held + messages]

    semaphores = set(Path("/dev/shm").glob("sem.*"))
    experiment = on_cpu({"cluster.cpus_per_actor": 0.25}, actors=2)
    with actor_group(experiment) as group:
        assert len({seat.node for seat in group.seats}) == 1
        writer, reader = (actor.__ray_call__ for actor in group.actors)
        for first in (0, 6, 12):
            numbers = range(first, first + 6)
            ray.get(writer.remote(send, numbers))
            got = ray.get(reader.remote(read, [first, *numbers[:0:-1]], 1))
            held = range(0, first + 1, 6)
            assert got == [({k}, k) for k in [*held, first, *numbers[:0:-1]]]
        assert ray.get(writer.remote(lambda a: a._transport._slots._count)) == SLOTS_OF_A_SIZE
    assert set(Path("/dev/shm").glob("sem.*")) == semaphores


def mapped_file(address):
    """The file whose mapping holds this address. Ray's object store is named plasma."""
    import psutil

    for region in psutil.Process().memory_maps(grouped=False):
        start, end = (int(bound, 16) for bound in region.addr.split("-"))
        if start <= address < end:
            return region.path
    return ""


@pytest.mark.parametrize(("actors", "share"), [("auto", 1), (4, 0.5)])
def test_actors_are_pinned_to_gpus_or_shares_of_them(actors, share):
    def reservation(_):
        assigned = ray.get_runtime_context().get_assigned_resources()
        return assigned["GPU"], ray.util.get_current_placement_group() is not None

    with actor_group(problem_of({"cluster.actors": actors})) as group:
        pins = [(seat.node, seat.visible_gpus) for seat in group.seats]
        held = ray.get([actor.__ray_call__.remote(reservation) for actor in group.actors])
    assert held == [(share, True)] * int(2 / share)
    assert {gpu for _, gpu in pins} == {FAKE_GPU}
    assert [pins.count(pin) for pin in set(pins)] == [1 / share] * 2


def test_a_gpu_that_torch_cannot_use_is_refused():
    with (
        actor_group(problem_of({"device": "cuda", "cluster.actors": 1})) as group,
        pytest.raises(InputError, match="torch finds no GPU"),
    ):
        _ = group.seats


def test_the_users_files_and_packages_reach_other_nodes(tmp_path, monkeypatch):
    sources = {
        "net.py": "from shipped_layer import Layer\nclass Net(Layer): pass",
        "shipped_layer.py": "import torch\nclass Layer(torch.nn.Linear):\n"
        "  def __init__(self): super().__init__(64, 10)\n"
        "  def forward(self, x): return super().forward(x.flatten(1))",
        "shipped/__init__.py": "",
        "shipped/value.txt": "7",
        "shipped/late.py": "import pathlib\nVALUE = (pathlib.Path(__file__).parent / 'value.txt')",
        "shipped/scores.py": "def seven(outputs, targets):\n"
        "  from .late import VALUE\n  return int(VALUE.read_text())",
    }
    (project := tmp_path / "project" / "shipped").mkdir(parents=True)
    for name, text in sources.items():
        (project.parent / name).write_text(text)
    monkeypatch.chdir(project.parent)
    problem = on_cpu({"model": "net.py:Net", "metrics.seven": "shipped.scores:seven"}, actors=2)
    monkeypatch.chdir(tmp_path)
    with actor_group(problem) as group:
        shutil.rmtree(project.parent)  # the nodes share this disk, so take the originals away
        assert len({seat.node for seat in group.seats}) == 2
        result = run_loop(problem, group)
    assert result.metrics["val/seven"] == 7
    assert_same(result.model.weight, train(EXACT | {"model": "linear"}).model[1].weight)


def test_code_that_differs_on_the_actors_is_refused(tmp_path):
    source = "from torch import nn\nclass Net(nn.Linear):\n  def forward(self, x): return {}"
    (file := tmp_path / "net.py").write_text(source.format("super().forward(x.flatten(1))"))
    model = {"name": f"{file}:Net", "args": {"in_features": 64, "out_features": 10}}
    problem = on_cpu({"model": model}, actors=1)
    file.write_text(source.format("2 * super().forward(x.flatten(1))"))
    with actor_group(problem) as group, pytest.raises(InputError, match="other losses"):
        _ = group.seats


def test_a_module_that_torch_cannot_pickle_is_rebuilt_on_the_actor():
    settings = {"model": user_models.parametrized}
    assert_same(on_actors(settings, actors=1)[1], dense_reference(settings))


def test_a_module_that_cannot_travel_is_refused():
    def locked():
        model = nn.Sequential(nn.Flatten(), nn.Linear(64, 10))
        model.lock = threading.Lock()
        return model

    with pytest.raises(InputError, match="cannot be sent"):
        on_actors({"model": locked}, actors=1)


def test_a_failing_actor_ends_the_run_although_its_peer_waits():
    class Failing:
        def step(self, cohort, gossip):
            if 0 in cohort.workers and cohort.step == 2:
                raise ArithmeticError("the user's own bug")
            gossip.mix(cohort.weights)

    with pytest.raises(ArithmeticError, match="the user's own bug"):
        on_actors({"algorithm": Failing}, actors=2)
    assert_cores_come_back()


def test_a_lost_actor_ends_the_run():
    with actor_group(on_cpu(actors=2)) as group:
        assert np.isfinite(group.advance(1))
        threading.Timer(0.3, ray.kill, [group.actors[1]]).start()
        with pytest.raises(ClusterError, match="an actor was lost"):
            group.advance(10**9)


def test_the_command_joins_a_running_cluster_and_leaves_it_free(two_nodes, tmp_path):
    settings = [f"cluster.address={two_nodes.address}", "device=cpu", "cluster.actors=2"]
    report = json.loads(dsgd("run", *settings, "steps=50", "--json", cwd=tmp_path).stdout)
    assert (report["status"], report["actors"]) == ("finished", 2)
    assert_cores_come_back()


def assert_cores_come_back():
    deadline = time.monotonic() + 30
    while ray.available_resources().get("CPU") != 2:
        assert time.monotonic() < deadline, "the run kept its cores"
        time.sleep(0.1)


def test_a_busy_cluster_gives_what_is_free_and_a_full_one_times_out():
    others = [placement_group([{"CPU": 1}])]
    try:
        assert others[0].wait(20)
        with actor_group(on_cpu(actors=2)) as group:
            assert group.layout.cpus == 0.5
        others.append(placement_group([{"CPU": 1}]))
        assert others[1].wait(20)
        with pytest.raises(ClusterError, match="no free core for 1 s"):
            on_actors({"cluster.wait_seconds": 1}, actors=1)
    finally:
        for other in others:
            remove_placement_group(other)
