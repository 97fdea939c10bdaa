"""Time and memory for each worker as their number grows, in a Markdown table. Needs Linux.

python -m benchmarks.scale --mnist mnist.npz --cifar cifar10.npz
"""

import argparse
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from benchmarks.timing import dsgd_run, print_header, print_row

LINEAR = [(workers, graph) for graph in ("ring", "complete") for workers in (128, 1024)]


def memory_bytes() -> int:
    """Of all processes under this one. Pages that they share count once."""
    total = 0
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total


def print_run(model: str, settings: dict[str, Any], results: str) -> None:
    with ThreadPoolExecutor(1) as thread:
        run, peak = thread.submit(dsgd_run, model, settings, results), 0
        while not run.done():
            peak = max(peak, memory_bytes())
            time.sleep(1)
    workers, rate = settings["workers"], run.result()["metrics"]["time/steps_per_second"]
    figures = f"{1e6 / rate / workers:,.0f}", f"{peak / 1e9:.2f}", f"{peak / 1e6 / workers:.1f}"
    print_row(model, settings["topology"], workers, *figures)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    parser.add_argument("--mnist", type=Path, required=True, help="an .npz of 28×28 images")
    parser.add_argument("--cifar", type=Path, required=True, help="an .npz of 32×32×3 images")
    options = parser.parse_args()
    print_header(["model", "graph", "workers", "µs a worker and step", "peak GB", "MB a worker"])
    with tempfile.TemporaryDirectory() as results:
        for workers, graph in LINEAR:
            size = {"workers": workers, "topology": graph, "steps": 2**17 // workers}
            print_run("linear", size | {"data": options.mnist}, results)
        size = {"workers": 64, "topology": "ring", "steps": 4}
        print_run("resnet18", size | {"data": options.cifar}, results)


if __name__ == "__main__":
    main()
