"""The weights that the workers start from."""

from collections.abc import Callable, Iterator
from itertools import chain

import numpy as np
import torch
from torch import Tensor, nn

from dsgd import randomness
from dsgd.data.datasets import fits_in_memory
from dsgd.errors import InputError
from dsgd.lookup import blamed_on
from dsgd.machine import check_room
from dsgd.problem import Problem


@torch.no_grad()
def choose_starts(problem: Problem, build: Callable[[int], nn.Module]) -> dict[str, np.ndarray]:
    """Gives the module the first worker's start, and returns the parameters in which the workers
    differ, as [workers, ...]. `build` makes a worker's own module.
    """
    experiment, network = problem.experiment, problem.network
    start, from_data = experiment.model.start, hasattr(network.module, "start_from")
    if start == "zeros":
        for parameter in network.trainable.values():
            parameter.zero_()
        return {}
    apart = start == "different" or (from_data and experiment.independent)
    if from_data:
        _start_from(problem, 0, problem.shards[0] if apart else np.concatenate(problem.shards))
    if not apart or experiment.workers == 1:
        return {}

    first = {name: parameter.clone() for name, parameter in network.trainable.items()}
    starts: dict[str, Tensor] = {}
    for worker in range(1, experiment.workers):
        own = _own_parameters(problem, worker, build if start == "different" else None)
        differing = {
            name: values
            for name, values in own
            if name in first and (name in starts or not torch.equal(values, first[name]))
        }
        if len(differing) > len(starts):
            _check_room(experiment.workers, sum(values.nbytes for values in differing.values()))
        for name, values in differing.items():
            if name not in starts:
                starts[name] = first[name].expand(experiment.workers, *values.shape).clone()
            starts[name][worker] = values
    for name, parameter in network.trainable.items():
        parameter.copy_(first[name])
    if start == "different" and not starts:
        raise InputError(
            "model.start: the model's function gives every worker the same weights. Let it draw "
            "them from torch's global generator, or use model.start=same."
        )
    return {name: rows.numpy() for name, rows in starts.items()}


def _check_room(workers: int, each_bytes: int) -> None:
    """The starts are copied once more, to the workers or to Ray's object store."""
    subject = f"model.start: a start of its own for each of {workers:,} workers"
    way_out = "Use model.start=same, fewer workers or a smaller model."
    check_room(2 * workers * each_bytes, subject, way_out)


def _own_parameters(
    problem: Problem, worker: int, build: Callable[[int], nn.Module] | None
) -> Iterator[tuple[str, Tensor]]:
    module = build(worker) if build else problem.network.module
    if any(map(nn.parameter.is_lazy, chain(module.parameters(), module.buffers()))):
        raise InputError("model.start: different needs a model without lazy layers.")
    if hasattr(module, "start_from"):
        _start_from(problem, worker, problem.shards[worker], module)
    return module.named_parameters()


def _start_from(
    problem: Problem, worker: int, examples: np.ndarray, module: nn.Module | None = None
) -> None:
    train = problem.splits["train"]
    if train.is_lazy and not fits_in_memory(len(examples) * train.inputs.reader.item_bytes):
        raise InputError(
            f"model: its start_from would be given {len(examples):,} examples at once, which do "
            "not fit in memory. Set data.train_size, or remove the method."
        )
    batch = problem.batches("train").take(np.sort(examples))
    seeded = randomness.seeded(problem.experiment.seed, randomness.Purpose.DATA_START, worker)
    with seeded, blamed_on("model", "the examples that start_from is given"):
        (problem.network.module if module is None else module).start_from(*batch)  # type: ignore[operator]
