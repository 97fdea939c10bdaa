"""The baseline that a careful researcher writes: one process, a module and optimizer a worker."""

import time
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

BATCH_SIZE = 64
LR = 0.05
WARM_UP_STEPS = 2
"""The baselines take these before their clocks start. `dsgd run` gets none."""


def read_tensors(path: Path) -> tuple[Tensor, Tensor]:
    """The training set as normalized float tensors, so that a batch is one gather."""
    with np.load(path) as archive:
        images, labels = torch.from_numpy(archive["x_train"]), torch.from_numpy(archive["y_train"])
    if images.ndim > 2:
        images = images[:, None] if images.ndim == 3 else images.permute(0, 3, 1, 2)
    images = images.to(torch.float32, memory_format=torch.contiguous_format)
    return images.sub_(images.mean()).div_(images.std()), labels.long().flatten()


def batches(images: Tensor, labels: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    while True:
        order = torch.randperm(len(labels), device=labels.device)
        for start in range(0, max(len(labels) - BATCH_SIZE, 0) + 1, BATCH_SIZE):
            rows = order[start : start + BATCH_SIZE]
            yield images.index_select(0, rows), labels.index_select(0, rows)


class PlainLoop:
    """W ← PW − ηG on a ring, mixing with `_foreach` kernels."""

    def __init__(self, model: nn.Module, workers: int, lr: float = LR) -> None:
        self.models = [deepcopy(model) for _ in range(workers)]
        self._optimizers = [torch.optim.SGD(model.parameters(), lr=lr) for model in self.models]
        self._weights = [[p.detach() for p in model.parameters()] for model in self.models]
        self._sums = [[torch.empty_like(p) for p in weights] for weights in self._weights]

    def step(self, batches: Iterator[tuple[Tensor, Tensor]]) -> None:
        for model, (images, labels) in zip(self.models, batches, strict=True):
            nn.functional.cross_entropy(model(images), labels).backward()
        self.mix(update=True)

    def mix(self, update: bool = False) -> None:
        """One round. An update follows each worker's mixing, while its weights are in the cache."""
        for k, sums in enumerate(self._sums):
            torch._foreach_copy_(sums, self._weights[k - 1])
            torch._foreach_add_(sums, self._weights[(k + 1) % len(self.models)])
        for weights, sums, optimizer in zip(
            self._weights, self._sums, self._optimizers, strict=True
        ):
            torch._foreach_add_(weights, sums)
            torch._foreach_mul_(weights, 1 / 3)
            if update:
                optimizer.step()
                optimizer.zero_grad()

    def distance_sq(self, other: "PlainLoop") -> float:
        """The workers' mean squared distance from another loop's."""
        pairs = zip(self._weights, other._weights, strict=True)
        norms = [norm for a, b in pairs for norm in torch._foreach_norm(torch._foreach_sub(a, b))]
        return float(torch.stack(norms).square().sum()) / len(self.models)


class CompleteLoop(PlainLoop):
    """The same on the complete graph, where all workers take one mean."""

    def mix(self, update: bool = False) -> None:
        mean = self._sums[0]
        torch._foreach_zero_(mean)
        for weights in self._weights:
            torch._foreach_add_(mean, weights, alpha=1 / len(self.models))
        for weights, optimizer in zip(self._weights, self._optimizers, strict=True):
            torch._foreach_copy_(weights, mean)
            if update:
                optimizer.step()
                optimizer.zero_grad()


LOOPS = {"ring": PlainLoop, "complete": CompleteLoop}


def streams(images: Tensor, labels: Tensor, workers: int) -> list[Iterator[tuple[Tensor, Tensor]]]:
    shards = zip(images.tensor_split(workers), labels.tensor_split(workers), strict=True)
    return [batches(*shard) for shard in shards]


def steps_per_second(
    build: Callable[[], nn.Module],
    data: Path,
    workers: int,
    steps: int,
    extra_rounds: Sequence[int] = (),
    topology: str = "ring",
    device: str = "cpu",
) -> float:
    """`extra_rounds` follow each step. They are given, so the loop measures no distance."""
    loop = LOOPS[topology](build().to(device), workers)
    images, labels = (tensor.to(device) for tensor in read_tensors(data))
    own, wait = streams(images, labels, workers), torch.get_device_module(device).synchronize
    for step in range(-WARM_UP_STEPS, steps):
        if step == 0:
            wait()
            started = time.perf_counter()
        loop.step(map(next, own))
        for _ in range(extra_rounds[step] if extra_rounds and step >= 0 else 0):
            loop.mix()
    wait()
    return steps / (time.perf_counter() - started)


def pair_distances(
    build: Callable[[], nn.Module], data: Path, workers: int, steps: int, pairs: int
) -> tuple[list[float], float]:
    """Stability as it is measured by hand, two runs a pair. Also returns the seconds taken."""
    (images, labels), model, distances = read_tensors(data), build(), []

    def trained(seed: int) -> PlainLoop:
        torch.manual_seed(seed)
        loop, own = PlainLoop(model, workers), streams(images[pairs:], labels[pairs:], workers)
        for _ in range(steps):
            loop.step(map(next, own))
        return loop

    started = time.perf_counter()
    for pair in range(pairs):  # the first examples are held out, and replace the next ones
        base = trained(pair)
        images[pairs + pair], labels[pairs + pair] = images[pair], labels[pair]
        distances.append(base.distance_sq(trained(pair)))
    return distances, time.perf_counter() - started
