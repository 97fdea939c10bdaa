"""What a batch keeps in memory for its backward pass, found without taking a whole batch."""

from contextlib import suppress

import torch
from torch import Tensor

from dsgd import randomness
from dsgd.models.attributes import preserved_attributes
from dsgd.problem import CPU, Problem

FEW = 2
"""BatchNorm refuses fewer examples."""


def activation_bytes(problem: Problem) -> int:
    """Of one worker's batch. The difference of two small ones leaves the weights out."""
    with suppress(Exception):  # a model that fails is reported by its trial step
        more = _saved_bytes(problem, 2 * FEW) - _saved_bytes(problem, FEW)
        return max(more, 0) * problem.experiment.batch_size // FEW
    return 0


@torch.enable_grad()
def _saved_bytes(problem: Problem, examples: int) -> int:
    network, saved = problem.network, {}

    def note(tensor: Tensor) -> None:
        storage = tensor.untyped_storage()
        saved[storage.data_ptr()] = storage  # held, so that no later tensor gets its address

    with (
        randomness.preserved_globals(),
        preserved_attributes(*problem.user_objects),
        network.stand_ins(),
        problem.autocast(CPU),
    ):
        inputs, targets = problem.trial_batch(examples)
        network.start_training()
        with torch.autograd.graph.saved_tensors_hooks(note, lambda _: torch.empty(0)):
            problem.objective.example_losses(network(inputs), targets)
    return sum(storage.nbytes() for storage in saved.values())
