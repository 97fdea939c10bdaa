from itertools import product

import numpy as np
import pytest
import torch
from scipy import stats
from torchvision.transforms import functional

from tests.reference import assert_same, problem_of, run

BOTH = {"data": {"augment": ["crop", "flip"], "train_size": 60}}


def variants(image, margin):
    padded, places = functional.pad(image, margin), range(2 * margin + 1)
    crops = [functional.crop(padded, *at, *image.shape[1:]) for at in product(places, places)]
    return torch.stack([*crops, *map(functional.hflip, crops)])


@pytest.mark.parametrize(("shape", "margin"), [((3, 32, 32), 4), ((1, 28, 28), 4), ((2, 8, 11), 1)])
def test_images_are_torchvisions_padded_crops_and_flips_each_equally_often(npz, shape, margin):
    images = np.random.default_rng(0).integers(1, 256, (5, *shape), dtype=np.uint8)
    problem = problem_of({"data": {"name": npz(images, np.arange(5)), "augment": ["crop", "flip"]}})
    scaling = problem.input_format.normalization
    expected = variants(torch.tensor(images[0]), margin)
    numbers = {own.numpy().tobytes(): number for number, own in enumerate(expected)}
    drawn, _ = problem.batches("train").draw(np.zeros((50, 40), np.int64), range(50))
    stored = (drawn.numpy() * scaling.std + scaling.mean).round().astype(np.uint8)
    counts = np.bincount([numbers[own.tobytes()] for own in stored], minlength=len(expected))
    assert counts.min() > 0 and stats.chisquare(counts).pvalue > 0.001


def test_flips_alone_shift_nothing_and_never_touch_the_stored_images():
    batches = problem_of({"data": {"augment": "flip", "normalize": False}}).batches("train")
    stored, _ = batches.take(np.arange(40))
    drawn, _ = batches.draw(np.arange(40)[None], [0])
    kept, flipped = ((drawn == own).flatten(1).all(1) for own in (stored, stored.flip(3)))
    assert (kept ^ flipped).all() and kept.any() and flipped.any()
    assert torch.equal(batches.take(np.arange(40))[0], stored)


def test_only_training_is_augmented_and_alike_on_both_paths():
    stacked, plain, without = (
        run(BOTH),
        run(BOTH, {"fast_path": False}),
        run(BOTH, {"data.augment": []}),
    )
    assert_same(stacked.model.state_dict(), plain.model.state_dict())
    assert stacked.history[0]["train/loss"] == without.history[0]["train/loss"]
    assert stacked.metrics["train/loss"] != without.metrics["train/loss"]


def test_twins_share_the_base_runs_crops():
    twins = {"stability": {"twins": 3, "replacement": "itself"}}
    assert run(BOTH, twins).metrics["stability/distributed"] == 0
