"""`dsgd partition`, `dsgd download`, and the split in a run's folder."""

import csv
import gzip
import json
import struct

import numpy as np
import pytest
from PIL import Image
from torchvision import datasets

from dsgd import InputError, train
from orchestrator import data_commands, run
from tests.dsgd.test_image_sets import PIXELS, md5, mirror  # noqa: F401

NAMES = ["$\\frac{", "=cmd()", "_hidden", "猫,\nb"]


def test_the_command_shows_the_split_that_a_run_records(npz, tmp_path, capsys):
    data = npz(np.arange(80.0), np.array(NAMES * 20))
    words = [f"data={data}", "workers=3", "data.partition=dirichlet"]
    data_commands.partition(words, results=tmp_path, json=True)
    shown = json.loads(capsys.readouterr().out)
    assert shown["classes"] == NAMES and np.sum(shown["counts"], 0).tolist() == [20] * 4

    settings = {"data": {"name": data, "partition": "dirichlet"}, "workers": 3, "steps": 1}
    folder = run(settings, results=tmp_path, local=True).folder
    header, *rows = csv.reader((folder / "partition.csv").read_text("utf-8").splitlines())
    assert header[2:4] == ["class $\\frac{", "class =cmd()"]
    assert np.array(rows, int)[:, 2:].tolist() == shown["counts"]
    with Image.open(folder / "partition.png") as ours, Image.open(shown["picture"]) as theirs:
        assert ours.tobytes() == theirs.tobytes()


def test_data_without_classes_shows_its_sizes(npz, tmp_path, capsys):
    data = npz(np.arange(10.0), np.arange(10) / 3)
    data_commands.partition([f"data={data}", "workers=3"], picture=tmp_path / "split.svg")
    assert "10, 3 to 4 a worker" in capsys.readouterr().out
    assert "<svg" in (tmp_path / "split.svg").read_text("utf-8")


def test_a_downloaded_set_trains_once_the_server_is_gone(tmp_path, mirror, monkeypatch, capsys):  # noqa: F811
    images = struct.pack(">4i", 2051, 6, 28, 28) + PIXELS[:, :28, :28, 0].tobytes()
    labels = struct.pack(">2i", 2049, 6) + bytes(range(6))
    files = [mirror[0] / name for name, _ in datasets.MNIST.resources]
    for file in files:
        file.write_bytes(gzip.compress(images if "images" in file.name else labels))
    monkeypatch.setattr(datasets.MNIST, "mirrors", [mirror[1]])
    monkeypatch.setattr(datasets.MNIST, "resources", [(file.name, md5(file)) for file in files])

    root = tmp_path / "cache"
    data_commands.download(["MNIST", "digits", f"data.root={root}"], json=True)
    report = json.loads(capsys.readouterr().out.splitlines()[-1])
    assert report["folders"] == {"mnist": str(root), "digits": None}
    for file in files:
        file.unlink()
    result = train({"data": {"name": "mnist", "root": root}, "workers": 2, "steps": 30})
    assert result.metrics["val/accuracy"] == 1


def test_every_name_is_checked_before_anything_is_fetched(tmp_path):
    with pytest.raises(InputError, match=r"no 'cifar1' to download\. Did you mean cifar10"):
        data_commands.download(["digits", "cifar1"], root=tmp_path)
