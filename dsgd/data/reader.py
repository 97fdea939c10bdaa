"""Reading a Dataset batch by batch, with whatever it draws seeded for each item."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils._pytree import tree_leaves, tree_map

from dsgd import randomness
from dsgd.data.items import Tree, as_array, as_pair, as_tensor, stack
from dsgd.data.sampling import Indices
from dsgd.errors import InputError
from dsgd.lookup import blamed_on
from dsgd.randomness import Purpose

Seeds = NDArray[np.uint64]
CHUNK_BYTES, CHUNK_ITEMS = 2**25, 1024
"""A pass over a whole Dataset holds this much of it at a time."""


@dataclass(frozen=True, eq=False)
class Reader:
    dataset: Any
    collate: Callable[[list[Any]], Any] | None
    seed: int
    is_random: bool = False
    """The Dataset or the collate function is known to draw."""
    is_seedable: bool = True
    is_ragged: bool = False
    """The inputs' shape changes from batch to batch."""
    item_bytes: int = 1
    labels: np.ndarray | None = None
    """Each item's target, where that is a label which never changes."""

    def __len__(self) -> int:
        return len(self.dataset)

    def read(self, indices: Indices) -> tuple[Tree, Tree]:
        """Outside training, an item always gets the same draws."""
        seeds = self.own_seeds(indices)
        return self.batch(self.items(indices, seeds), seeds)

    def own_seeds(self, indices: Indices) -> Seeds:
        return randomness.hashed(self.seed, Purpose.AUGMENTATION, indices)

    def items(self, indices: Indices, seeds: Seeds) -> list[Any]:
        """Each item has its own seed, so that replacing one shifts no other's draws."""
        if not self.is_random and (items := self.undrawn(indices)) is not None:
            return items
        items, cpu = [], torch.device("cpu")
        with self._running("data", indices):
            for index, seed in zip(indices.tolist(), (seeds >> 32).tolist(), strict=True):
                randomness.seed_globals(seed, cpu)
                items += self._fetch([index])
        return items

    def undrawn(self, indices: Indices) -> list[Any] | None:
        """The items, read at one go. None if that drew a random number."""
        with self._running("data", indices):
            before = randomness.globals_fingerprint()
            items = self._fetch(indices.tolist())
            return items if randomness.globals_fingerprint() == before else None

    def batch(self, items: list[Any], seeds: Seeds) -> tuple[Tree, Tree]:
        """New tensors, which the caller may change."""
        if self.collate is None:
            with _blamed("data", "stacking its items"):
                return stack(items)
        with self._running("data.collate", items, int(seeds[0] % 2**32)):
            pair = as_pair(self.collate(items), "data.collate")
        return tree_map(lambda leaf: as_tensor(leaf, "data.collate").clone(), pair)

    def chunks(self, indices: Indices) -> list[Indices]:
        size = min(CHUNK_ITEMS, max(1, CHUNK_BYTES // self.item_bytes))
        return np.array_split(indices, -(-len(indices) // size))

    def _fetch(self, indices: list[int]) -> list[Any]:
        if fetch := getattr(self.dataset, "__getitems__", None):
            items = fetch(indices)
            if isinstance(items, list) and len(items) == len(indices):
                return items  # some return a finished batch instead, from which no item can be had
        return [self.dataset[index] for index in indices]

    @contextmanager
    def _running(self, key: str, batch: Sequence[Any] | Indices, seed: int = 0) -> Iterator[None]:
        """The model's own draws, such as dropout's, go on afterwards as if nothing had run."""
        given = f"a batch of {len(batch)} items"
        with randomness.seeded(seed, Purpose.AUGMENTATION), _blamed(key, given):
            yield


@dataclass(frozen=True, eq=False)
class Lazy:
    """Stands in `Examples` for the inputs or the targets of items that are read when needed."""

    reader: Reader
    indices: Indices
    """Into the Dataset."""
    role: int
    """0 for the inputs and 1 for the targets."""
    first: Tree
    """One example's arrays, as a batch of one."""

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, rows: Indices) -> "Lazy":
        return replace(self, indices=self.indices[rows])

    @property
    def nbytes(self) -> int:
        return self.indices.nbytes

    def arrays(self) -> Iterator[Tree]:
        """All of them, a chunk at a time."""
        for chunk in self.reader.chunks(self.indices):
            yield tree_map(as_array, self.reader.read(chunk)[self.role])


def check_finite(batch: tuple[Tree, Tree], indices: Indices) -> None:
    """Otherwise the run would be reported as diverged."""
    for leaf in tree_leaves(batch):
        suspect = leaf.is_floating_point() and not leaf.sum().isfinite()
        if suspect and len(found := (~leaf.isfinite()).nonzero()):
            raise InputError(f"data: item {indices[found[0, 0]]} holds NaN or infinity.")


@contextmanager
def _blamed(key: str, given: str) -> Iterator[None]:
    try:
        with blamed_on(key, given):
            yield
    except InputError as error:
        if isinstance(error.__cause__, InputError):  # already in our words
            raise error.__cause__ from None
        raise
