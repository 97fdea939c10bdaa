"""The stacked path computes what the module itself does, or is not used."""

from collections import Counter
from functools import partial
from threading import current_thread

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from dsgd import products
from dsgd.stacked import convolution, gradients, lanes, taps, winograd
from dsgd.stacked.cuda_graph import GraphedGradients
from dsgd.training import cohort
from dsgd.training.trainer import Trainer
from tests import sequence_models, user_models
from tests.reference import SMALL, assert_same, problem_of, run, trained, untimed


def assert_paths_agree(*layers, tolerance=1e-10):
    fast, plain = trained(*layers), trained(*layers, {"fast_path": False})
    assert fast.cohort.is_stacked
    assert not plain.cohort.is_stacked
    assert_same(fast.worker_parameters(), plain.worker_parameters(), tolerance)
    assert_same(fast.cohort.models.buffers, plain.cohort.models.buffers, tolerance)
    assert fast.evaluate().metrics == pytest.approx(
        plain.evaluate().metrics, abs=tolerance, rel=tolerance
    )


@pytest.mark.parametrize("stack_values", [1, 10_000, 2**24])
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


@pytest.mark.parametrize("stack_values", [1, 2**24])
@pytest.mark.parametrize("frozen", [False, True])
def test_convolutions_as_products_equal_the_plain_path(frozen, stack_values, monkeypatch):
    def build():
        tiled = nn.Conv2d(1, 3, 3, padding=1).requires_grad_(not frozen)
        by_taps = nn.Conv2d(4, 4, 3, 2, 1).requires_grad_(not frozen)
        subsampling, last = nn.Conv2d(3, 4, 1, 2, bias=False), nn.Conv2d(4, 5, 3, 1, 1)
        return nn.Sequential(tiled, subsampling, by_taps, last, nn.Flatten(), nn.Linear(20, 10))

    calls = Counter()
    for form in (taps, winograd):
        counted = lambda *a, form=form, f=form.convolve: calls.update([form]) or f(*a)  # noqa: E731
        monkeypatch.setattr(form, "convolve", counted)
    monkeypatch.setattr(convolution, "_matrix_form", convolution._matrix_form.__wrapped__)
    monkeypatch.setattr(convolution, "MIN_CHANNELS", 0)
    monkeypatch.setattr(products, "ONE_DNN_MIN_PRODUCT", 1)
    monkeypatch.setattr(gradients, "STACK_VALUES", stack_values)
    assert_paths_agree({"model": build, "steps": 3})
    assert calls[taps] == 3 * calls[winograd] > 0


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


@pytest.mark.parametrize("stack_values", [1, 2**24])
@pytest.mark.parametrize("model", sequence_models.ALL)
def test_sequence_models_equal_the_plain_path(model, stack_values, monkeypatch):
    monkeypatch.setattr(gradients, "STACK_VALUES", stack_values)
    assert_paths_agree({"model": model, "workers": 3, "steps": 3, "optimizer.momentum": 0.9})


def test_dicts_of_inputs_outputs_and_targets_equal_the_plain_path():
    parts = {"model": user_models.Named, "data": user_models.named_data}
    assert_paths_agree(parts, {"loss": user_models.named_loss})


def test_tokens_with_a_tied_embedding_equal_the_plain_path(npz):
    ids = np.random.default_rng(0).integers(7, size=(60, 5))
    assert_paths_agree({"model": user_models.Tokens, "data": npz(ids, np.roll(ids, 1, 1))})


def test_a_bare_layer_is_stacked(npz):
    x = np.random.default_rng(0).normal(size=(60, 5))
    assert_paths_agree({"model": lambda: nn.Linear(5, 2), "data": npz(x, np.arange(60) % 2)})


@pytest.fixture
def in_two_lanes(monkeypatch, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(2)
    monkeypatch.setattr(gradients, "LANE_FLOPS", 1)
    monkeypatch.setattr(gradients, "STACK_VALUES", 1)


@pytest.mark.usefixtures("in_two_lanes")
@pytest.mark.parametrize("model", [user_models.normed, sequence_models.Encoder])
def test_lanes_equal_the_plain_path_and_repeat_bit_for_bit(model):
    threads = set()

    def loss(output, target, reduction):
        threads.add((current_thread().name[:9], torch.get_num_threads()))
        return user_models.batch_relative(output, target, reduction)

    settings = {"model": model, "workers": 6, "loss": loss, "data.augment": ["crop"]}
    assert_paths_agree(settings)
    assert_same(*(trained(settings).worker_parameters() for _ in range(2)), 0)
    assert ("dsgd-lane", 1) in threads
    assert torch.get_num_threads() == 2


def test_an_error_in_a_lane_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        lanes.in_lanes(2, lambda k: 1 / k, [2, 1, 0])


def test_the_passes_that_a_cuda_graph_records_give_the_same_run(monkeypatch):
    """Here they run on the CPU. `python -m benchmarks.gpu` checks the graph itself."""
    settings = SMALL | {"model": user_models.normed, "data.augment": ["crop", "flip"]}
    plain = run(settings, {"fast_path": False})
    monkeypatch.setattr(cohort, "StackedGradients", GraphedGradients)
    for ours, theirs in zip(untimed(run(settings).history), untimed(plain.history), strict=True):
        assert ours == pytest.approx(theirs, abs=1e-9, nan_ok=True)


@pytest.mark.parametrize("optimizer", [{"momentum": 0.9, "clip_norm": 1}, {"name": "adamw"}])
@pytest.mark.parametrize(
    "model", [user_models.normed, user_models.Functional, sequence_models.Causal]
)
def test_a_step_on_another_device_reads_no_value_back(model, optimizer):
    """A `meta` tensor has no values, so reading one raises, as does mixing it with the CPU's."""
    settings = {"model": model, "optimizer": optimizer, "data.augment": ["crop", "flip"]}
    trainer = Trainer(problem_of(settings), torch.device("meta"))
    with torch.no_grad():
        trainer.replicas.step()
        trainer.replicas.step()
    assert trainer.cohort.is_stacked
    assert trainer.cohort.loss.is_meta


@pytest.mark.parametrize("stack_values", [1, 2**24])
def test_outputs_that_a_loss_skips_get_no_step(stack_values, monkeypatch):
    monkeypatch.setattr(gradients, "STACK_VALUES", stack_values)
    parts = {"model": user_models.TwoHeads, "loss": user_models.by_the_batch}
    assert_paths_agree(parts, {"optimizer": {"momentum": 0.9, "weight_decay": 0.1}})


def test_a_loss_may_view_the_output_of_a_convolution():
    assert_paths_agree({"model": lambda: nn.Conv2d(1, 3, 7), "loss": user_models.viewing})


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
        {"model": user_models.Masking},
        {"model": user_models.Sampling},
        {"model": sequence_models.Remembering},
        {"model": sequence_models.Selecting},
        {"model": partial(sequence_models.Recurrent, nn.LSTM, num_layers=2, dropout=0.5)},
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
