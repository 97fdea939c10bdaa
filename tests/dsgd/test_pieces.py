"""Fixed batches, given orders, and the choice of classes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dsgd import Experiment, InputError
from dsgd.data.sampling import Sampler, first_draws
from tests.reference import SMALL, problem_of, run

ONES_AND_EIGHTS = {"workers": 1, "data": {"classes": [8, 1], "per_class": 20}}


def drawn(problem, steps):
    """[steps, workers, batch]"""
    sampler = Sampler(dict(enumerate(problem.pieces)), problem.experiment)
    return np.array([sampler.batch(step) for step in range(steps)])


@pytest.mark.parametrize(("kind", "eights"), [("mixed", {2}), ("single_class", {0, 4})])
def test_fixed_batches_keep_their_members_and_are_reshuffled_whole(kind, eights):
    problem = problem_of(ONES_AND_EIGHTS, {"data.batches": kind, "batch_size": 4})
    assert problem.task.labels == [1, 8]
    assert set(problem.splits["val"].targets) == {0, 1}
    first, second = drawn(problem, 20).reshape(2, 10, 4)
    assert sorted(first.ravel()) == list(range(40))
    assert first.tolist() != second.tolist()
    assert sorted(first.tolist()) == sorted(second.tolist())
    assert set(problem.splits["train"].targets[first].sum(1)) == eights


def test_batches_that_do_not_divide_a_class_are_filled_and_drop_nothing(caplog):
    with caplog.at_level("INFO"):
        problem = problem_of(ONES_AND_EIGHTS, {"data.batches": "single_class", "batch_size": 8})
    assert "8 examples are repeated" in caplog.text
    epoch = drawn(problem, 6)[:, 0]
    assert set(epoch.ravel()) == set(range(40))
    assert not np.ptp(problem.splits["train"].targets[epoch], axis=1).any()


def test_a_given_order_is_followed(tmp_path):
    order = np.random.default_rng(0).permutation(12)
    np.save(tmp_path / "order.npy", order)
    small = {"data": {"train_size": 12, "sampling": "incremental"}, "batch_size": 2}
    for given_order in (order, str(tmp_path / "order.npy")):
        problem = problem_of(small, {"workers": 2, "data.order": given_order})
        for shard, stream in zip(problem.shards, drawn(problem, 6).swapaxes(0, 1), strict=True):
            assert stream.ravel().tolist() == 2 * [index for index in order if index in shard]
    of_batches = {"data": {"batches": "fixed", "partition": "contiguous", "order": [2, 0, 1]}}
    problem = problem_of(small, of_batches, {"workers": 2})
    assert drawn(problem, 3)[:, 1].tolist() == [[10, 11], [6, 7], [8, 9]]


@pytest.mark.parametrize("scheme", ["incremental", "random"])
def test_the_first_epochs_can_be_reshuffled(scheme):
    def stream(**data):
        sampler = Sampler({0: np.arange(10)}, Experiment(batch_size=4, data=data))
        return np.concatenate([sampler.batch(step)[0] for step in range(10)]).tolist()

    led = stream(sampling=scheme, reshuffled_epochs=1)
    assert led == stream()[:10] + stream(sampling=scheme)[10:]


def test_drop_last_skips_what_does_not_fill_a_batch():
    changes = {"workers": 1, "batch_size": 4, "data": {"train_size": 10, "drop_last": True}}
    epochs = drawn(problem_of(changes), 40).reshape(20, 8)
    assert {len(set(epoch)) for epoch in epochs} == {8}
    assert set(epochs.ravel()) == set(range(10))
    assert run(changes, {"eval.example_losses": True}).examples["example"].tolist() == [*range(8)]


def test_shared_draws_take_one_position_in_every_shard():
    changes = {"data": {"train_size": 50, "partition": "contiguous", "sampling": "random_shared"}}
    positions = drawn(problem_of(changes), 20) % 10
    assert not np.ptp(positions, axis=1).any()
    assert len(np.unique(positions)) == 10


@given(
    st.sampled_from(["reshuffle", "incremental", "random", "random_shared"]),
    st.sampled_from([(11,), (4, 3)]),
    st.integers(0, 2),
    st.booleans(),
)
def test_first_draws_agree_with_the_batches(scheme, shape, led, drop_last):
    data = {
        "sampling": scheme,
        "reshuffled_epochs": led,
        "drop_last": drop_last and len(shape) == 1,
    }
    experiment = Experiment(batch_size=3, steps=6, data=data)
    pieces = np.arange(np.prod(shape)).reshape(shape)
    stream = [i for step in range(6) for i in Sampler({2: pieces}, experiment).batch(step)[0]]
    expected = [stream.index(i) if i in stream else 18 for i in range(pieces.size)]
    assert first_draws(pieces.ravel(), 2, pieces, experiment).tolist() == expected


def test_twins_part_from_the_base_under_fixed_batches():
    metrics = run(SMALL, {"data.batches": "mixed", "batch_size": 4}).metrics
    assert metrics["stability/drawn"] == 4
    assert metrics["stability/distributed"] > 0


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"classes": [1, 11]}, "no class 11. It has 0, 1"),
        ({"per_class": 500}, "more than the smallest class"),
        ({"per_class": 5, "train_size": 50}, "Keep one"),
        ({"order": [1, 2, 3]}, "from 0 to 2 once"),
        ({"order": [1, 0], "sampling": "incremental"}, "it has 2 entries"),
        ({"order": "absent.npy"}, "cannot read"),
        ({"name": "quadratics", "batches": "mixed"}, "needs one class"),
        ({"name": "quadratics", "classes": [1]}, "one class for each"),
        ({"train_size": 20, "drop_last": True}, "no whole batch"),
    ],
)
def test_what_cannot_be_sampled_is_refused(data, message):
    with pytest.raises(InputError, match=message):
        problem_of({"data": data})
