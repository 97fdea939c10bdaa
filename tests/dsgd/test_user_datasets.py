"""The forms that users' Datasets and collate functions take."""

import itertools
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pack_sequence
from torch.utils.data import Subset, TensorDataset, default_collate
from torchvision.transforms import v2

from dsgd import InputError
from tests.dsgd.test_lazy import BATCH, Items, whole
from tests.reference import assert_same, problem_of, run

RNG = np.random.default_rng(0)
PIXELS = RNG.integers(256, size=(40, 9, 8, 3), dtype=np.uint8)
X = torch.tensor(RNG.normal(size=(400, 4)))
Y = X[:, :3].argmax(1)
TABLE = TensorDataset(X, Y)
BCE = "torch.nn.functional:binary_cross_entropy_with_logits"


def both(dataset):
    return lambda: (dataset, dataset)


def by_first_feature(items):
    return default_collate(sorted(items, key=lambda item: -item[0][0]))


def mixing(chance):
    def collate(items):
        x, y = default_collate(items)
        if random.random() >= chance:
            return x, y
        x, y = v2.MixUp(num_classes=4)(x[:, None, None], y)
        return x[:, 0, 0], y[:, :3]

    return collate


def mix_in_training(items, training):
    return mixing(0.5 * training)(items)


class Transformed(Items):
    def __init__(self, transform):
        super().__init__(lambda k: (X[k], Y[k]))
        self.transform = transform

    def __getitem__(self, index):
        x, y = self.item(index)
        return self.transform(x) if self.transform else x, y


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("images", [PIXELS, PIXELS[..., 0]], ids=["channels last", "grey"])
def test_images_keep_their_shape_and_are_treated_as_those_of_an_npz(npz, images, lazy):
    sources = both(Items(lambda k: (images[k], k % 2))), npz(images, np.arange(40) % 2)
    settings = ({"name": own, "lazy": lazy, "augment": ["crop", "flip"]} for own in sources)
    ours, theirs = (
        problem_of({"data": own}).batches("train").draw(BATCH, [0])[0] for own in settings
    )
    assert ours.shape[1:] == images.shape[1:]
    assert_same(ours, theirs.movedim(1, -1).squeeze(-1))


def test_a_convolutional_model_asks_for_channels_first():
    with pytest.raises(InputError, match=r"resnet20 needs .* \[9, 8, 3\].*permute"):
        problem_of({"data": lambda: Items(lambda k: (PIXELS[k], k % 2)), "model": "resnet20"})


def test_split_off_validation_is_read_through_the_held_out_transform(caplog):
    noisy = Transformed(lambda x: x + torch.randn(4))
    data = {"val_fraction": 0.25, "normalize": False}
    pair = Subset(noisy, range(40)), Subset(Transformed(None), range(9))
    problem = problem_of({"data": data | {"name": lambda: pair}})
    assert torch.equal(whole(problem, "val")[0], X[problem.splits["val"].inputs.indices])
    assert not np.isin(whole(problem)[0], X).any() and "goes through them" not in caplog.text
    problem_of({"data": data | {"name": lambda: (noisy, TABLE)}})
    assert "goes through them" in caplog.text


@pytest.mark.parametrize(
    "kind", [np.random.default_rng, np.random.RandomState, random.Random, None]
)
def test_a_generator_of_its_own_is_found_even_if_it_changes_no_item(kind, caplog):
    own = kind(0) if kind else torch.Generator()

    def rarely(x):
        return x + ((own.random() if kind else torch.rand((), generator=own)) > 1)

    problem = problem_of({"data": both(Subset(Transformed(v2.Compose([rarely])), range(40)))})
    assert problem.splits["train"].is_lazy and "will not repeat" in caplog.text


def test_a_generator_that_is_seeded_for_each_item_is_not_random():
    own = torch.Generator()
    items = Items(lambda k: (torch.rand(2, generator=own.manual_seed(k)), k % 2))
    assert not problem_of({"data": both(items)}).splits["train"].is_lazy


def test_a_count_of_visits_is_not_frozen_and_set_epoch_is_warned_of(caplog):
    visits = iter(range(10**9))
    items = Items(lambda k: (X[k] * (1 + next(visits) // 400), Y[k]), 400)
    items.set_epoch = print
    assert problem_of({"data": lambda: (items, TABLE)}).splits["train"].is_lazy
    assert "will not repeat" in caplog.text and "set_epoch is never called" in caplog.text


def test_a_stale_list_is_refused_under_a_random_transform():
    items = Items(lambda k: (X[k] + torch.randn(4), Y[k]), 400)
    items.targets = (Y + (torch.arange(400) == 123)) % 3
    with pytest.raises(InputError, match=r"label is not the one .* item 123 of the training set"):
        whole(problem_of({"data": both(items)}))


@pytest.mark.parametrize("listed", [False, True])
def test_a_transform_that_seldom_changes_labels_is_numbered_and_mislabelled(listed):
    def item(k):
        changed = k > 100 and k % 10 == 3 and random.random() < 0.2
        label = (int(Y[k]) + changed) % 3
        return [label, changed], 1 + label

    items = Items(item, 400)
    items.targets = Y + 1 if listed else None
    problem = problem_of({"data": {"name": both(items), "normalize": False, "label_noise": 0.1}})
    inputs, targets = problem.batches("train").draw(np.arange(400)[None], [0])
    drawn, table = inputs[:, 0].long(), torch.tensor(problem.splits["train"].targets)
    changed = drawn != torch.tensor(problem.true_labels)
    assert changed.any() and torch.equal(targets, drawn.where(changed, table))
    whole(problem)


def test_mixup_in_training_leaves_evaluation_as_it_is():
    settings = {"data": {"name": both(TABLE), "collate": mix_in_training}}
    batches = problem_of(settings).batches("train")
    assert {batches.draw(BATCH, [seed])[1].ndim for seed in range(20)} == {1, 2}
    result = run(settings, {"stability.twins": 1})
    outputs = result.model(X).detach()
    assert result.metrics["val/loss"] == pytest.approx(cross_entropy(outputs, Y).item())
    assert result.metrics["val/accuracy"] == (outputs.argmax(1) == Y).double().mean()


def test_a_collate_that_sorts_changes_nothing():
    data = {"name": both(TensorDataset(X, Y + 1)), "partition": "dirichlet"}
    ours, theirs = (
        run({"data": data | {"collate": collate}, "model": "linear", "stability.twins": 3})
        for collate in (by_first_feature, default_collate)
    )
    assert_same(ours.model.state_dict(), theirs.model.state_dict())
    for name in ("val/accuracy", "stability/distributed", "stability/hypothesis"):
        assert ours.metrics[name] == pytest.approx(theirs.metrics[name])


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("dtype", [torch.long, torch.bool])
def test_multi_hot_targets_are_values_to_a_binary_loss(dtype, lazy):
    ours, floats = (
        {"data": {"name": both(TensorDataset(X, (X > 0).to(own))), "lazy": lazy}}
        for own in (dtype, torch.float)
    )
    losses = [run(own, {"loss": BCE}).metrics["val/loss"] for own in (ours, floats)]
    assert losses[0] == pytest.approx(losses[1])
    with pytest.raises(InputError, match=f"4 targets of 0 or 1.*{BCE}"):
        problem_of(ours)


def test_a_binary_loss_gets_one_logit_for_two_classes():
    data = {"name": both(TensorDataset(X, X[:, 0] > 0)), "normalize": False}
    result = run({"data": data, "model": "linear", "loss": BCE})
    assert (
        result.metrics["val/accuracy"]
        == ((result.model(X)[:, 0] > 0) == (X[:, 0] > 0)).double().mean()
    )


@pytest.mark.parametrize("data", [{}, {"lazy": True}, {"collate": "pad"}])
def test_labels_may_be_names_and_datasets_may_come_in_a_dict(data):
    items = Items(lambda k: (X[k], ("ant", "beetle", "cat")[Y[k]]))
    problem = problem_of({"data": data | {"name": lambda: {"train": items, "test": items}}})
    assert problem.task.labels == ["ant", "beetle", "cat"]
    assert torch.equal(whole(problem, "val")[1], Y[:40])


def test_held_out_images_may_be_larger_if_the_model_takes_them():
    def pooling():
        return nn.Sequential(nn.Conv2d(3, 2, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten())

    small = Items(lambda k: (Image.fromarray(PIXELS[k, :6, :6]), k % 2))
    data = {"data": lambda: (small, Items(lambda k: (Image.fromarray(PIXELS[k]), k % 2)))}
    assert np.isfinite(run(data, {"model": pooling}).metrics["val/loss"])
    with pytest.raises(InputError, match=r"fails on val inputs of shape \[3, 9, 8\]"):
        problem_of(data)
    with pytest.raises(InputError, match="cannot replace a training input"):
        problem_of(data, {"model": pooling, "stability.twins": 1})


def with_gap(gap):
    return lambda: (
        TABLE,
        Subset(Items(lambda k: gap() if k == 123 else TABLE[k], 400), range(400)),
    )


def skipping(items):
    return default_collate([item for item in items if item is not None])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"name": lambda: (TABLE, TensorDataset(X.byte(), Y))}, "inputs are float64 and .* uint8"),
        ({"name": lambda: (TABLE, TensorDataset(X, X[:, 0])), "lazy": True}, "targets are int64"),
        ({"collate": mixing(1)}, r"collate\(items, training\)"),
        ({"collate": mixing(0.2)}, r"collate\(items, training\)"),
        ({"collate": mix_in_training, "label_noise": 0.3}, "cannot follow its example"),
        ({"collate": mix_in_training, "classes": [1, 2]}, "cannot be numbered anew"),
        ({"collate": by_first_feature, "label_noise": 0.1}, "cannot follow its example"),
        ({"name": with_gap(lambda: None), "collate": skipping}, "returns 399 examples for .* 400"),
        ({"name": with_gap(lambda: None)}, "a NoneType.* item 123 of the held-out set"),
        ({"name": with_gap(lambda: 1 / 0)}, "item 123 of the held-out set .*ZeroDivisionError"),
        ({"collate": lambda own: (pack_sequence([x for x, _ in own]), Y)}, "a PackedSequence"),
        ({"name": lambda: (TABLE,) * 3}, r"\(train, val, test\).*val_fraction"),
        ({"name": lambda: dict.fromkeys(("train", "val", "test"), TABLE)}, "Keep one held-out"),
        ({"name": lambda: TensorDataset(X, Y, Y)}, "a tuple of 3. Leave out extras"),
        ({"name": lambda: Items(lambda k: {"x": X[k], "y": Y[k], "id": k})}, r"\['x', 'id'\]"),
    ],
)
def test_refusals(data, message):
    with pytest.raises(InputError, match=message):
        run({"data": {"name": both(TABLE)} | data})


def test_example_losses_are_refused_with_a_collate_that_sorts():
    data = {"name": both(TensorDataset(X, torch.arange(400) == 123)), "collate": by_first_feature}
    with pytest.raises(InputError, match="cannot be traced"):
        problem_of({"data": data, "eval.example_losses": True})


@pytest.mark.parametrize("disturbed_read", [0, 200])
def test_a_draw_by_another_thread_does_not_make_a_dataset_random(disturbed_read):
    """In a sweep, data is read while Tune's thread draws. A resume would then find other data."""
    reads = itertools.count()

    class Disturbed(list):
        def __getitem__(self, index):
            if next(reads) == disturbed_read:
                with ThreadPoolExecutor(1) as other:
                    other.submit(random.random)
            return super().__getitem__(index)

    items = Disturbed((torch.full((3,), float(k)), k % 2) for k in range(300))
    assert not problem_of({"data": lambda: items}).splits["train"].is_lazy
