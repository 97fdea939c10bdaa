"""Running a contender in a fresh process, and reporting the spread of its timings."""

import json
import statistics
import subprocess
import sys
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any, TypeVar

from benchmarks import plain_loop

T = TypeVar("T")
DSGD = str(Path(sys.executable).with_name("dsgd"))


def dsgd_run(model: str, settings: Mapping[str, Any], results: str) -> dict[str, Any]:
    """The JSON of `dsgd run`, with the baselines' batch size and rate, on an embedded cluster."""
    common = {
        "model": f"benchmarks.models:{model}",
        "batch_size": plain_loop.BATCH_SIZE,
        "optimizer.lr": plain_loop.LR,
        "device": "cpu",
        "cluster.address": "local",
    }
    command = [DSGD, "run", "--json", "--results", results]
    command += [f"{key}={value}" for key, value in {**common, **settings}.items()]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    report = json.loads(done.stdout)
    if report["status"] != "finished":
        sys.exit(f"{model} {report['status']}, so its speed means nothing.")
    return report


def in_fresh_process(function: Callable[..., T], *arguments: Any) -> T:
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def spread(values: list[float]) -> str:
    if not values:
        return "not run"
    return f"{statistics.median(values):.3g} ({min(values):.3g}–{max(values):.3g})"


def print_header(columns: list[str]) -> None:
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
