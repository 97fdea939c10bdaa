"""Checks the GPU's fast path against its plain path, and times both against the plain loop.

python -m benchmarks.gpu

It needs neither Ray, MLflow nor data, and exits with 1 if a check fails.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks import models, plain_loop
from benchmarks.timing import print_header, print_row, random_data, run_settings, spread
from dsgd import Experiment, train
from dsgd.copies import SideCopies
from dsgd.preparation import prepare
from dsgd.training.trainer import Trainer


class Sequences(nn.Module):
    """Reads an image's rows through each kind of layer that sequence models have."""

    def __init__(self) -> None:
        super().__init__()
        self.places, self.recurrent = nn.Embedding(32, 32), nn.GRU(32, 10, batch_first=True)
        self.layer = nn.TransformerEncoderLayer(32, 4, 64, dropout=0.0, batch_first=True)

    def forward(self, images: Tensor) -> Tensor:
        rows = images.mean(1) + self.places(torch.arange(images.size(2), device=images.device))
        return self.recurrent(self.layer(rows))[0][:, -1]


FAST, PLAIN = {"gpu_fast_path": True}, {"fast_path": False}
CHECKED: dict[str, dict[str, Any]] = {
    "MLP with dropout and Adam": {"model.args.dropout": 0.2, "optimizer": "adam"},
    "LeNet with twins": {"model": "lenet", "stability.twins": 2, "data.train_size": 48},
    "ResNet-18, augmented": {"model": "resnet18", "data.augment": ["crop", "flip"]},
    "VGG-11 with momentum": {"model": "vgg11", "optimizer.momentum": 0.9},
    "attention and a GRU": {"model": Sequences},
    "a loss of one's own": {"loss": nn.MultiMarginLoss},
}


def trainer_for(*layers: dict[str, Any]) -> Trainer:
    experiment = Experiment.from_dict(*layers)
    return Trainer(prepare(experiment), torch.device(experiment.device))


def paths_agree(settings: dict[str, Any]) -> bool:
    """In float64, on every worker's weights and on every metric."""
    fast, plain = (trainer_for(settings, path) for path in (FAST, PLAIN))
    results = []
    for trainer in (fast, plain):
        trainer.advance(settings["steps"])
        results.append([trainer.worker_parameters(), trainer.evaluate().metrics])
    torch.testing.assert_close(*results, rtol=1e-7, atol=1e-9, equal_nan=True)
    return fast.cohort.is_stacked


@torch.no_grad()
def never_waits(settings: dict[str, Any]) -> bool:
    trainer = trainer_for(settings, FAST, {"stability.twins": 0})
    trainer.advance(1)
    torch.cuda.set_sync_debug_mode("error")
    try:
        trainer.replicas.step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return True


def copies_arrive() -> bool:
    side, rows = SideCopies(torch.device("cuda")), torch.randn(4096, 4096, device="cuda")
    (array,) = side.start_download([product := rows @ rows])()
    return side.upload(torch.from_numpy(array)).equal(product)


def passes(name: str, check: Callable[[], bool]) -> bool:
    try:
        passed = check()
    except (AssertionError, RuntimeError) as error:
        passed, name = False, f"{name}: {error}"
    print("ok" if passed else "FAILED", name, flush=True)
    return passed


def check(data: Path, device: str, names: list[str]) -> bool:
    small = {"data.name": data, "device": device, "precision": "float64", "optimizer.lr": 0.001}
    small |= {"workers": 6, "batch_size": 4, "steps": 3, "eval.max_examples": 16}
    checks: dict[str, Callable[[], bool]] = {}
    for name in names:
        checks[f"{name} equals the plain path"] = partial(paths_agree, small | CHECKED[name])
        if device == "cuda":
            checks[f"{name} never waits in a step"] = partial(never_waits, small | CHECKED[name])
    if device == "cuda":
        checks["overlapped copies arrive whole"] = copies_arrive
    return all([passes(*item) for item in checks.items()])  # noqa: C419 (each one must run)


def print_timing(model: str, workers: int, data: Path, options: argparse.Namespace) -> None:
    """dsgd's time includes its first step, which records the graph."""
    size = {"data": data, "workers": workers, "steps": options.steps, "device": options.device}
    settings, rows = run_settings(model, size), []
    for _ in range(options.repeats):
        arguments = getattr(models, model), data, workers, max(1, options.steps // 5)
        loop = plain_loop.steps_per_second(*arguments, device=options.device)
        paths = (PLAIN | {"steps": arguments[-1]}, FAST)
        default, fast = (train(settings | own).metrics["time/steps_per_second"] for own in paths)
        rows.append((loop, default, fast, fast / loop))
    print_row(f"{model}-{workers}", *(spread([*column]) for column in zip(*rows, strict=True)))


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--checks", nargs="*", default=list(CHECKED), choices=list(CHECKED))
    parser.add_argument("--models", nargs="*", default=["resnet18", "vgg11"])
    parser.add_argument("--workers", nargs="+", type=int, default=[32, 64])
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args(arguments)
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch finds no GPU")
    with tempfile.TemporaryDirectory() as folder:
        data = random_data(Path(folder, "images.npz"), 128 * max(options.workers), 32, 32, 3)
        if not check(data, options.device, options.checks):
            sys.exit(1)
        print_header(["case", "plain loop", "plain path", "gpu_fast_path", "× the plain loop"])
        for model in options.models:
            for workers in options.workers:
                print_timing(model, workers, data, options)


if __name__ == "__main__":
    main()
