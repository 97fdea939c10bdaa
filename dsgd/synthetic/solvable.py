"""What the models of the generated problems have in common."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from torch import Tensor, nn

from dsgd.data.examples import Corpus, Examples
from dsgd.errors import InputError

if TYPE_CHECKING:
    from dsgd.theory.incoherence import Incoherence

MAX_VALUES = 2**30

Instance = tuple[Examples, Examples, np.ndarray]
"""One problem's training and held-out examples, and its solution."""


class Solvable(nn.Sequential):
    """Stock layers, so that workers run stacked. The first one's weight is the unknown."""

    metric: ClassVar[str]
    """The name of what `error` gives."""

    @property
    def unknown(self) -> Tensor:
        return self[0].get_parameter("weight")

    def error(self, solution: np.ndarray) -> float:
        raise NotImplementedError

    def incoherence(self, inputs: np.ndarray, targets: np.ndarray) -> "Incoherence":
        """Of losses that are each a batch's mean, given as [losses, batch, ...]."""
        raise NotImplementedError


def repeated(instances: Iterable[Instance]) -> Corpus:
    """One after another, so that contiguous shards give each worker one of them."""
    train, held_out, solutions = zip(*instances, strict=True)
    joined = [
        Examples(*map(np.concatenate, zip(*((p.inputs, p.targets) for p in parts), strict=True)))
        for parts in (train, held_out)
    ]
    return Corpus(joined[0], joined[1], solutions=np.stack(solutions))


def check_size(values: int) -> None:
    if values > MAX_VALUES:
        raise InputError(
            f"data.args: the problems would hold {values:,} numbers, and the limit is "
            f"{MAX_VALUES:,}. Use smaller problems, or fewer repeats."
        )
