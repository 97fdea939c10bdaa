"""The mean and spread of the training inputs."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from dsgd.data.examples import Examples, shared_tensor
from dsgd.data.reader import Lazy
from dsgd.randomness import Purpose, permutation

MAX_VALUES = 2**31
SAMPLED_VALUES, SAMPLED_EXAMPLES = 2**24, 1024
"""Larger or random data is judged by a sample, of at least this many values and examples."""


@dataclass(frozen=True)
class Normalization:
    """The model sees (stored − mean) / std."""

    mean: NDArray[np.float64]
    std: NDArray[np.float64]

    @classmethod
    def fit(cls, examples: Examples, images: bool, channel_axis: int | None) -> "Normalization":
        """For each channel of images, for all bytes together, and otherwise for each feature."""
        first = examples.first_input
        kept = channel_axis if images else None if first.dtype == np.uint8 else first.ndim - 1
        axes = [axis for axis in range(first.ndim) if axis != kept or axis == 0]
        count = 0
        for chunk in map(shared_tensor, _chunks(examples)):
            if not count:
                # Sums of distances from one example stay accurate when the mean dwarfs the spread.
                origin = chunk[:1].double().mean(axes, keepdim=True)
                total, squares = torch.zeros_like(origin), torch.zeros_like(origin)
            shifted = chunk.to(torch.float64, copy=True).sub_(origin)
            total += shifted.sum(axes, keepdim=True)
            squares += shifted.square_().sum(axes, keepdim=True)
            count += chunk.numel() // origin.numel()
        mean = origin + total / count
        std = (squares / count - (total / count) ** 2).clamp(min=0).sqrt()
        return cls(mean[0].numpy(), torch.where(std > 1e-12 * mean.abs(), std, 1)[0].numpy())


def _chunks(examples: Examples) -> Iterator[NDArray[Any]]:
    """The same ones whether or not the data is lazy, so that the sums round alike."""
    inputs, values, rows = examples.inputs, examples.first_input.size, np.arange(len(examples))
    is_random = isinstance(inputs, Lazy) and inputs.reader.is_random
    if is_random or len(rows) * values > MAX_VALUES:
        count = max(SAMPLED_EXAMPLES, SAMPLED_VALUES // max(values, 2**10))
        rows = np.sort(permutation(0, Purpose.DATASET, len(rows))[:count])
    step = max(1, 2**18 // values)
    for start in range(0, len(rows), step):
        chunk = inputs[rows[start : start + step]]
        yield np.concatenate([*chunk.arrays()]) if isinstance(chunk, Lazy) else chunk
