"""The stacked path computes what the module itself does, or is not used."""

from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from dsgd.stacked import gradients
from tests import user_models
from tests.reference import assert_same, trained


def assert_paths_agree(*layers, tolerance=1e-10):
    fast, plain = trained(*layers), trained(*layers, {"fast_path": False})
    assert fast.cohort.is_stacked
    assert not plain.cohort.is_stacked
    assert_same(fast.worker_parameters(), plain.worker_parameters(), tolerance)
    assert_same(fast.cohort.models.buffers, plain.cohort.models.buffers, tolerance)
    assert fast.evaluate().metrics == pytest.approx(
        plain.evaluate().metrics, abs=tolerance, rel=tolerance
    )


@pytest.mark.parametrize("stack_values", [1, 20_000, 2**24])
@pytest.mark.parametrize(
    "model",
    ["lenet", user_models.normed, user_models.Functional, user_models.Odd, user_models.lazy],
)
def test_stacks_of_any_size_equal_the_plain_path(model, stack_values, monkeypatch):
    monkeypatch.setattr(gradients, "STACK_VALUES", stack_values)
    assert_paths_agree({"model": model, "optimizer": {"momentum": 0.9, "weight_decay": 0.01}})


@pytest.mark.parametrize("model", ["resnet18", "resnet20", "vgg11"])
def test_the_large_models_equal_the_plain_path(model, npz):
    images = np.random.default_rng(0).integers(256, size=(16, 32, 32, 3), dtype=np.uint8)
    settings = {"model": model, "data": npz(images, np.arange(16) % 4), "workers": 2, "steps": 2}
    assert_paths_agree(settings, {"optimizer": {"lr": 0.001, "weight_decay": 0.1}})


@given(*(st.integers(1, high) for high in (4, 4, 5, 3)), st.integers(0, 2), st.integers(1, 2))
def test_any_convolution_equals_the_plain_path(height, width, kernel, stride, padding, dilation):
    """These sizes include outputs of one pixel, which run as linear layers."""
    padding += max(0, dilation * (kernel - 1) + 2 - min(height, width) - 2 * padding) // 2

    def build():
        return nn.Sequential(
            *(nn.Conv2d(1, 3, 3), nn.AdaptiveAvgPool2d((height, width))),
            nn.Conv2d(3, 10, kernel, stride, padding, dilation),
            *(nn.AdaptiveMaxPool2d(1), nn.Flatten()),
        )

    assert_paths_agree({"model": build, "workers": 2, "steps": 3, "optimizer.weight_decay": 0.1})


@pytest.mark.parametrize("threads", [1, 2])
def test_large_float32_products_equal_the_plain_path(threads, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(threads)
    model = {"name": "mlp", "args": {"hidden": [512, 256], "dropout": 0.1}}
    settings = {"model": model, "precision": "float32", "batch_size": 64, "steps": 3}
    assert_paths_agree(settings, tolerance=1e-5)


def test_a_users_loss_sees_one_workers_batch_at_a_time():
    assert_paths_agree({"loss": user_models.batch_relative})


@pytest.mark.parametrize(
    "settings",
    [
        {"model": user_models.Branching},
        {"model": user_models.Counting},
        {"model": user_models.Flipping},
        {"model": user_models.Averaging},
        {"model": user_models.Aliasing},
        {"model": user_models.Probing},
        {"model": user_models.Reversing},
        {"model": user_models.Clamping},
        {"model": user_models.Accumulating},
        {"model": user_models.hooked},
        {"loss": lambda out, y, reduction: out.square().mean(1) * torch.rand(len(y))},
    ],
)
def test_what_a_trace_would_get_wrong_takes_the_plain_path(settings):
    assert not trained(settings, {"steps": 1}).cohort.is_stacked


def test_a_loss_that_reads_the_parameters_takes_the_plain_path():
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 10))

    def penalized(output, target, reduction):
        return output.square().mean(1) + model[1].weight.square().sum()

    assert not trained({"model": lambda: model, "loss": penalized}).cohort.is_stacked
