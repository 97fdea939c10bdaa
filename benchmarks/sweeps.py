"""Times a 24-trial sweep on digits against stock Tune, from the command to its exit.

python -m benchmarks.sweeps
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks import plain_loop, stock_tune
from benchmarks.timing import DSGD, print_header, spread
from dsgd.data.built_in import digits

ROOT = str(Path(__file__).parents[1])


def timed(*command: str | Path, folder: str) -> tuple[float, str]:
    """The seconds, and the last line printed."""
    environment = os.environ | {"PYTHONPATH": ROOT, "MLFLOW_DISABLE_TELEMETRY": "true"}
    started = time.perf_counter()
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - started, done.stdout.splitlines()[-1]


def ours(data: Path, folder: str) -> tuple[float, float]:
    """The seconds, and the best validation loss."""
    base = {
        "data": str(data),
        "model": {"name": "mlp", "args": {"hidden": [128]}},
        "steps": stock_tune.STEPS,
        "batch_size": plain_loop.BATCH_SIZE,
        "optimizer.schedule": "constant",
        "eval.every": stock_tune.EVALUATE_EVERY,
        "device": "cpu",
        "cluster.address": "local",
    }
    space = {"optimizer.lr": {"grid": stock_tune.RATES}, "workers": {"grid": stock_tune.WORKERS}}
    Path(folder, "space.yaml").write_text(json.dumps({"base": base, "space": space}))
    seconds, printed = timed(DSGD, "sweep", "space.yaml", "--json", folder=folder)
    report = json.loads(printed)
    if any(trial["status"] != "finished" for trial in report["trials"]):
        sys.exit("A trial did not finish, so the time means nothing.")
    return seconds, report["best"]["metrics"]["val/loss"]


def stock(data: Path, folder: str, *flags: str) -> tuple[float, float]:
    script = [sys.executable, "-m", "benchmarks.stock_tune"]
    seconds, printed = timed(*script, data, folder, *flags, folder=folder)
    return seconds, float(printed)


CONTENDERS: dict[str, Callable[[Path, str], tuple[float, float]]] = {
    "dsgd sweep": ours,
    "stock Tune": stock,
    "Tune with reuse_actors": lambda data, folder: stock(data, folder, "--reuse-actors"),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweeps", description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats, corpus = parser.parse_args().repeats, digits()
    samples: dict[str, list[tuple[float, float]]] = {name: [] for name in CONTENDERS}
    with tempfile.TemporaryDirectory() as scratch:
        train, test, data = corpus.train, corpus.held_out, Path(scratch, "digits.npz")
        assert test is not None
        arrays = {"x_train": train.inputs[:, 0], "x_test": test.inputs[:, 0]}
        np.savez(data, y_train=train.targets, y_test=test.targets, **arrays)
        for _ in range(repeats):  # in turn, so that a slow minute hits all alike
            for name, contender in CONTENDERS.items():
                samples[name].append(contender(data, tempfile.mkdtemp(dir=scratch)))
    print_header(["", "seconds", "× dsgd's", "best val loss"])
    for name, found in samples.items():
        times, losses = zip(*found, strict=True)
        ratios = [
            own / seconds for own, (seconds, _) in zip(times, samples["dsgd sweep"], strict=True)
        ]
        print(f"| {name} | {spread([*times])} | {spread(ratios)} | {spread([*losses])} |")


if __name__ == "__main__":
    main()
