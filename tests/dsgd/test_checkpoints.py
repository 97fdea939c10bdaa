"""A run that goes on from any checkpoint is the run that was never stopped."""

import json
import shutil

import numpy as np
import pytest
import torch
from torch import nn

from dsgd import InputError
from dsgd.checkpoints import parts
from dsgd.checkpoints.checkpoint import Paused, Timer
from dsgd.checkpoints.files import CheckpointFiles
from dsgd.checkpoints.transfer import Saver
from dsgd.problem import CPU
from dsgd.training import loop
from dsgd.training.events import Saved, SavedPart
from dsgd.training.trainer import Trainer
from tests import user_models
from tests.dsgd.test_methods import COMBINATIONS, convolutional
from tests.reference import SMALL, assert_same, problem_of, untimed

OFTEN = {"checkpoints.every_seconds": 0, "eval.every": 5}
SMALL_FIXED = {"model": "linear", "data": {"train_size": 40, "batches": "fixed"}}
EVERYTHING = SMALL | {
    "model": user_models.normed,
    "optimizer": {"momentum": 0.9, "warmup": 3},
    "topology": "base_k",
    "stability.twins": 2,
    "control.t_gamma": 4,
    "precision": "float32",
}


class Counting(nn.Linear):
    """Keeps a count and a running mean in plain attributes."""

    def __init__(self):
        super().__init__(64, 10)
        self.calls, self.mean = 0, torch.zeros(())

    def forward(self, images):
        if self.training:
            self.calls, self.mean = self.calls + 1, (self.mean + images.mean().float()) / 2
        return super().forward(images.flatten(1) - self.mean) * (1 + 1 / (1 + self.calls))


@pytest.fixture(autouse=True)
def single_steps(monkeypatch):
    monkeypatch.setattr(loop, "SEGMENT_SECONDS", 0)


def saved_run(folder, *layers, stop=lambda: False):
    """The result, the trainer, and a copy of each checkpoint."""
    problem, files, copies = problem_of(*layers, OFTEN), CheckpointFiles(folder / "own"), []

    def keep(event):
        if isinstance(event, SavedPart):
            files.add(event.part, event.content)
        elif isinstance(event, Saved):
            files.commit(event.state)
            copies.append(shutil.copytree(folder / "own", folder / str(len(copies))))

    trainer, saver = Trainer(problem, CPU), Saver(problem, stop, at_end=True)
    return loop.follow(problem, loop.events(problem, trainer, saver=saver), keep), trainer, copies


def resumed(copy, *layers):
    problem = problem_of(*layers, OFTEN)
    trainer, start = Trainer(problem, CPU), CheckpointFiles(copy).newest()
    return loop.follow(problem, loop.events(problem, trainer, start=start)), trainer


def assert_same_run(ours, theirs, tolerance=0):
    assert_same(ours[1].worker_parameters(), theirs[1].worker_parameters(), tolerance)
    assert_same(ours[0].model.state_dict(), theirs[0].model.state_dict(), tolerance)
    for row, expected in zip(untimed(ours[0].history), untimed(theirs[0].history), strict=True):
        assert row == pytest.approx(expected, rel=tolerance, abs=tolerance, nan_ok=True)
    for table in ("control", "repeats", "incoherence"):
        assert_same(getattr(ours[0], table), getattr(theirs[0], table), tolerance)
    if theirs[0].twins:
        assert_same(ours[0].twins.columns, theirs[0].twins.columns, tolerance)


@pytest.mark.parametrize(
    ("settings", "every"),
    [
        (EVERYTHING, 3),
        (EVERYTHING | {"control.peak_fraction": 0.5, "stability.memory_gb": 0}, 5),
        (SMALL | {"model": "linear", "stability.bounds": True, "optimizer": "adam"}, 17),
        ({"model": Counting, "eval.batch_loss": True, "network.target": 0.3}, 3),
        (SMALL_FIXED | {"eval.incoherence": True}, 8),
        ({"data": "phase_retrieval", "data.args.dimension": 4, "independent": True}, 8),
        *((settings | {"model": "linear"}, 7) for settings in COMBINATIONS),
    ],
)
def test_going_on_from_a_checkpoint_gives_the_same_bits(tmp_path, settings, every):
    *whole, copies = saved_run(tmp_path, settings)
    assert len(copies) > 12
    for copy in copies[every // 2 :: every]:
        assert_same_run(resumed(copy, settings), whole)


def test_a_checkpoint_has_the_modules_names_and_shapes_and_suits_either_path(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "PART_BYTES", 30_000)
    settings = {"model": convolutional, "optimizer.momentum": 0.9}
    *whole, copies = saved_run(tmp_path, settings)
    stored = CheckpointFiles(copies[-1]).newest().parts
    assert [part[1:] for part, _ in stored] == [(0, 2), (2, 4), (4, 5)]
    first = parts.safetensors.torch.load(stored[0][1]())
    assert first["weights|2.weight"].equal(whole[1].worker_parameters()["2.weight"][:2])
    assert first["state/optimizer/momentum|2.weight"].shape == (2, 4, 3, 3, 3)
    assert_same_run(resumed(copies[5], settings, {"fast_path": False}), whole, 1e-10)


def test_a_run_that_is_asked_to_stop_saves_first(tmp_path):
    with pytest.raises(Paused):
        saved_run(tmp_path, stop=iter([False, False, True]).__next__)
    assert CheckpointFiles(tmp_path / "own").newest().state["step"] == 3


@pytest.mark.parametrize("name", ["checkpoint.json", "state.json", "part-0000.safetensors"])
@pytest.mark.parametrize("damage", ["cut", "flipped", "gone"])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(tmp_path, name, damage):
    copy = saved_run(tmp_path, {"model": "linear", "steps": 3})[2][2]
    older, newest = sorted(copy.iterdir())
    content = bytearray((newest / name).read_bytes())
    content[-5] ^= 1
    (newest / name).write_bytes(content[:-9] if damage == "cut" else content)
    if damage == "gone":
        (newest / name).unlink()
    assert CheckpointFiles(copy).newest().state["step"] == 2
    assert json.loads((older / "checkpoint.json").read_text())["step"] == 2


def test_a_newer_format_and_another_model_are_refused(tmp_path):
    copy = saved_run(tmp_path, {"steps": 2})[2][0]
    with pytest.raises(InputError, match="differs from the checkpoint"):
        resumed(copy, {"model.args.hidden": 7})
    (manifest,) = copy.glob("*/checkpoint.json")
    manifest.write_text('{"format": 2}')
    with pytest.raises(InputError, match="Upgrade dsgd"):
        CheckpointFiles(copy).newest()


def test_an_algorithm_with_state_of_its_own_gets_no_checkpoint(tmp_path, caplog):
    class Remembering:
        def step(self, cohort, gossip):
            self.last = np.array(cohort.step)

    assert saved_run(tmp_path, {"algorithm": Remembering})[2] == []
    assert caplog.text.count("gets no checkpoints") == 1


@pytest.mark.parametrize(("cost", "wait"), [(0.1, 120), (30, 1000)])
def test_by_default_saving_takes_at_most_three_percent(cost, wait):
    timer = Timer(problem_of())
    timer.restart(cost)
    assert timer._due - loop.time.monotonic() == pytest.approx(wait, abs=1)
