"""From stored examples to the tensors that a model is given."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from dsgd.copies import to_device
from dsgd.data.augment import augmented
from dsgd.data.examples import Examples, shared_tensor
from dsgd.data.items import Tree
from dsgd.data.normalization import Normalization
from dsgd.data.reader import Seeds
from dsgd.data.sampling import Indices
from dsgd.randomness import Purpose, hashed

TRANSFORMS, BUILT_IN = range(2)
"""The two kinds of augmentation, which draw independently."""
RESIDENT_SHARE = 0.25


@dataclass(frozen=True)
class InputFormat:
    token_ids: bool = False
    """Integer inputs stay integers."""
    normalization: Normalization | None = None
    augment: tuple[str, ...] = ()
    channel_axis: int | None = 1


class Batches:
    """Gathers examples of one split. They stay in their stored type until they are drawn."""

    def __init__(
        self, examples: Examples, form: InputFormat, dtype: torch.dtype, device: torch.device
    ) -> None:
        self._form, self._dtype, self._device = form, dtype, device
        self._examples, self._home = examples, torch.device("cpu")
        if not examples.is_lazy:
            self._tensors = tree_map(shared_tensor, (examples.inputs, examples.targets))
        self._scaling: tuple[Tensor, Tensor] | None = None
        self._black: Tensor | float = 0.0
        if form.normalization is not None:
            # float64 features, such as timestamps, must be centred before they are rounded.
            exact = examples.first_input.itemsize == 8
            mean, scale = form.normalization.mean, 1 / form.normalization.std
            options: dict[str, Any] = {"dtype": torch.float64 if exact else dtype, "device": device}
            self._scaling = torch.tensor(mean, **options), torch.tensor(scale, **options)
            self._black = -self._scaling[0] * self._scaling[1]
        self.substitute: tuple[int, tuple[Tree, Tree]] | None = None
        """An index, and a batch of one example that takes its place: a twin's training set."""

    def keep_on_device(self) -> None:
        """Gather there from now on, if the examples leave most of its memory free."""
        on_gpu = self._device.type == "cuda"
        room = torch.cuda.mem_get_info(self._device)[0] * RESIDENT_SHARE if on_gpu else math.inf
        if not self._examples.is_lazy and self._examples.nbytes <= room:
            self._tensors = tree_map(lambda own: own.to(self._device), self._tensors)
            self._home = self._device

    def take(self, indices: Indices) -> tuple[Tree, Tree]:
        """The examples as they are evaluated: the same at every call."""
        rows = to_device(torch.from_numpy(indices), self._home)

        def gather(stored: Tensor) -> Tensor:
            return stored.index_select(0, rows)

        batch = self._formatted(*(each_tensor(gather, part) for part in self._tensors))
        if self.substitute is not None and (replaced := indices == self.substitute[0]).any():
            places = to_device(torch.from_numpy(replaced.nonzero()[0]), self._device)

            def replace(values: Tensor, value: Tensor) -> None:
                values[places] = value.reshape(values.shape[1:]).to(values.dtype)

            tree_map(replace, batch, self.substitute[1])
        return batch

    def draw(self, indices: Indices, seeds: Sequence[int]) -> tuple[Tree, Tree]:
        """A training step's [workers, batch] examples, as one batch. A seed is a worker's."""
        inputs, targets = self._drawn(indices, seeds)
        if kinds := self._form.augment:
            bits = place_seeds(indices, seeds, BUILT_IN)
            inputs = augmented(inputs, kinds, bits, self._black, self._form.channel_axis)
        return inputs, targets

    def _drawn(self, indices: Indices, seeds: Sequence[int]) -> tuple[Tree, Tree]:
        return self.take(indices.ravel())

    def _formatted(self, inputs: Tree, targets: Tree) -> tuple[Tree, Tree]:
        """May overwrite the inputs."""
        targets = each_tensor(self._cast, targets)
        if self._scaling is not None:
            mean, scale = self._scaling
            inputs = to_device(inputs, self._device).to(mean.dtype).sub_(mean).mul_(scale)
            return inputs.to(self._dtype), targets
        if self._form.token_ids:
            return each_tensor(self._cast, inputs), targets
        return each_tensor(
            lambda stored: to_device(stored, self._device).to(self._dtype), inputs
        ), targets

    def _cast(self, values: Tensor) -> Tensor:
        values = to_device(values, self._device)
        if values.dtype == torch.bool or values.is_complex():
            return values
        return values.to(self._dtype if values.is_floating_point() else torch.int64)


def place_seeds(indices: Indices, seeds: Sequence[int], kind: int) -> Seeds:
    """One for each place in the workers' batches, whichever example is there."""
    places = np.arange(indices.shape[1])
    return hashed(kind, Purpose.AUGMENTATION, np.array(seeds)[:, None], places).ravel()


def each_tensor(function: Any, tree: Tree) -> Tree:
    """`tree_map`, without its cost where there is only one tensor."""
    return function(tree) if isinstance(tree, Tensor) else tree_map(function, tree)
