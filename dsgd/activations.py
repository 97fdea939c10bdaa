"""What a batch keeps in memory for its backward pass, found without taking a whole batch."""

from contextlib import suppress

import torch
from torch import Tensor, nn

from dsgd.problem import CPU, Problem

FEW = 2
"""BatchNorm refuses fewer examples."""


def activation_bytes(problem: Problem) -> int:
    """Of one worker's batch. The difference of two small ones leaves the weights out."""
    module = problem.network.module
    if any(map(nn.parameter.is_lazy, [*module.parameters(), *module.buffers()])):
        return 0  # the trial step is yet to give those layers their weights
    with suppress(Exception):  # a model that fails is reported by its trial step
        large, small = _saved_bytes(problem, 2 * FEW), _saved_bytes(problem, FEW)
        more = sum(size for size, _ in large) - sum(size for size, _ in small)
        pairs = zip(large, small, strict=False)
        # While the backward pass crosses a layer, it holds the gradients on both sides.
        widest = max((a - b for (a, has_gradient), (b, _) in pairs if has_gradient), default=0)
        return max(more + 2 * widest, 0) * problem.experiment.batch_size // FEW
    return 0


@torch.enable_grad()
def _saved_bytes(problem: Problem, examples: int) -> list[tuple[int, bool]]:
    """Of each tensor that is kept, with whether it gets a gradient."""
    network, saved = problem.network, {}

    def note(tensor: Tensor) -> None:
        storage = tensor.untyped_storage()
        # It is held, so that no later tensor gets its address.
        saved[storage.data_ptr()] = storage, tensor.requires_grad

    with problem.rehearsal(), problem.autocast(CPU):
        inputs, targets = problem.trial_batch(examples)
        with torch.autograd.graph.saved_tensors_hooks(note, lambda _: torch.empty(0)):
            problem.objective.example_losses(network(inputs), targets)
    return [(storage.nbytes(), has_gradient) for storage, has_gradient in saved.values()]
