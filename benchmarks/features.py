"""Times each feature at a usual size and at ten times that, by command and in Python.

python -m benchmarks.features --data fashion-mnist.npz
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from torch.utils.data import Dataset

import orchestrator
from benchmarks.timing import assignments, dsgd_command, print_header, print_row
from dsgd import Experiment, train
from dsgd.topology import build_topology, effective_neighbours, rate

SCALES = (1, 10)
WORKERS, STEPS, TRIALS = 12, 30, 4
TRAINING: dict[str, dict[str, Any]] = {
    "awc": {},
    **{
        name: {"algorithm": name}
        for name in ("atc", "allreduce", "gradient_tracking", "exact_diffusion")
    },
    "quasi_global_momentum": {"algorithm": "quasi_global_momentum"},
    "gradient_push": {"algorithm": "gradient_push", "topology": "random_directed"},
    **{
        f"choco {name}": {"algorithm": "choco", "algorithm.args.compressor": name}
        for name in ("top_k", "random_k", "quantize")
    },
    "2 twins": {"stability.twins": 2},
    "control": {"control.t_gamma": 0},
    "lazy Dataset": {"data": "benchmarks.features:datasets", "data.lazy": True},
    "bfloat16": {"precision": "bfloat16"},
}
GRAPHS = ["ring", "exponential", "random_regular"]

Timings = Iterator[tuple[str, list[Any], Callable[[], object]]]
"""Each feature's name, the words of its command, and the same as a call."""


class Pairs(Dataset):
    def __init__(self, images: np.ndarray, labels: np.ndarray) -> None:
        self._images, self._labels = images, labels

    def __len__(self) -> int:
        return len(self._labels)

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        return self._images[index], int(self._labels[index])


def datasets(path: str) -> tuple[Dataset, Dataset]:
    with np.load(path) as file:
        return Pairs(file["x_train"], file["y_train"]), Pairs(file["x_test"], file["y_test"])


def spectrum(graph: str, workers: int) -> None:
    topology = build_topology(Experiment.of({"topology": graph, "workers": workers}))
    rate(topology)
    effective_neighbours(topology, [0.0, 0.9, 0.99])


def timings(scale: int, data: Path, results: str) -> Timings:
    """Workers grow with the scale. In a sweep and its report, trials do."""
    base: dict[str, Any] = {
        "data": str(data),
        "model.args.hidden": [200, 100],
        "cluster.address": "local",
    }
    base |= {"workers": WORKERS * scale, "steps": STEPS, "optimizer.lr": 0.05}
    for name, own in TRAINING.items():
        settings = base | own | ({"data.args.path": str(data)} if "data" in own else {})
        named = settings | {"name": f"{name.replace(' ', '-')}-{scale}"}
        yield name, ["run", *assignments(named)], partial(train, settings)

    quiet: dict[str, Any] = {"results": results, "progress": False}
    resume = partial(orchestrator.resume, f"awc-{scale}", {"steps": STEPS + 2}, **quiet)
    yield "resume", ["resume", f"awc-{scale}", f"steps={STEPS + 1}"], resume

    rates = np.geomspace(0.01, 0.3, TRIALS * scale).tolist()
    space = {"base": base | {"workers": WORKERS}, "space": {"optimizer.lr": {"grid": rates}}}
    (file := Path(results, f"space-{scale}.yaml")).write_text(
        yaml.safe_dump(space | {"seeds": [0]})
    )
    name = f"sweep-{scale}"
    yield "sweep", ["sweep", file, f"name={name}"], partial(orchestrator.sweep, file, **quiet)
    yield "report", ["report", name], partial(orchestrator.report, name, results=results)

    workers = round(409.6 * scale)
    for graph in GRAPHS:
        words = ["topology", graph, f"--workers={workers}"]
        yield f"topology {graph}", words, partial(spectrum, graph, workers)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.features", description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="an .npz of small images")
    parser.add_argument("--only", nargs="+", help="names from the table's first column")
    options = parser.parse_args()
    train({"steps": 1})  # imports
    print_header(["seconds", "command", "× 10", "Python", "× 10"])
    with tempfile.TemporaryDirectory() as results:
        sizes = (timings(scale, options.data.absolute(), results) for scale in SCALES)
        for pair in zip(*sizes, strict=True):
            if (name := pair[0][0]) in (options.only or [name]):
                seconds = [dsgd_command(*words, results=results)["seconds"] for _, words, _ in pair]
                for *_, call in pair:
                    started = time.perf_counter()
                    call()
                    seconds.append(time.perf_counter() - started)
                print_row(name, *(f"{value:.1f}" for value in seconds))


if __name__ == "__main__":
    main()
