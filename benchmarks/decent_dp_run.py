"""The `decent-dp` package as its docs use it: a gloo process for each worker."""

import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import distributed, multiprocessing, nn

from benchmarks.plain_loop import LR, WARM_UP_STEPS, batches, read_tensors


def steps_per_second(build: Callable[[], nn.Module], data: Path, workers: int, steps: int) -> float:
    loopback = "lo0" if os.uname().sysname == "Darwin" else "lo"
    os.environ.update(GLOO_SOCKET_IFNAME=loopback, LOGURU_LEVEL="WARNING", CUDA_VISIBLE_DEVICES="")
    tensors = [tensor.share_memory_() for tensor in read_tensors(data)]
    rate = torch.zeros(1).share_memory_()
    threads = max(1, torch.get_num_threads() // workers)
    with tempfile.TemporaryDirectory() as folder:
        arguments = (workers, threads, f"file://{folder}/meeting", build, tensors, steps, rate)
        multiprocessing.spawn(_worker, arguments, nprocs=workers)
    return float(rate)


def _worker(
    rank: int,
    workers: int,
    threads: int,
    meeting: str,
    build: Callable[[], nn.Module],
    tensors: list[torch.Tensor],
    steps: int,
    rate: torch.Tensor,
) -> None:
    from decent_dp.ddp import DecentralizedDataParallel

    torch.set_num_threads(threads)
    distributed.init_process_group("gloo", meeting, rank=rank, world_size=workers)
    model = DecentralizedDataParallel(
        build(),
        lambda named: torch.optim.SGD([parameter for _, parameter in named], lr=LR),
        topology="one-peer-exp",
    )
    stream = batches(*(tensor.tensor_split(workers)[rank] for tensor in tensors))
    for step in range(-WARM_UP_STEPS, steps):
        if step == 0:
            distributed.barrier()
            started = time.perf_counter()
        images, labels = next(stream)
        nn.functional.cross_entropy(model(images), labels).backward()
    distributed.barrier()
    if rank == 0:
        rate[0] = steps / (time.perf_counter() - started)
    distributed.destroy_process_group()
