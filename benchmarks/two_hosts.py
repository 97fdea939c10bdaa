"""A Ray cluster of two network namespaces, and the time and bytes of steps across them."""

import json
import shlex
import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil

from benchmarks.timing import random_data

ROOT = Path(__file__).parents[1]
PREFIX = f"export PYTHONPATH={shlex.quote(str(ROOT))} RAY_AUTH_MODE=token RAY_AUTH_TOKEN=namespaced"


@contextmanager
def two_hosts(folder: Path) -> Iterator[list[Any]]:
    """Each has one core. Their network leads nowhere else."""
    from tests.deploy.machines import Network

    with Network(folder, ["head", "other"], visible=[ROOT]) as network:
        head, other = network.machines
        random_data(head.home / "images.npz", 2**14, 28, 28)
        start = f"{PREFIX}; ray start --num-cpus=1 --num-gpus=0 --disable-usage-stats"
        head.run(f"{start} --head --include-dashboard=false >ray.log 2>&1")
        other.run(f"{start} --address={head.address}:6379 >ray.log 2>&1")
        yield [head, other]


def measure(head: Any, cases: list[dict[str, Any]], repeats: int) -> list[dict[str, float]]:
    """For each case's settings, the median `seconds` and `bytes` from the head of one step."""
    request = shlex.quote(json.dumps([cases, repeats]))
    head.run(f"{PREFIX}; python -m benchmarks.two_hosts {request}", timeout=900)
    return json.loads((head.home / "steps.json").read_text())


def _on_head(cases: list[dict[str, Any]], repeats: int) -> Iterator[dict[str, float]]:
    import ray

    from actors.group import actor_group
    from actors.parcel import Packer
    from dsgd import Experiment
    from dsgd.preparation import prepare

    ray.init("auto")
    common = {"data": "images.npz", "model": "benchmarks.models:mlp", "optimizer.lr": 0.01}
    problems = [prepare(Experiment.from_dict(common, {"cluster.actors": 2}, c)) for c in cases]
    packer = Packer()
    with actor_group(problems[0]) as group:
        for problem in problems:
            group.load(packer.pack(problem))
            assert len({seat.host for seat in group.seats}) == 2
            steps, samples = problem.experiment.steps, []
            group.advance(2)
            for _ in range(repeats):
                started, sent = time.perf_counter(), _bytes_sent()
                group.advance(steps)
                samples.append((time.perf_counter() - started, _bytes_sent() - sent))
            seconds, size = (statistics.median(own) / steps for own in zip(*samples, strict=True))
            yield {"seconds": seconds, "bytes": size}


def _bytes_sent() -> int:
    devices = psutil.net_io_counters(pernic=True)
    return sum(counters.bytes_sent for name, counters in devices.items() if name != "lo")


if __name__ == "__main__":
    Path("steps.json").write_text(json.dumps(list(_on_head(*json.loads(sys.argv[1])))))
