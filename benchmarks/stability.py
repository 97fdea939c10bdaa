"""Times twins and consensus control against the plain loop, and prints a Markdown table.

python -m benchmarks.stability --mnist mnist.npz
"""

import argparse
import csv
import tempfile
from pathlib import Path

from benchmarks import models, plain_loop
from benchmarks.timing import dsgd_run, in_fresh_process, print_header, print_row, spread

WORKERS, STEPS, TWINS = 32, 500, 8
SIZE = {"workers": WORKERS, "steps": STEPS}


def twins(data: Path, results: str) -> tuple[float, float]:
    """Seconds of the plain loop, and of dsgd with its evaluations."""
    report = dsgd_run("mlp", {**SIZE, "data": data, "stability.twins": TWINS}, results)
    arguments = models.mlp, data, WORKERS, STEPS, TWINS
    _, seconds = in_fresh_process(plain_loop.pair_distances, *arguments)
    return seconds, report["metrics"]["time/seconds"]


def control(data: Path, results: str) -> tuple[float, float]:
    """The plain loop replays the rounds that dsgd chose."""
    report = dsgd_run("mlp", {**SIZE, "data": data, "control.t_gamma": 0}, results)
    with Path(report["folder"], "control.csv").open() as file:
        rounds = [int(row["rounds"]) for row in csv.DictReader(file)]
    rate = in_fresh_process(plain_loop.steps_per_second, models.mlp, data, WORKERS, STEPS, rounds)
    return STEPS / rate, report["metrics"]["time/seconds"]


CASES = {"twins": twins, "control": control}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.stability", description=__doc__)
    parser.add_argument("--mnist", type=Path, required=True, help="an .npz of 28×28 images")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=list(CASES), default=list(CASES))
    options = parser.parse_args()
    print_header(["case", "plain loop, s", "dsgd run, s", "×"])
    with tempfile.TemporaryDirectory() as results:
        for name in options.only:
            samples = [CASES[name](options.mnist, results) for _ in range(options.repeats)]
            columns = zip(*((theirs, ours, theirs / ours) for theirs, ours in samples), strict=True)
            print_row(name, *(spread([*column]) for column in columns))


if __name__ == "__main__":
    main()
