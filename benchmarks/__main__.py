"""Times the contenders in turn, each in a fresh process, and prints a Markdown table.

python -m benchmarks --mnist mnist.npz --cifar cifar10.npz
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path

from benchmarks import decent_dp_run, models, plain_loop

BASELINES = {"plain loop": plain_loop, "Decent-DP": decent_dp_run}


@dataclass(frozen=True)
class Case:
    model: str
    data: str
    workers: int
    steps: int
    actors: int | str = "auto"

    def __str__(self) -> str:
        return f"{self.model}-{self.workers}" + (
            "" if self.actors == "auto" else f"-on-{self.actors}"
        )


CASES = [
    Case("mlp", "mnist", 8, 2000),
    Case("mlp", "mnist", 32, 1000),
    Case("mlp", "mnist", 32, 1000, actors=2),
    Case("lenet", "mnist", 8, 400),
    Case("lenet", "mnist", 32, 150),
    Case("resnet18", "cifar", 8, 20),
    Case("resnet18", "cifar", 16, 12),
]


def time_dsgd(case: Case, data: Path, results: str) -> tuple[float, float]:
    """Steps per second through the command: in training, and with its evaluations counted."""
    settings = {
        "model": f"benchmarks.models:{case.model}",
        "data": data,
        "workers": case.workers,
        "steps": case.steps,
        "batch_size": plain_loop.BATCH_SIZE,
        "optimizer.lr": plain_loop.LR,
        "device": "cpu",
        "cluster.address": "local",
        "cluster.actors": case.actors,
    }
    command = [str(Path(sys.executable).with_name("dsgd")), "run", "--json", "--results", results]
    command += [f"{key}={value}" for key, value in settings.items()]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    report = json.loads(done.stdout)
    if report["status"] != "finished":
        sys.exit(f"{case} {report['status']}, so its speed means nothing.")
    metrics = report["metrics"]
    return metrics["time/steps_per_second"], case.steps / metrics["time/seconds"]


def time_baseline(name: str, case: Case, data: Path) -> float:
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        arguments = getattr(models, case.model), data, case.workers, case.steps
        return process.submit(BASELINES[name].steps_per_second, *arguments).result()


def spread(values: list[float]) -> str:
    if not values:
        return "not run"
    return f"{statistics.median(values):.3g} ({min(values):.3g}–{max(values):.3g})"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--mnist", type=Path, help="an .npz of 28×28 images")
    parser.add_argument("--cifar", type=Path, help="an .npz of 32×32×3 images")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--only", nargs="+", choices=[str(case) for case in CASES])
    parser.add_argument(
        "--max-processes", type=int, default=8, help="for Decent-DP, at 0.5 GB each"
    )
    options = parser.parse_args()
    cases = [c for c in CASES if getattr(options, c.data) and str(c) in (options.only or [str(c)])]
    if not cases:
        parser.error("give --mnist, --cifar or both")

    columns = [*BASELINES, "dsgd run", "× the faster", "× with evaluation"]
    print(f"| case | {' | '.join(columns)} |\n{'|---' * (len(columns) + 1)}|")
    with tempfile.TemporaryDirectory() as results:
        for case in cases:
            data = getattr(options, case.data)
            samples: dict[str, list[float]] = {column: [] for column in columns}
            rivals = list(BASELINES) if case.workers <= options.max_processes else ["plain loop"]
            for _ in range(options.repeats):
                rates = {name: time_baseline(name, case, data) for name in rivals}
                fastest, (training, overall) = max(rates.values()), time_dsgd(case, data, results)
                ours = training, training / fastest, overall / fastest
                for column, value in [*rates.items(), *zip(columns[-3:], ours, strict=True)]:
                    samples[column].append(value)
            print(f"| {case} | {' | '.join(map(spread, samples.values()))} |", flush=True)


if __name__ == "__main__":
    main()
