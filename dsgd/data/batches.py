"""From stored examples to the tensors that a model is given."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils._pytree import tree_map

from dsgd.data.examples import Examples, Tree


def shared_tensor(array: NDArray[Any]) -> Tensor:
    """A tensor over the array's own memory, which may be the object store's: only read it."""
    with warnings.catch_warnings(action="ignore"):  # torch has no read-only tensors, and says so
        return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), copy=False))


@dataclass(frozen=True)
class Normalization:
    """The model sees (stored − mean) / std."""

    mean: NDArray[np.float64]
    std: NDArray[np.float64]

    @classmethod
    def fit(cls, inputs: NDArray[Any], images: bool) -> "Normalization":
        """For each channel of images, for all bytes together, and otherwise for each feature."""
        kept = 1 if images else None if inputs.dtype == np.uint8 else inputs.ndim - 1
        axes = [axis for axis in range(inputs.ndim) if axis != kept or axis == 0]
        chunks = shared_tensor(inputs).split(max(1, 2**18 // inputs[0].size))
        # Sums of distances from one example stay accurate when the mean dwarfs the spread.
        origin = chunks[0][:1].double().mean(axes, keepdim=True)
        total, squares = torch.zeros_like(origin), torch.zeros_like(origin)
        for chunk in chunks:
            shifted = chunk.to(torch.float64, copy=True).sub_(origin)
            total += shifted.sum(axes, keepdim=True)
            squares += shifted.square_().sum(axes, keepdim=True)
        count = inputs.size // origin.numel()
        mean = origin + total / count
        std = (squares / count - (total / count) ** 2).clamp(min=0).sqrt()
        return cls(mean[0].numpy(), torch.where(std > 1e-12 * mean.abs(), std, 1)[0].numpy())


@dataclass(frozen=True)
class InputFormat:
    token_ids: bool = False
    """Integer inputs stay integers."""
    normalization: Normalization | None = None


class Batches:
    """Gathers examples of one split. They stay in their stored type until they are drawn."""

    def __init__(
        self, examples: Examples, form: InputFormat, dtype: torch.dtype, device: torch.device
    ) -> None:
        self._inputs, self._targets = tree_map(shared_tensor, (examples.inputs, examples.targets))
        self._token_ids, self._dtype, self._device = form.token_ids, dtype, device
        self._scaling: tuple[Tensor, Tensor] | None = None
        if form.normalization is not None:
            # float64 features, such as timestamps, must be centred before they are rounded.
            exact = self._inputs.element_size() == 8
            mean, scale = form.normalization.mean, 1 / form.normalization.std
            options: dict[str, Any] = {"dtype": torch.float64 if exact else dtype, "device": device}
            self._scaling = torch.tensor(mean, **options), torch.tensor(scale, **options)
        self.substitute: tuple[int, tuple[Tree, Tree]] | None = None
        """An index, and a batch of one example that takes its place: a twin's training set."""

    def take(self, indices: NDArray[np.int64]) -> tuple[Tree, Tree]:
        batch = self._stored(indices)
        if self.substitute is not None and (rows := indices == self.substitute[0]).any():

            def replace(values: Tensor, value: Tensor) -> None:
                values[rows] = value.reshape(values.shape[1:]).to(values.dtype)

            tree_map(replace, batch, self.substitute[1])
        return batch

    def _stored(self, indices: NDArray[np.int64]) -> tuple[Tree, Tree]:
        rows = torch.from_numpy(indices)

        def gather(stored: Tensor) -> Tensor:
            return stored.index_select(0, rows).to(self._device)

        targets = tree_map(lambda stored: self._cast(gather(stored)), self._targets)
        if self._scaling is not None:
            mean, scale = self._scaling
            inputs = gather(self._inputs).to(mean.dtype).sub_(mean).mul_(scale)
            return inputs.to(self._dtype), targets
        if self._token_ids:
            return tree_map(lambda stored: self._cast(gather(stored)), self._inputs), targets
        return tree_map(lambda stored: gather(stored).to(self._dtype), self._inputs), targets

    def _cast(self, values: Tensor) -> Tensor:
        if values.dtype == torch.bool or values.is_complex():
            return values
        return values.to(self._dtype if values.is_floating_point() else torch.int64)
