"""Image folders and the built-in sets, from small files in their real layouts."""

import gzip
import hashlib
import pickle
import shutil
import struct
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from torchvision import datasets

from dsgd import InputError, train
from dsgd.data import built_in
from dsgd.data.splits import read_corpus
from dsgd.settings import DataSettings

FASHION = Path("/usr/share/datasets/fashion-mnist")
PIXELS = np.random.default_rng(0).integers(256, size=(6, 32, 32, 3), dtype=np.uint8)


def read(name, **settings):
    return read_corpus(DataSettings(name=name, **settings), seed=0)


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def md5(path):
    return hashlib.md5(path.read_bytes()).hexdigest()


@pytest.fixture
def mirror(tmp_path):
    """A folder, and the loopback address that serves it."""
    (folder := tmp_path / "mirror").mkdir()
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)
    ) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield folder, f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def test_an_image_folder_is_read_by_class_past_the_clutter(tmp_path):
    files = ["train/cat/a.png", "train/dog/b.PNG", "train/dog/more/c.bmp", "Val/dog/d.png"]
    for file, pixels in zip(files, PIXELS, strict=False):
        save(tmp_path / file, pixels)
    save(tmp_path / "train/cat/.ipynb_checkpoints/a.png", PIXELS[0])
    for clutter in ("train/.DS_Store", "train/cat/._a.png", "train/cat/Thumbs.db"):
        (tmp_path / clutter).write_text("not an image")
    corpus = read(tmp_path)
    assert corpus.class_names == ["cat", "dog"]
    assert (list(corpus.train.targets), list(corpus.held_out.targets)) == ([0, 1, 1], [1])
    np.testing.assert_array_equal(corpus.train.inputs, PIXELS[:3].transpose(0, 3, 1, 2))


def test_images_of_several_sizes_need_one_to_be_chosen(tmp_path):
    save(tmp_path / "a/1.png", PIXELS[0, :, :, 0])
    save(tmp_path / "b/2.png", PIXELS[1, :20, :, 0])
    with pytest.raises(InputError, match=r"2\.png is 32×20 .* data\.args\.size"):
        read(tmp_path)
    assert read(tmp_path, args={"size": 8}).train.inputs.shape == (2, 1, 8, 8)
    (tmp_path / "b/3.png").write_text("damaged")
    with pytest.raises(InputError, match=r"cannot read the image .*3\.png"):
        read(tmp_path, args={"size": 8})


def test_tiny_imagenet_is_downloaded_once_and_read_in_its_layout(tmp_path, mirror, monkeypatch):
    source = tmp_path / "tiny-imagenet-200"
    for shade, name in [(0, "n01"), (200, "n02")]:
        save(source / f"train/{name}/images/{name}_0.JPEG", np.full((64, 64, 3), shade, np.uint8))
        (source / f"train/{name}/{name}_boxes.txt").write_text(f"{name}_0.JPEG\t0\t0\t9\t9\n")
        save(source / f"val/images/val_{shade}.JPEG", np.full((64, 64), shade, np.uint8))
    save(source / "test/images/test_0.JPEG", PIXELS[0])
    (source / "wnids.txt").write_text("n02\nn01\n")
    lines = "val_200.JPEG\tn02\t0\t0\t9\t9\nval_0.JPEG\tn01\t0\t0\t9\t9\n"
    (source / "val/val_annotations.txt").write_text(lines)
    archive = Path(shutil.make_archive(mirror[0] / source.name, "zip", tmp_path, source.name))
    monkeypatch.setattr(built_in, "TINY_IMAGENET_URL", mirror[1] + archive.name)
    monkeypatch.setattr(built_in, "TINY_IMAGENET_MD5", md5(archive))

    fetched = read("tiny_imagenet", root=tmp_path / "cache")
    archive.unlink()
    again = read("tiny_imagenet", root=tmp_path / "cache")
    for corpus in (fetched, again, read("Tiny-ImageNet", root=source), read(source)):
        assert corpus.train.inputs.shape == (2, 3, 64, 64)
        assert list(corpus.held_out.targets) == [1, 0]
        assert list(corpus.held_out.inputs[:, 2, 0, 0]) == [200, 0]


@pytest.mark.parametrize(
    ("name", "kind"), [("mnist", datasets.MNIST), ("fashion_mnist", datasets.FashionMNIST)]
)
def test_idx_sets_are_downloaded_once(name, kind, tmp_path, mirror, monkeypatch):
    folder, address = mirror
    monkeypatch.setattr(kind, "mirrors", [address])
    with pytest.raises(InputError, match=r"downloading it failed .* data\.root"):
        read(name, root=tmp_path / "cache")
    images, labels = PIXELS[:, :28, :28, 0], np.arange(6, dtype=np.uint8)
    for file in built_in.IDX_FILES:
        array = images if "images" in file else labels
        header = struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape)
        (folder / f"{file}.gz").write_bytes(gzip.compress(header + array.tobytes()))
    monkeypatch.setattr(kind, "resources", [(file.name, md5(file)) for file in folder.iterdir()])

    corpora = [read(name, root=folder), read(name, root=tmp_path / "cache")]
    shutil.rmtree(folder)
    for corpus in [*corpora, read(name, root=tmp_path / "cache")]:
        np.testing.assert_array_equal(corpus.train.inputs[:, 0], images)
        np.testing.assert_array_equal(corpus.held_out.targets, labels)


@pytest.mark.parametrize(
    ("name", "kind", "key"),
    [("cifar10", datasets.CIFAR10, "labels"), ("CIFAR-100", datasets.CIFAR100, "fine_labels")],
)
def test_cifar_is_read_from_its_root(name, kind, key, tmp_path, mirror, monkeypatch):
    (folder := tmp_path / kind.base_folder).mkdir()
    planes = PIXELS.transpose(0, 3, 1, 2)
    content = {"data": planes.reshape(6, -1), key: [0, 1] * 3, kind.meta["key"]: ["ant", "bee"]}
    (folder / "batch").write_bytes(pickle.dumps(content))
    digest = md5(folder / "batch")
    monkeypatch.setattr(kind, "url", mirror[1])
    monkeypatch.setattr(kind, "train_list", [["batch", digest]])
    monkeypatch.setattr(kind, "test_list", [["batch", digest]])
    monkeypatch.setattr(kind, "meta", kind.meta | {"filename": "batch", "md5": digest})
    for root in (tmp_path, folder):
        corpus = read(name, root=root)
        np.testing.assert_array_equal(corpus.train.inputs, planes)
        assert corpus.class_names == ["ant", "bee"]


@pytest.mark.skipif(not FASHION.exists(), reason="needs Debian's dataset-fashion-mnist")
def test_real_fashion_mnist_is_learned():
    result = train({"data": {"name": "fashion_mnist", "root": FASHION}, "workers": 8})
    assert result.metrics["val/accuracy"] > 0.8
    assert result.preprocessing["normalization"]["mean"] == [[[pytest.approx(72.94, abs=0.01)]]]


def test_split_folders_are_never_taken_for_classes(tmp_path):
    for split in ("training", "testing"):
        for name in ("car", "train"):
            save(tmp_path / "set" / split / name / "1.png", PIXELS[0])
    assert read(tmp_path / "set").class_names == ["car", "train"]
    assert read(tmp_path / "set/training").class_names == ["car", "train"]
    with pytest.raises(InputError, match="one class folder"):
        read(tmp_path)
    (tmp_path / "set/training").rename(tmp_path / "set/train_set")
    with pytest.raises(InputError, match="looks like a split"):
        read(tmp_path / "set")
