"""Times the contenders in turn, each in a fresh process, and prints two Markdown tables.

python -m benchmarks --mnist mnist.npz --cifar cifar10.npz
"""

import argparse
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks import decent_dp_run, models, plain_loop
from benchmarks.timing import (
    dsgd_run,
    in_fresh_process,
    matmul_peak,
    print_header,
    print_row,
    random_data,
    spread,
)
from dsgd.cost import CORE_FLOPS

SPEEDS = ["plain loop", "Decent-DP", "dsgd run", "× the faster", "× with evaluation"]
COSTS = ["% of matmul peak", "% not training", "s to the first step"]


@dataclass(frozen=True)
class Case:
    model: str
    data: str
    workers: int
    steps: int
    actors: int | str = "auto"
    topology: str = "ring"

    def __str__(self) -> str:
        actors = f"-on-{self.actors}" * (self.actors != "auto")
        return f"{self.model}-{self.workers}{actors}" + "-complete" * (self.topology == "complete")


CASES = [
    Case("mlp", "mnist", 8, 2000),
    Case("mlp", "mnist", 32, 600),
    Case("mlp", "mnist", 32, 600, actors=2),
    Case("lenet", "mnist", 8, 400),
    Case("lenet", "mnist", 32, 120),
    Case("resnet18", "cifar", 8, 16),
    Case("resnet18", "cifar", 16, 10),
    Case("vgg11", "cifar", 8, 8),
    Case("cnn", "cifar", 8, 20),
    Case("transformer", "cifar", 8, 30),
    Case("lstm", "mnist", 8, 60),
    Case("linear", "mnist", 1024, 50),
    Case("linear", "mnist", 1024, 50, topology="complete"),
    Case("tabular", "generated", 1024, 50),
    Case("tabular", "generated", 1024, 50, topology="complete"),
]


def measure(case: Case, data: Path, results: str, processes: int, peak: float) -> dict[str, float]:
    """One repeat. Decent-DP takes part if it may have a process for each worker."""
    rivals = {"plain loop": partial(plain_loop.steps_per_second, topology=case.topology)}
    if case.workers <= processes:
        rivals["Decent-DP"] = partial(decent_dp_run.steps_per_second)
    arguments = getattr(models, case.model), data, case.workers, case.steps
    rates = {name: in_fresh_process(rival, *arguments) for name, rival in rivals.items()}
    size = {"data": data, "workers": case.workers, "steps": case.steps, "topology": case.topology}
    report = dsgd_run(case.model, size | {"cluster.actors": case.actors}, results)
    metrics, fastest = report["metrics"], max(rates.values())
    ours, overall = metrics["time/steps_per_second"], case.steps / metrics["time/seconds"]
    step_flops = case.workers * metrics["network/compute_seconds"] / case.steps * CORE_FLOPS
    return rates | {
        "dsgd run": ours,
        "× the faster": ours / fastest,
        "× with evaluation": overall / fastest,
        "% of matmul peak": 100 * ours * step_flops / peak,
        "% not training": 100 * (1 - overall / ours),
        "s to the first step": report["start_seconds"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--mnist", type=Path, help="an .npz of 28×28 images")
    parser.add_argument("--cifar", type=Path, help="an .npz of 32×32×3 images")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=[str(case) for case in CASES])
    parser.add_argument(
        "--max-processes", type=int, default=8, help="for Decent-DP, at 0.5 GB each"
    )
    options = parser.parse_args()
    peak, costs = in_fresh_process(matmul_peak), []
    print(f"Matmul peak: {peak / 1e9:.0f} GFLOP/s\n")
    print_header(["case", *SPEEDS])
    with tempfile.TemporaryDirectory() as results:
        options.generated = random_data(Path(results, "rows.npz"), 2**17, 32)
        for case in CASES:
            if (data := getattr(options, case.data)) and str(case) in (options.only or [str(case)]):
                arguments = case, data, results, options.max_processes, peak
                runs = [measure(*arguments) for _ in range(options.repeats)]
                cells = [spread([run[c] for run in runs if c in run]) for c in SPEEDS + COSTS]
                print_row(case, *cells[: len(SPEEDS)])
                costs.append([case, *cells[len(SPEEDS) :]])
    print()
    print_header(["case", *COSTS])
    for row in costs:
        print_row(*row)


if __name__ == "__main__":
    main()
