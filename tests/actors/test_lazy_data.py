"""Lazy Datasets on real actors."""

import threading

import numpy as np
import pytest
import ray

from actors.parcel import Packer
from dsgd import InputError
from tests import user_datasets
from tests.actors.test_group import assert_same_results, on_actors
from tests.reference import problem_of, run

pytestmark = [pytest.mark.services, pytest.mark.usefixtures("two_nodes")]


def test_actors_make_the_draws_that_one_process_makes():
    data = {"name": user_datasets.jittered, "augment": ["crop", "flip"], "partition": "dirichlet"}
    settings = {"data": data, "model": user_datasets.dropping, "stability.twins": 2}
    assert_same_results(on_actors(settings, actors=2)[0], run(settings))


def test_a_memory_mapped_file_travels_by_name(tmp_path):
    dataset = user_datasets.Pictures()
    np.save(tmp_path / "images.npy", dataset.images)
    stored = np.load(tmp_path / "images.npy", mmap_mode="r+")
    dataset.images = stored[3:, :, ::2]
    dataset.targets = dataset.targets[3:]
    problem = problem_of({"data": {"name": lambda: dataset, "lazy": True}})
    parcel = Packer().pack(problem)
    stored[3] = 7  # after it was sent
    sent = ray.get(parcel.splits["train"]).inputs.reader.dataset.images
    np.testing.assert_array_equal(sent, stored[3:, :, ::2])

    dataset.lock = threading.Lock()
    with pytest.raises(InputError, match="data: the Dataset cannot be sent"):
        Packer().pack(problem)
