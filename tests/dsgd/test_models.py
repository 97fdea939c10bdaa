import numpy as np
import pytest
import torch
from torch import nn

from dsgd import InputError, lookup, train
from dsgd.catalog import BUILT_IN, GENERATED
from tests import user_models
from tests.reference import assert_same, dense_reference, problem_of, trained


@pytest.mark.parametrize("shape", [(1, 8, 8), (1, 28, 28), (3, 32, 32), (3, 64, 48)])
@pytest.mark.parametrize("name", [name for name in BUILT_IN["model"] if name not in GENERATED])
def test_built_in_models_fit_the_data(name, shape):
    model = lookup.resolve("model", name)(shape, 7)
    assert model(torch.randn(2, *shape)).shape == (2, 7)


@pytest.mark.parametrize(
    ("name", "shape", "count"),
    [
        ("lenet", (1, 28, 28), 61_706),
        ("resnet18", (3, 32, 32), 11_181_642),
        ("resnet20", (3, 32, 32), 272_474),
    ],
)
def test_built_in_models_have_their_published_sizes(name, shape, count):
    assert sum(p.numel() for p in lookup.resolve("model", name)(shape, 10).parameters()) == count


@pytest.mark.download
def test_pretrained_resnet_has_the_imagenet_body_and_a_new_head():
    import timm

    try:
        model = problem_of({"model": {"name": "resnet18", "args": {"pretrained": True}}})
    except InputError as error:
        pytest.skip(str(error))
    ours, theirs = model.network.module, timm.create_model("resnet18.tv_in1k", pretrained=True)
    assert torch.equal(ours.layer4[1].conv2.weight.float(), theirs.layer4[1].conv2.weight)
    torch.testing.assert_close(ours.conv1.weight.float(), theirs.conv1.weight.sum(1, keepdim=True))
    assert ours.fc.out_features == 10


def test_timms_vgg_has_the_layout_that_pretrained_weights_are_loaded_by():
    import timm

    with torch.device("meta"):
        ours, theirs = (
            lookup.resolve("model", "vgg11")((3, 32, 32), 10),
            timm.create_model("vgg11_bn"),
        )
    shapes = [{k: v.shape for k, v in m.features.state_dict().items()} for m in (ours, theirs)]
    assert shapes[0] == shapes[1]


@pytest.mark.parametrize(
    "model",
    [user_models.Recurrent, user_models.Averaging, user_models.hooked, user_models.parametrized],
)
def test_users_modules_match_the_dense_reference(model):
    settings = {"model": model, "optimizer.momentum": 0.9}
    assert_same(trained(settings).worker_parameters(), dense_reference(settings))


def test_a_closure_over_a_layer_sees_each_workers_weights():
    settings = {"model": user_models.Closure, "fast_path": False}
    expected = trained({"model": "linear"}).worker_parameters()["1.weight"]
    assert_same(trained(settings).worker_parameters()["out.weight"], expected)


def test_frozen_and_unused_parameters_stay_put_and_ties_hold():
    settings = {"model": user_models.Odd, "steps": 20, "optimizer.weight_decay": 0.1, "workers": 3}
    start = problem_of(settings, {"precision": "float32"}).network.module
    result = train(settings)
    assert torch.equal(result.model.frozen.weight, start.frozen.weight)
    torch.testing.assert_close(result.model.unused.weight, start.unused.weight)
    assert result.model.first.weight is result.model.second.weight
    assert not torch.allclose(result.model.first.weight, start.first.weight)
    sent = sum(p.numel() for p in start.parameters() if p.requires_grad)
    assert result.metrics["gossip/bytes"] == 20 * 6 * sent * 4


@pytest.mark.parametrize(("dtype", "sparse"), [(np.int64, False), (np.uint8, True)])
def test_token_ids_reach_an_embedding_unchanged(npz, dtype, sparse):
    ids = np.random.default_rng(0).integers(6, size=(200, 6))
    targets = np.where(np.arange(6) < 5, ids, -100)
    model = {"name": user_models.Tokens, "args": {"sparse": sparse}}
    result = train({"data": npz(ids.astype(dtype), targets), "model": model, "workers": 2})
    assert result.preprocessing["normalization"] is None
    assert result.metrics["val/accuracy"] == 1


def test_inputs_outputs_and_targets_may_be_dicts():
    parts = {"model": user_models.Named, "data": user_models.named_data}
    result = train(parts | {"loss": user_models.named_loss, "workers": 3, "steps": 300})
    assert result.metrics["val/loss"] < 1e-3 < result.history[0]["val/loss"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"model": lambda: nn.Linear(3, 10)},
            r"model: it fails on a batch of shape \[8, 1, 8, 8\]",
        ),
        ({"model": {"name": "linear", "args": {"classes": 4}}}, "4 classes, and the data has 10"),
        ({"model": lambda: "net"}, "must return a torch.nn.Module"),
        ({"model": user_models.Teaching}, "changes teacher, a frozen parameter"),
        ({"model": lambda: nn.Sequential(nn.Flatten(), nn.GRU(64, 10))}, "returns a tuple"),
        (
            {
                "model": lambda: nn.Sequential(
                    nn.Flatten(0), nn.Linear(512, 80), nn.Unflatten(0, (8, 10))
                )
            },
            "in eval mode",
        ),
        ({"model": nn.Flatten}, "no parameter to train"),
        ({"model.args.hiden": 3}, "takes hidden, dropout"),
        ({"model.args.hidden": "wide"}, "model.args.hidden: expected"),
        ({"model": user_models.normed, "batch_size": 1}, "more than 1 value per channel"),
        ({"loss": lambda out, y, reduction: out.sum()}, "a value for each example"),
        ({"model": "linear", "model.args.classes": 3, "loss": "mse"}, "outputs of shape"),
    ],
)
def test_a_model_that_cannot_train_is_refused_beforehand(settings, message):
    with pytest.raises(InputError, match=message):
        problem_of(settings)


def test_a_weight_assigned_in_forward_is_kept():
    settings = {"model": user_models.MaxNorm, "workers": 1}
    assert_same(trained(settings).worker_parameters(), dense_reference(settings))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_with_buffers_learns():
    assert train({"model": user_models.scripted, "steps": 100}).metrics["val/accuracy"] > 0.8


@pytest.mark.parametrize("norm", [nn.utils.parametrizations.spectral_norm, nn.utils.spectral_norm])
def test_the_consensus_model_has_spectral_norm_one(norm):
    def build():
        return nn.Sequential(nn.Flatten(), norm(nn.Linear(64, 32)), nn.ReLU(), nn.Linear(32, 10))

    model = train({"model": build, "steps": 150}).model
    model(torch.zeros(1, 64))
    assert torch.linalg.matrix_norm(model[1].weight.detach(), 2) == pytest.approx(1, abs=0.03)


def test_a_module_that_an_earlier_run_trained_is_refused():
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 10))
    train({"model": lambda: model, "steps": 1})
    with pytest.raises(InputError, match="belongs to an earlier run"):
        train({"model": lambda: nn.Sequential(model)})
