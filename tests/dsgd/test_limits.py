"""Sizes here exceed any machine, so a guard that fails gives an error and not a full memory."""

import io
import struct
import zipfile
import zlib

import numpy as np
import pytest
import torch
from PIL import Image

from dsgd import Experiment, InputError, train
from dsgd.activations import activation_bytes
from dsgd.memory import check_fits, footprint, row_bytes
from dsgd.preparation import prepare
from dsgd.problem import CPU
from dsgd.training.trainer import Trainer

X, Y = np.random.default_rng(0).normal(size=(40, 3)), np.arange(40) % 2


def problem_of(**settings):
    return prepare(Experiment.from_dict({"workers": 2, "device": "cpu"}, settings))


def wide():
    """Of 36 million weights, which take 590 GB on 4,096 workers."""
    return torch.nn.Linear(3, 9_000_000)


@pytest.fixture
def crowd(tmp_path):
    np.savez(tmp_path / "d.npz", x_train=np.tile(X, (200, 1)), y_train=np.tile(Y, 200))
    return {"data": str(tmp_path / "d.npz"), "workers": 4096, "batch_size": 1}


def test_a_run_too_large_is_refused_with_its_parts(crowd):
    problem = problem_of(**crowd, model={"args": {"hidden": [4000, 4000]}}, optimizer="adam")
    with pytest.raises(InputError, match=r"needs about 1,05\d GB, and this machine has") as refusal:
        check_fits(problem)
    assert "525 GB for the state of adam: use optimizer=sgd" in str(refusal.value)
    assert "of 4,096 workers: use fewer workers" in str(refusal.value)
    assert "batch_size" not in str(refusal.value)


def test_different_starts_are_refused_before_they_are_drawn(crowd):
    with pytest.raises(InputError, match=r"model\.start: .* 1,180 GB"):
        problem_of(**crowd, model={"name": wide, "start": "different"})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model.args.hidden": 10**11}, "model: trying it takes at least 76,800 GB"),
        ({"model.args.hidden": [2, 10**12]}, "model: trying it"),
        ({"model.args.hidden": 250_000, "batch_size": 2**20}, r"batch_size: .* 3,146 GB"),
        ({"steps": 10**12, "eval.every": 1}, "more than 100,000,000 evaluations"),
    ],
)
def test_preparing_refuses_what_it_could_not_allocate(settings, message):
    with pytest.raises(InputError, match=message):
        problem_of(**settings)


def test_activations_are_what_the_layers_keep_and_the_widest_ones_gradients():
    inputs, hidden, scores, label = 4 * 64, 4 * 128, 4 * 10, 8
    assert activation_bytes(problem_of(batch_size=100)) == 100 * (
        inputs + 3 * hidden + scores + label
    )


@pytest.mark.parametrize(
    "settings",
    [{}, {"optimizer": "adam"}, {"algorithm": "choco"}, {"algorithm": "gradient_tracking"}],
)
def test_the_estimate_for_a_worker_is_what_a_cohort_holds(settings):
    trainer = Trainer(problem := problem_of(**settings), CPU)
    trainer.advance(2)
    held = sum(t.nbytes for t in [*trainer.cohort.tensors().values(), trainer.cohort.scratch()])
    estimate = 2 * sum(part.each_worker for part in footprint(problem).parts)
    assert 0 <= held - estimate < row_bytes(problem) / 100
    check_fits(problem)


def lying_npz(path, name, stated=None):
    """Its header claims 8 TB, and the archive may state a size of its own."""
    header = io.BytesIO()
    fields = {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)}
    np.lib.format.write_array_header_1_0(header, fields)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(f"{name}.npy", header.getvalue())
        archive.filelist[-1].file_size = stated or len(header.getvalue())
    return str(path)


@pytest.mark.parametrize(("stated", "message"), [(None, "is damaged"), (8 * 10**12, "16,000 GB")])
def test_an_npz_that_claims_terabytes_is_refused(tmp_path, stated, message):
    with pytest.raises(InputError, match=message):
        problem_of(data=lying_npz(tmp_path / "d.npz", "x_train", stated))


def test_a_graph_that_claims_terabytes_is_refused(tmp_path):
    with pytest.raises(InputError, match="topology: cannot read"):
        problem_of(topology=lying_npz(tmp_path / "graph.npz", "matrix"))


def test_other_arrays_of_an_npz_are_not_unpacked(tmp_path):
    np.savez(tmp_path / "d.npz", x_train=X, y_train=Y)
    assert problem_of(data=lying_npz(tmp_path / "d.npz", "extra", 8 * 10**12)).task.outputs == 2


def test_an_array_in_two_spellings_is_refused(tmp_path):
    np.savez(tmp_path / "d.npz", x_train=X, X_train=-X, y_train=Y)
    with pytest.raises(InputError, match="twice: x_train, X_train"):
        problem_of(data=str(tmp_path / "d.npz"))


def test_labels_from_one_or_with_signs_train_like_indices(tmp_path):
    def history(name, labels):
        np.savez(tmp_path / name, x_train=X, y_train=labels)
        result = train({"data": str(tmp_path / name), "workers": 2, "steps": 3})
        return result.metrics["val/loss"]

    assert history("a.npz", Y) == history("b.npz", Y + 1) == history("c.npz", 2 * Y - 1)


def huge_png():
    Image.new("L", (1, 1)).save(file := io.BytesIO(), "PNG")
    png = file.getvalue()
    chunk = b"IHDR" + struct.pack(">II", 10**6, 10**6) + png[24:29]
    return png[:12] + chunk + struct.pack(">I", zlib.crc32(chunk)) + png[33:]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (huge_png(), "exceeds limit"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 8 8\n%%EndComments\n", "cannot identify"),
    ],
    ids=["huge", "postscript"],
)
def test_an_image_that_is_huge_or_a_program_is_refused(tmp_path, content, message):
    for name in ("cat", "dog"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "1.png").write_bytes(content)
    with pytest.raises(InputError, match=f"1.png: .*{message}"):
        problem_of(data=str(tmp_path))
