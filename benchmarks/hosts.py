"""How much communication `awc` hides between two hosts, and a cost model for many GPUs.

sudo python -m benchmarks.hosts
"""

import argparse
import math
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import models
from benchmarks.slow_link import SlowLink
from benchmarks.timing import print_header, print_row
from benchmarks.two_hosts import measure, two_hosts
from dsgd import Experiment
from dsgd.topology import build_topology

RUN = {"workers": 8, "batch_size": 2048, "steps": 12}
"""On a ring, so each host sends two rows."""
ALGORITHMS = [{"local_steps": 10**6}, "atc", "awc"]
LINKS = [(1, 1), (1, 5), (1, 20), (0.2, 1), (0.05, 5)]
"""Gbit/s, and milliseconds one way."""
LATENCIES = 5
"""The call, the question to the object's owner and its answer, the request, and the object."""
GPUS_PER_HOST, RESNET_BYTES, GPU_STEP_SECONDS = 8, 44.7e6, 0.1


@dataclass(frozen=True)
class CostModel:
    message_seconds: float
    byte_seconds: float
    """Both are the hosts' own work for a message, which nothing hides."""
    latency: float = 0
    bandwidth: float = math.inf

    def step(self, compute: float, size: float, overlaps: bool) -> float:
        """With `size` bytes through a host's link."""
        transit = LATENCIES * self.latency + size / self.bandwidth
        handling = self.message_seconds + size * self.byte_seconds
        return handling + (max(compute, transit) if overlaps else compute + transit)

    def on(self, gbps: float, milliseconds: float) -> "CostModel":
        return replace(self, latency=milliseconds / 1e3, bandwidth=gbps * 1e9 / 8)


def message_bytes(hidden: int = 128) -> int:
    return 2 * sum(parameter.nbytes for parameter in models.mlp(hidden).parameters())


def calibrated(head: Any, repeats: int) -> CostModel:
    """From a small and a large model, on a link with no delay."""
    widths, run = (128, 2048), RUN | {"batch_size": 8}
    cases = [run | {"model.args.hidden": w, "algorithm": a} for w in widths for a in ALGORITHMS[:2]]
    alone, gossiping = np.reshape([s["seconds"] for s in measure(head, cases, repeats)], (2, 2)).T
    slope, fixed = np.polyfit([message_bytes(width) for width in widths], gossiping - alone, 1)
    return CostModel(fixed, slope)


def print_overlap(head: Any, link: SlowLink, model: CostModel, repeats: int) -> None:
    columns = ["no gossip", "atc", "model", "awc", "model", "hidden", "wire ÷ rows"]
    print_header(["Gbit/s", "ms one way", *columns])
    for speed in LINKS:
        priced = model.on(*speed)
        link.latency_seconds, link.bytes_per_second = priced.latency, priced.bandwidth
        found = measure(head, [RUN | {"algorithm": name} for name in ALGORITHMS], repeats)
        alone, atc, awc = (own["seconds"] for own in found)
        serial, overlapped = (priced.step(alone, message_bytes(), flag) for flag in (False, True))
        times = (f"{1e3 * seconds:.0f}" for seconds in (alone, atc, serial, awc, overlapped))
        wire = found[-1]["bytes"] / message_bytes()
        print_row(*speed, *times, f"{(atc - awc) / (atc - alone):.0%}", f"{wire:.3f}")


def rows_fetched(graph: str, gpus: int) -> float:
    """By the busiest host from other hosts, in a mean round. A host fetches each row once."""
    matrices = build_topology(Experiment.of({"topology": graph, "workers": gpus})).matrices
    hosts = np.arange(gpus) // GPUS_PER_HOST
    counts = [
        max((hosts[np.unique(matrix[hosts == h].indices)] != h).sum() for h in set(hosts))
        for matrix in matrices
    ]
    return float(np.mean(counts))


def print_projection(model: CostModel) -> None:
    graphs = ["ring", "grid", "one_peer_exponential", "exponential"]
    print_header(["GPUs", *graphs])
    for gpus in (8, 64, 256, 1024):
        sizes = (rows_fetched(graph, gpus) * RESNET_BYTES for graph in graphs)
        print_row(gpus, *(f"{1e3 * model.step(GPU_STEP_SECONDS, s, True):.0f}" for s in sizes))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.hosts", description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    with tempfile.TemporaryDirectory() as folder, two_hosts(Path(folder)) as hosts:
        model = calibrated(hosts[0], repeats)
        print(f"{1e3 * model.message_seconds:.1f} ms + {1e9 * model.byte_seconds:.2f} ms a MB\n")
        print_overlap(hosts[0], SlowLink(*hosts), model, repeats)
    print(f"\nms a step of awc, if computing takes {1e3 * GPU_STEP_SECONDS:.0f}, at 25 Gbit/s:\n")
    print_projection(model.on(25, 0.1))


if __name__ == "__main__":
    main()
