"""Reading a Dataset batch by batch, with whatever it draws seeded for each item."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils._pytree import tree_leaves, tree_map

from dsgd import randomness
from dsgd.data.items import Tree, as_array, as_batch, pad, stack
from dsgd.data.sampling import Indices
from dsgd.errors import InputError
from dsgd.lookup import blamed_on
from dsgd.randomness import Purpose

Seeds = NDArray[np.uint64]
CHUNK_BYTES, CHUNK_ITEMS = 2**25, 1024
"""A pass over a whole Dataset holds this much of it at a time."""
DRAW_CHECKS = 5
"""A Dataset's own draw recurs at each reading. One by another thread, such as Tune's, does not."""


@dataclass(frozen=True, eq=False)
class Reader:
    dataset: Any
    collate: Callable[..., Any] | None
    seed: int
    split: str = "training"
    items_draw: bool = False
    """The Dataset is known to draw from a global generator."""
    is_random: bool = False
    """The Dataset or the collate function is known to draw."""
    is_seedable: bool = True
    is_ragged: bool = False
    """The inputs' shape changes from batch to batch."""
    reorders: bool = False
    """The collate function is known to change the order of a batch."""
    item_bytes: int = 1
    labels: np.ndarray | None = None
    """Each item's target, where that is a label which seldom or never changes."""
    is_listed: bool = False
    """The labels are from the Dataset's list, and not from its items."""

    def __len__(self) -> int:
        return len(self.dataset)

    @property
    def has_own_collate(self) -> bool:
        """Only the user's can move or mix labels."""
        return self.collate not in (None, pad)

    @cached_property
    def names_training(self) -> bool:
        with suppress(ValueError):  # compiled functions have no signature
            return bool(self.collate and "training" in inspect.signature(self.collate).parameters)
        return False

    def name(self, indices: Sequence[int] | Indices) -> str:
        which = f"item {indices[0]}" if len(indices) == 1 else f"a batch of {len(indices)} items"
        return f"{which} of the {self.split} set"

    def read(self, indices: Indices, training: bool = False) -> tuple[Tree, Tree]:
        """With each item's own draws, which it always gets outside training."""
        seeds = self.own_seeds(indices)
        return self.batch(self.items(indices, seeds), indices, seeds, training)

    def alone(self, indices: Indices) -> list[tuple[Tree, Tree]]:
        """Each item collated by itself, so that no order within a batch matters."""
        seeds = self.own_seeds(indices)
        items = zip(self.items(indices, seeds), indices[:, None], strict=True)
        try:
            with _seeded(seeds):
                return [tree_map(as_array, self._collated([item], own)) for item, own in items]
        except InputError:
            self.read(indices)  # says so if an item is dropped, which leaves nothing when alone
            raise

    def own_seeds(self, indices: Indices) -> Seeds:
        return randomness.hashed(self.seed, Purpose.AUGMENTATION, indices)

    def items(self, indices: Indices, seeds: Seeds) -> list[Any]:
        """Each item has its own seed, so that replacing one shifts no other's draws."""
        if not self.items_draw and (items := self.undrawn(indices)) is not None:
            return items
        items, cpu = [], torch.device("cpu")
        with _seeded(seeds):
            for index, seed in zip(indices.tolist(), (seeds >> 32).tolist(), strict=True):
                randomness.seed_globals(seed, cpu)
                items += self._fetch([index])
        return items

    def undrawn(self, indices: Indices) -> list[Any] | None:
        """The items, read at one go. None if that drew a random number."""
        for _ in range(DRAW_CHECKS):
            with randomness.seeded(0, Purpose.AUGMENTATION):
                before = randomness.globals_fingerprint()
                items = self._fetch(indices.tolist())
                if randomness.globals_fingerprint() == before:
                    return items
        return None

    def batch(
        self, items: list[Any], indices: Indices, seeds: Seeds, training: bool = False
    ) -> tuple[Tree, Tree]:
        """New tensors, which the caller may change."""
        if self.collate is None:
            return self._stacked(items, indices)
        with _seeded(seeds):
            return self._collated(items, indices, training)

    def chunks(self, indices: Indices) -> list[Indices]:
        size = min(CHUNK_ITEMS, max(1, CHUNK_BYTES // self.item_bytes))
        return np.array_split(indices, -(-len(indices) // size))

    def _fetch(self, indices: list[int]) -> list[Any]:
        try:
            if fetch := getattr(self.dataset, "__getitems__", None):
                items = fetch(indices)
                # Some return a finished batch instead, from which no item can be had.
                if isinstance(items, list) and len(items) == len(indices):
                    return items
            return [self.dataset[index] for index in indices]
        except Exception:
            for index in indices if len(indices) > 1 else []:
                self._fetch([index])  # to name the one that fails
            with _blamed("data", self.name(indices)):
                raise

    def _stacked(self, items: list[Any], indices: Indices) -> tuple[Tree, Tree]:
        try:
            with _blamed("data", f"stacking {self.name(indices)}"):
                return stack(items)
        except InputError as error:
            if len(items) == 1:
                raise InputError(f"{error} This is {self.name(indices)}.") from error
            for item, own in zip(items, indices[:, None], strict=True):
                self._stacked([item], own)
            raise

    def _collated(
        self, items: list[Any], indices: Indices, training: bool = False
    ) -> tuple[Tree, Tree]:
        assert self.collate is not None
        flag = {"training": training} if self.names_training else {}
        with _blamed("data.collate", self.name(indices)):
            batch = as_batch(self.collate(items, **flag))
        count = len(indices)
        # Targets first: inputs may be flat. Either may have time as its first axis.
        shape = next((part.shape for part in batch[::-1] if isinstance(part, torch.Tensor)), ())
        if shape and shape[0] < count and shape[1:2] != (count,):
            raise InputError(
                f"data.collate: it returns {shape[0]} examples for {self.name(indices)}. It must "
                "keep them all: leave bad items out of the Dataset, with a Subset."
            )
        return batch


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
    codes: dict[tuple[Any, ...], int] | None = None
    """The target that each stored label has become, if there is a class for each example."""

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


def check_finite(batch: tuple[Tree, Tree], reader: Reader, indices: Indices) -> None:
    """Otherwise the run would be reported as diverged."""
    for leaf in tree_leaves(batch):
        is_float = isinstance(leaf, torch.Tensor) and leaf.is_floating_point()
        if is_float and not leaf.sum().isfinite() and len(found := (~leaf.isfinite()).nonzero()):
            raise InputError(
                f"data: item {indices[found[0, 0]]} holds NaN or infinity, in the {reader.split} "
                "set."
            )


def _seeded(seeds: Seeds) -> AbstractContextManager[None]:
    """The model's own draws, such as dropout's, go on afterwards as if nothing had run."""
    return randomness.seeded(int(seeds[0] % 2**32), Purpose.AUGMENTATION)


@contextmanager
def _blamed(key: str, given: str) -> Iterator[None]:
    try:
        with blamed_on(key, given):
            yield
    except InputError as error:
        if isinstance(error.__cause__, InputError):  # already in our words
            raise error.__cause__ from None
        raise
