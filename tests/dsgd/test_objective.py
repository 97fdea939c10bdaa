"""Losses, labels and accuracy, against values worked out from the trained model."""

from functools import partial

import numpy as np
import pytest
import torch
from sklearn.metrics import f1_score
from torch import nn
from torch.nn import functional as F

from dsgd import InputError, train
from tests import user_models

X = np.random.default_rng(0).normal(size=(200, 2)).astype(np.float32)
SIDE = (X[:, 0] > 0).astype(int)


def fitted(npz, targets, **settings):
    """The result, and its model's outputs on X."""
    data = {"name": npz(X, targets), "normalize": False}
    result = train({"data": data, "workers": 2, "steps": 100, "model": "linear"} | settings)
    return result, result.model(torch.tensor(X)).detach()


@pytest.mark.parametrize("loss", [F.l1_loss, nn.L1Loss(), "torch.nn:L1Loss"])
def test_torchs_losses_do_not_broadcast_a_column_against_a_vector(npz, loss):
    result, outputs = fitted(npz, 3 * X[:, 0], loss=loss)
    expected = np.abs(outputs[:, 0].numpy() - 3 * X[:, 0]).mean()
    assert result.metrics["val/loss"] == pytest.approx(expected, rel=1e-4)
    assert expected < 0.2


def test_a_users_loss_that_broadcasts_is_refused(npz):
    with pytest.raises(InputError, match="broadcasts"):
        fitted(npz, X[:, 0], loss=lambda output, target, reduction: (output - target).abs())


@pytest.mark.parametrize(
    "loss",
    [nn.CrossEntropyLoss(label_smoothing=0.1), partial(F.cross_entropy, label_smoothing=0.1)],
)
def test_torchs_class_losses_get_indices(npz, loss):
    result, outputs = fitted(npz, SIDE + 1, loss=loss)
    expected = F.cross_entropy(outputs, torch.tensor(SIDE), label_smoothing=0.1)
    assert result.metrics["val/loss"] == pytest.approx(float(expected), rel=1e-5)
    assert result.preprocessing["labels"] == [1, 2]


def test_a_hinge_sees_its_signs_and_is_scored_by_them(npz):
    def hinge(output, target, reduction):
        return (1 - target * output[:, 0]).relu()

    result, outputs = fitted(npz, 2 * SIDE - 1, loss=hinge, model=lambda: nn.Linear(2, 1))
    assert result.metrics["val/accuracy"] == ((outputs[:, 0] > 0).numpy() == SIDE).mean() > 0.95


def test_labels_that_a_users_loss_takes_as_indices_are_reported_so(npz):
    def own(output, target, reduction):
        return F.cross_entropy(output, target, reduction=reduction)

    result, outputs = fitted(npz, SIDE + 1, loss=own, model=lambda: nn.Linear(2, 3))
    predicted = np.array(result.preprocessing["labels"])[outputs.argmax(1)]
    assert result.metrics["val/accuracy"] == (predicted == SIDE + 1).mean() > 0.95


def test_a_sigmoid_needs_a_loss_for_probabilities(npz):
    def model():
        return nn.Sequential(nn.Linear(2, 1), nn.Sigmoid())

    with pytest.raises(InputError, match="ends in a sigmoid"):
        fitted(npz, SIDE, model=model)
    result, outputs = fitted(
        npz, SIDE, model=model, loss="torch.nn.functional:binary_cross_entropy"
    )
    assert result.metrics["val/accuracy"] == ((outputs[:, 0] > 0.5).numpy() == SIDE).mean() > 0.9


@pytest.mark.parametrize("dtype", [np.float32, np.int64, bool])
def test_one_hot_targets_are_classes(npz, dtype):
    assert torch.equal(fitted(npz, np.eye(2, dtype=dtype)[SIDE])[1], fitted(npz, SIDE)[1])


def test_ignored_positions_do_not_dilute_the_loss(npz):
    ids = np.random.default_rng(0).integers(6, size=(50, 8))
    targets = np.where(np.arange(8) < 2, ids, -100)
    result = train({"data": npz(ids, targets), "model": user_models.Tokens, "steps": 1})
    outputs = result.model(torch.tensor(ids)).detach()
    expected = F.cross_entropy(outputs.flatten(0, 1), torch.tensor(targets).flatten())
    assert result.metrics["val/loss"] == pytest.approx(float(expected), rel=1e-5)


def test_a_failing_metric_is_named(npz):
    with pytest.raises(InputError, match=r"metrics\.f1: it fails"):
        fitted(npz, SIDE, metrics={"f1": f1_score})
