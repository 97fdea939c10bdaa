"""Running a contender in a fresh process, and reporting the spread of its timings."""

import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch

from benchmarks import plain_loop
from dsgd.products import times_transposed

T = TypeVar("T")
DSGD = str(Path(sys.executable).with_name("dsgd"))


def dsgd_command(*words: Any, results: str) -> dict[str, Any]:
    """Its JSON, with its `seconds`, and `start_seconds` until it is about to take a first step."""
    command = [DSGD, *map(str, words), "--json", "--results", results]
    started, times, log = time.perf_counter(), {}, []
    with tempfile.TemporaryFile() as output:
        with subprocess.Popen(command, stdout=output, stderr=subprocess.PIPE, text=True) as process:
            for line in process.stderr or ():
                log.append(line)
                if re.match(r"step +0/", line):
                    times["start_seconds"] = time.perf_counter() - started
        if process.returncode:
            sys.exit("".join(log))
        output.seek(0)
        return json.load(output) | times | {"seconds": time.perf_counter() - started}


def assignments(settings: Mapping[str, Any]) -> list[str]:
    return [f"{key}={value}" for key, value in settings.items()]


def run_settings(model: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """With the baselines' batch size and rate, on an embedded cluster."""
    common = {"batch_size": plain_loop.BATCH_SIZE, "optimizer.lr": plain_loop.LR, "device": "cpu"}
    return {"model": f"benchmarks.models:{model}", "cluster.address": "local", **common, **settings}


def dsgd_run(model: str, settings: Mapping[str, Any], results: str) -> dict[str, Any]:
    report = dsgd_command("run", *assignments(run_settings(model, settings)), results=results)
    if report["status"] != "finished":
        sys.exit(f"{model} {report['status']}, so its speed means nothing.")
    return report


def random_data(path: Path, examples: int, *shape: int) -> Path:
    """An .npz of bytes with 10 classes, for timings that do not depend on the values."""
    rng = np.random.default_rng(0)
    x, y = rng.integers(256, size=(examples, *shape), dtype=np.uint8), np.arange(examples) % 10
    np.savez(path, x_train=x, y_train=y, x_test=x[: examples // 8], y_test=y[: examples // 8])
    return path


def matmul_peak() -> float:
    """FLOP/s of the best of some large float32 products, on all cores."""
    matrix, seconds = torch.randn(2048, 2048), []
    for product in (torch.mm, times_transposed) * 8:
        started = time.perf_counter()
        product(matrix, matrix)
        seconds.append(time.perf_counter() - started)
    return 2 * len(matrix) ** 3 / min(seconds)


def in_fresh_process(function: Callable[..., T], *arguments: Any) -> T:
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def spread(values: list[float]) -> str:
    if not values:
        return "not run"
    median, low, high = (f"{float(f'{f(values):.3g}'):g}" for f in (statistics.median, min, max))
    return f"{median} ({low}–{high})" if len(values) > 1 else median


def print_header(columns: list[str]) -> None:
    print_row(*columns)
    print(f"{'|---' * len(columns)}|")


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
