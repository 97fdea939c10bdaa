"""Datasets that are read batch by batch."""

import logging
import random
import tracemalloc

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn.functional import cross_entropy, one_hot
from torch.utils.data import ConcatDataset, Dataset, IterableDataset, Subset, TensorDataset
from torchvision import datasets, transforms

from dsgd import InputError, train
from dsgd.data.items import pad
from dsgd.machine import machine_bytes
from tests import user_datasets
from tests.reference import EXACT, assert_same, problem_of, run, trained, untimed
from tests.user_datasets import Jittered, Pictures, Sentences, Tagger, dropping, pictures

JITTERED = {"data": user_datasets.jittered, "model": dropping, "eval.every": 4}
SENTENCES = {"data": {"name": user_datasets.sentences, "collate": "pad"}, "model": Tagger}
BATCH = np.arange(8)[None]


def whole(problem, split="train"):
    return problem.batches(split).take(np.arange(len(problem.splits[split])))


class Items(Dataset):
    def __init__(self, item, size=40):
        self.item, self.size = item, size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.item(index)


@pytest.mark.parametrize(
    "changes",
    [
        {"data.args.listed": False, "data.augment": ["crop", "flip"], "stability.twins": 3},
        {"data": {"val_fraction": 0.2, "train_size": 40, "label_noise": 0.3}, "fast_path": False},
        {"data": {"classes": [5, 7], "per_class": 15, "partition": "dirichlet"}},
        {"data.label_noise": 0.5, "stability": {"twins": 3, "replacement": "itself"}},
        {"independent": True, "data.batches": "single_class", "data.normalize": False},
    ],
)
def test_a_lazy_set_trains_to_the_same_bits_as_one_in_memory(changes):
    settings = {"data": pictures, "model": dropping, "eval.every": 6}
    lazy, eager = (run(settings, changes, {"data.lazy": lazy}) for lazy in (True, "auto"))
    assert_same(lazy.model.state_dict(), eager.model.state_dict(), 0)
    np.testing.assert_equal(untimed(lazy.history), untimed(eager.history))


@pytest.mark.parametrize(
    "target",
    [
        lambda k: k / 7,
        lambda k: float(k % 2),
        lambda k: k % 2 == 0,
        lambda k: [k % 3],
        lambda k: one_hot(torch.tensor(k % 3), 3).float(),
        lambda k: np.array([k / 3, 1.0]),
    ],
)
def test_lazy_targets_mean_what_they_do_in_memory(target):
    data = {"name": lambda: Items(lambda k: (np.array([k, 1.0]), target(k)))}
    lazy, eager = (problem_of({"data": data | {"lazy": lazy}}) for lazy in (True, False))
    assert lazy.task == eager.task and lazy.splits["val"].is_lazy != eager.splits["val"].is_lazy
    for ours, theirs in zip(whole(lazy), whole(eager), strict=True):
        assert torch.equal(ours, theirs)


def test_draws_are_new_at_each_step_and_place_and_fixed_in_evaluation():
    problem = problem_of(JITTERED)
    batches, same = problem.batches("train"), np.zeros((2, 4), np.int64)
    drawn = batches.draw(same, [1, 2])[0]
    assert len(drawn.unique(dim=0)) == 8
    assert torch.equal(batches.draw(same[1:], [2])[0], drawn[4:])
    assert torch.equal(batches.take(np.array([7, 3]))[0], whole(problem)[0][[7, 3]])


def test_reading_leaves_every_global_generator_where_it_was():
    batches = problem_of(JITTERED).batches("train")

    def next_draws(between):
        torch.manual_seed(0), np.random.seed(0), random.seed(0)
        between()
        return torch.rand(()).item(), np.random.rand(), random.random()

    assert next_draws(lambda: batches.draw(BATCH, [0])) == next_draws(lambda: None)


def test_neither_the_path_nor_evaluations_nor_twins_change_a_draw():
    settings = JITTERED | {"data.augment": ["crop"]}
    assert trained(settings, {"steps": 1}).cohort.is_stacked
    expected = run(settings).model.state_dict()
    for changes in ({"fast_path": False}, {"eval.every": 5, "stability.twins": 2}):
        assert_same(run(settings, changes).model.state_dict(), expected)


@pytest.mark.parametrize("settings", [JITTERED, SENTENCES])
def test_a_twin_that_differs_in_nothing_stays_at_distance_zero(settings):
    distances = [
        run(settings, {"stability": {"twins": 2, "replacement": how}}).metrics[
            "stability/distributed"
        ]
        for how in ("itself", "held_out")
    ]
    assert distances[0] == 0 < distances[1]


def test_a_replaced_example_shifts_no_other_draw_and_gets_new_ones_itself():
    problem = problem_of(JITTERED)
    batches = problem.batches("train")
    before, _ = batches.draw(BATCH, [5])
    batches.substitute = 2, problem.batches("val").take(np.array([3]))
    after, labels = batches.draw(BATCH, [5])
    assert (before != after).flatten(1).any(1).tolist() == [k == 2 for k in range(8)]
    assert labels.tolist() == [0, 1, 0, 0, 1, 2, 0, 1]
    assert not torch.equal(after[2], batches.draw(BATCH, [6])[0][2])


@pytest.mark.parametrize("lazy", ["auto", True])
def test_a_draw_that_only_one_item_makes_is_not_frozen(lazy):
    items = Items(lambda k: (torch.rand(2) if k == 1234 else torch.ones(2), k % 2), 2000)
    problem = problem_of({"data": {"name": lambda: (items, items), "lazy": lazy}})
    batches, rare = problem.batches("train"), np.array([[1234]])
    first, again, other = (batches.draw(rare, [seed])[0] for seed in (0, 0, 1))
    assert torch.equal(first, again) and not torch.equal(first, other)


def test_a_generator_of_its_own_is_warned_of_and_refused_for_twins(caplog):
    own = np.random.default_rng(0)
    settings = {"data": lambda: Items(lambda k: (own.random(2), k % 2))}
    with caplog.at_level(logging.WARNING, "dsgd"):
        problem_of(settings)
    assert "this run will not repeat" in caplog.text
    with pytest.raises(InputError, match="data: the Dataset draws from a generator of its own"):
        problem_of(settings, {"stability.twins": 1})


def test_listed_labels_are_found_through_subsets_and_concatenations_without_reading():
    parts = Pictures(3000), Pictures(1000)
    joined = Subset(ConcatDataset(parts), range(3999, 0, -2))
    data = {"name": lambda: joined, "lazy": True, "normalize": False, "val_fraction": 0.001}
    problem = problem_of({"data": data, "data.partition": "shards"})
    assert sum(part.reads for part in parts) < 300
    inputs, labels = whole(problem)
    assert labels.tolist() == (inputs.flatten(1).mean(1) / 50 - 1).round().tolist()
    assert labels.tolist() == problem.true_labels.tolist()


def test_a_wrong_list_of_labels_is_never_trained_on():
    def listing(change):
        dataset = Pictures(3000)
        dataset.targets = change(np.array(dataset.targets))
        return problem_of({"data": {"name": lambda: (dataset, Pictures()), "lazy": True}})

    assert whole(listing(lambda y: y[::-1]))[1].tolist() == [0, 1, 2] * 1000
    with pytest.raises(InputError, match="label is not the one"):
        whole(listing(lambda y: np.where(np.arange(3000) == 1234, 5, y)))


def test_items_are_fetched_together_where_the_dataset_can():
    class Table(Items):
        def __getitems__(self, indices):
            calls.append(indices)
            return [self.item(index) for index in indices]

    calls, table = [], Table(lambda k: ([k, 1.0], k % 2))
    problem = problem_of({"data": {"name": lambda: (table, table), "lazy": True}})
    calls.clear()
    problem.batches("train").draw(BATCH, [0])
    assert calls == [list(range(8))]


def test_image_folders_and_torchvision_sets_give_the_same_pixels_lazily(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(10, 6, 6, 3), dtype=np.uint8)
    for index, image in enumerate(pixels):
        (tmp_path / "ab"[index // 5]).mkdir(exist_ok=True)
        Image.fromarray(image).save(tmp_path / "ab"[index // 5] / f"{index}.png")
    stored = whole(problem_of({"data": str(tmp_path)}))
    for source in (str(tmp_path), lambda: datasets.ImageFolder(tmp_path)):
        problem = problem_of({"data": {"name": source, "lazy": True}})
        assert problem.splits["train"].is_lazy
        assert all(map(torch.equal, whole(problem), stored))

    flips = transforms.RandomHorizontalFlip()
    problem = problem_of({"data": lambda: datasets.ImageFolder(tmp_path, flips)})
    seen = problem.batches("train").draw(0 * BATCH, [0])[0].unique(dim=0)
    assert len(seen) == 2 and torch.equal(seen[0], seen[1].flip(-1))


def test_memory_stays_flat_on_a_set_far_larger_than_the_machines():
    values = 2**18
    huge = Items(lambda k: (np.full(values, k % 2, np.float32), k % 2), machine_bytes() // values)
    huge.targets = np.arange(len(huge)) % 2
    data = {"name": lambda: huge, "normalize": False}
    settings = {"workers": 2, "batch_size": 2, "steps": 100, "eval.max_examples": 8}
    tracemalloc.start()  # it sees numpy's arrays, as which the items are made
    try:
        result = train(settings | {"data": data, "model": "linear", "optimizer.lr": 0.01})
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert result.metrics["val/accuracy"] == 1
    assert peak < 100 * 2**20 + 100 * len(huge)  # the steps alone read 400 MB


def test_pad_fills_inputs_with_0_and_labels_with_minus_100():
    inputs, targets = pad(
        [
            {"a": [4], "b": [[1.0]], "y": [1]},
            {"a": [5, 6], "b": [[2.0, 3.0], [4.0, 5.0]], "y": [0, 2]},
        ]
    )
    assert inputs["a"].tolist() == [[4, 0], [5, 6]]
    assert inputs["b"].tolist() == [[[1, 0], [0, 0]], [[2, 3], [4, 5]]]
    assert targets.tolist() == [[1, -100], [0, 2]]


def test_padding_changes_neither_the_loss_nor_a_metric():
    result = train(EXACT | SENTENCES | {"metrics.tokens": lambda _, y: (y >= 0).sum()})
    items = [Sentences()[k] for k in range(19)]
    losses = [
        cross_entropy(
            result.model.table(torch.tensor(own["input_ids"])), torch.tensor(own["labels"])
        )
        for own in items
    ]
    assert result.metrics["val/loss"] == pytest.approx(torch.stack(losses).mean().item())
    assert result.metrics["val/tokens"] == sum(len(own["labels"]) for own in items)


def test_a_collate_function_gets_one_workers_items_and_seeded_draws():
    sizes = []

    def mixup(items, training):
        sizes.append(len(items))
        x = torch.tensor(np.array([image for image, _ in items])) / 255
        y, share = one_hot(torch.tensor([label - 5 for _, label in items]), 3), torch.rand(())
        share = share if training else 1.0
        return tuple(share * own + (1 - share) * own.flip(0) for own in (x, y))

    settings = {"data": {"name": pictures, "collate": mixup}, "loss": "cross_entropy"}
    assert_same(run(settings).model.state_dict(), run(settings).model.state_dict(), 0)
    trainer = trained(settings, {"steps": 1})
    assert sizes[-5:] == [8] * 5 and not trainer.cohort.is_stacked


def test_text_is_tokenized_by_a_collate_object_and_still_has_classes():
    class Tokenizer:
        def __call__(self, lines):
            return pad(
                [([len(word) for word in text.split()], tag == "yes") for text, tag in lines]
            )

    def model(classes):
        return torch.nn.EmbeddingBag(9, classes, padding_idx=0)

    lines = Items(lambda k: ("so " * (k % 4) + ("bad", "good")[k % 2], ("no", "yes")[k % 2]))
    data = {"name": lambda: (lines, lines), "collate": Tokenizer(), "partition": "shards"}
    result = run({"data": data, "model": model, "optimizer.lr": 3, "steps": 30})
    assert result.metrics["val/accuracy"] == 1


class Stream(IterableDataset):
    def __iter__(self):
        yield torch.ones(2), 0


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"name": user_datasets.sentences}, r"shapes \[2\] and \[6\]. Set data.collate=pad"),
        ({"name": Jittered, "lazy": False}, "freeze its random transforms"),
        ({"name": Sentences, "collate": "pad", "lazy": False}, "data.lazy: with false"),
        ({"name": Sentences, "collate": "pad", "partition": "shards"}, "needs one class"),
        ({"name": Sentences, "collate": "pad", "augment": "flip"}, "needs images"),
        ({"name": Sentences, "collate": lambda items: items[99]}, r"collate: .*test_lazy.py, line"),
        ({"name": "digits", "collate": "pad"}, "digits is not a Dataset"),
        ({"name": Stream}, "IterableDataset"),
        ({"name": lambda: Items(lambda k: {"x": 1, "z": 2})}, r"a dict of \['x', 'z'\]"),
        ({"name": lambda: Items(lambda k: ("text", 0))}, "holds a str"),
        (
            {
                "name": lambda: TensorDataset(
                    torch.ones(9, 2) / torch.arange(9)[:, None], torch.ones(9)
                ),
                "lazy": True,
                "val_fraction": 0.1,
            },
            "item 0 holds NaN",
        ),
    ],
)
def test_refusals(data, message):
    with pytest.raises(InputError, match=message):
        run({"data": data})
