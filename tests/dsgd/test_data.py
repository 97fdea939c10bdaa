from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import TensorDataset

from dsgd import InputError
from tests.reference import problem_of

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(12, 3)), np.arange(12) % 3


def loaded(data, *more):
    problem = problem_of({"data": data, "workers": 2}, *more)
    return problem, *problem.batches("train").take(np.arange(len(problem.splits["train"])))


@pytest.mark.parametrize(
    ("stored", "dtype", "seen"),
    [
        ((6, 5), np.uint8, (1, 6, 5)),
        ((6, 6), np.float32, (1, 6, 6)),
        ((6, 6), np.int64, (1, 6, 6)),
        ((6, 5, 3), np.uint8, (3, 6, 5)),
        ((3, 6, 5), np.float64, (3, 6, 5)),
        ((6, 5, 1), np.float16, (1, 6, 5)),
        ((6, 5), np.float32, (6, 5)),
        ((7,), np.int32, (7,)),
        ((7,), ">f4", (7,)),
        ((7,), np.uint16, (7,)),
        ((), np.float64, (1,)),
    ],
)
def test_inputs_reach_the_model_channels_first_and_standardized(npz, stored, dtype, seen):
    _, inputs, _ = loaded(npz(RNG.uniform(0, 255, (12, *stored)).astype(dtype), Y))
    assert inputs.shape == (12, *seen)
    groups = inputs.movedim(1 if len(seen) == 3 else -1, 0).flatten(1)
    np.testing.assert_allclose(groups.mean(1), 0, atol=1e-9)
    np.testing.assert_allclose(groups.std(1, correction=0), 1)


def test_without_normalization_values_are_as_stored(npz):
    images = RNG.integers(256, size=(12, 5, 6, 3), dtype=np.uint8)
    _, inputs, _ = loaded(npz(images, Y), {"data.normalize": False})
    np.testing.assert_array_equal(inputs, images.transpose(0, 3, 1, 2))


def test_square_sequences_can_be_told_from_images(npz):
    _, inputs, _ = loaded(npz(np.ones((12, 4, 4)), Y), {"data.args.images": False})
    assert inputs.shape == (12, 4, 4)
    assert (inputs == 0).all()  # a constant feature is not divided by zero


def test_normalization_comes_from_the_training_set_alone(npz):
    problem, *_ = loaded(npz(X, Y, x_test=X + 100))
    np.testing.assert_allclose(problem.preprocessing()["normalization"]["mean"], X.mean(0))


@pytest.mark.parametrize(
    ("stored", "labels"),
    [
        (Y, [0, 1, 2]),
        (Y[:, None].astype(np.uint8), [0, 1, 2]),
        (Y + 1, [1, 2, 3]),
        (Y * 1000, [0, 1000, 2000]),
        (np.array(["ant", "bee", "cat"])[Y], ["ant", "bee", "cat"]),
    ],
)
def test_labels_become_class_indices(npz, stored, labels):
    problem, _, targets = loaded(npz(X, stored))
    assert (problem.task.labels, targets.tolist()) == (labels, Y.tolist())


def test_the_targets_type_and_the_loss_choose_the_task(npz):
    assert loaded(npz(X, Y.astype(float)))[0].task.labels is None
    assert loaded(npz(X, X[:, :2]))[0].task.outputs == 2
    assert loaded(npz(X, Y + 1.0), {"loss": "cross_entropy"})[0].task.labels == [1, 2, 3]
    assert loaded(npz(X, Y * 10), {"loss": "mse"})[2].tolist() == (Y * 10.0).tolist()


def test_splits_are_disjoint_and_of_the_sizes_asked_for(npz):
    ids = np.arange(100.0)
    data = {"name": npz(ids, ids), "val_fraction": 0.2, "train_size": 30}
    targets = {name: set(part.targets) for name, part in loaded(data)[0].splits.items()}
    assert {name: len(part) for name, part in targets.items()} == {
        "train": 30,
        "val": 20,
        "test": 100,
    }
    assert not targets["train"] & targets["val"]
    splits = loaded(npz(x_train=ids, y_train=ids))[0].splits
    assert {name: len(part) for name, part in splits.items()} == {"train": 90, "val": 10}


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"images": X, "labels": Y}, "must hold x_train and y_train .* holds images, labels"),
        ({"x_train": X, "y_train": Y, "x_test": X}, "y_test is missing"),
        ({"x": X, "y": Y[:5]}, "x_train has 12 examples and y_train has 5"),
        ({"x": X, "y": Y, "x_test": X[:, :2]}, r"shape \[3\] and a held-out one \[2\]"),
        ({"x": np.where(np.arange(12)[:, None] == 7, np.nan, X), "y": Y}, "NaN .* index 7"),
        ({"x": X.astype(object), "y": Y}, "could run code"),
        ({"x": X.astype(str), "y": Y}, "must hold real numbers"),
        ({"x": np.arange(40.0), "y": np.arange(40) ** 2}, "loss=mse if they are amounts"),
        ({"x": X[:1], "y": Y[:1]}, "2 workers cannot share 1"),
    ],
)
def test_a_bad_npz_is_refused_with_its_cause(npz, arrays, message):
    with pytest.raises(InputError, match=message):
        loaded(npz(**arrays))


def test_a_cut_npz_is_refused(npz):
    path = Path(npz(X, Y))
    path.write_bytes(path.read_bytes()[:300])
    with pytest.raises(InputError, match="not a whole"):
        loaded(path)


def test_datasets_are_read_in_order():
    x, y = torch.randn(2500, 2, dtype=torch.float64), torch.arange(2500) % 2
    data = {"name": lambda: (TensorDataset(x, y), TensorDataset(x[:5], y[:5])), "normalize": False}
    _, inputs, targets = loaded(data)
    assert torch.equal(inputs, x)
    assert torch.equal(targets, y)


@pytest.mark.parametrize("draw", [torch.randn, np.random.default_rng(0).random])
def test_random_transforms_are_refused_rather_than_frozen(draw):
    class Noisy(TensorDataset):
        def __getitem__(self, index):
            return draw(2), index % 2

    with pytest.raises(InputError, match="random transforms"):
        loaded({"name": lambda: Noisy(torch.zeros(20)), "lazy": False})
