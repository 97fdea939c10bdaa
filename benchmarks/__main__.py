"""Times the contenders in turn, each in a fresh process, and prints a Markdown table.

python -m benchmarks --mnist mnist.npz --cifar cifar10.npz
"""

import argparse
import tempfile
from dataclasses import dataclass
from pathlib import Path

from benchmarks import decent_dp_run, models, plain_loop
from benchmarks.timing import dsgd_run, in_fresh_process, print_header, spread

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
    settings = {"data": data, "workers": case.workers, "steps": case.steps}
    metrics = dsgd_run(case.model, settings | {"cluster.actors": case.actors}, results)["metrics"]
    return metrics["time/steps_per_second"], case.steps / metrics["time/seconds"]


def time_baseline(name: str, case: Case, data: Path) -> float:
    arguments = getattr(models, case.model), data, case.workers, case.steps
    return in_fresh_process(BASELINES[name].steps_per_second, *arguments)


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
    print_header(["case", *columns])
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
