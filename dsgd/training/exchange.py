"""How arrays move between cohorts."""

import operator
from collections.abc import Callable, Sequence
from itertools import count
from typing import Any, Protocol, TypeVar

import numpy as np
from torch import Tensor

from dsgd.data.examples import shared_tensor

T = TypeVar("T")


class Transport(Protocol):
    """Delivers messages by number. Received arrays may be shared: never write to them."""

    def send(self, peers: Sequence[int], number: int, payload: Any) -> None:
        """Copy the payload, and return without waiting for the peers."""

    def receive(self, peer: int, number: int) -> Any:
        """Wait for that peer's message."""


def even_ranges(workers: int, cohorts: int) -> list[range]:
    """Consecutive workers stay together, so few edges of a ring or lattice cross cohorts."""
    return [range(workers * i // cohorts, workers * (i + 1) // cohorts) for i in range(cohorts)]


class Exchange:
    """One cohort's link to the others. All cohorts make the same calls in the same order."""

    def __init__(
        self, ranges: Sequence[range], rank: int = 0, transport: Transport | None = None
    ) -> None:
        self.ranges, self.rank = ranges, rank
        self._transport = transport
        self._numbers = count()

    @property
    def workers(self) -> range:
        return self.ranges[self.rank]

    @property
    def total_workers(self) -> int:
        return self.ranges[-1].stop

    @property
    def transport(self) -> Transport:
        assert self._transport is not None, "a lone cohort has no peers"
        return self._transport

    def next_number(self) -> int:
        """Names one round's messages, so that a cohort may run ahead of its peers."""
        return next(self._numbers)

    def share(self, count: int) -> range:
        """This cohort's part of `count` jobs that any cohort could do."""
        return even_ranges(count, len(self.ranges))[self.rank]

    def sum(self, *tensors: Tensor) -> list[Tensor]:
        """Sum each tensor over the cohorts. All get the same bits, and must only read them."""
        if len(self.ranges) == 1:
            return list(tensors)
        totals = self._reduce(
            [tensor.cpu().numpy() for tensor in tensors],
            lambda ours, theirs: [np.asarray(a + b) for a, b in zip(ours, theirs, strict=True)],
        )
        return [shared_tensor(t).to(like.device) for t, like in zip(totals, tensors, strict=True)]

    def total(self, number: float) -> float:
        """The sum of one number from each cohort."""
        return self._reduce(number, operator.add)

    def gather(self, items: list[T]) -> list[T]:
        """Every cohort's items, in the order of the cohorts."""
        return self._reduce(items, lambda ours, theirs: ours + theirs)

    def _reduce(self, value: T, combine: Callable[[T, T], T]) -> T:
        """Combine up a binomial tree and pass the result down: 2(n − 1) messages, fixed order."""
        number, size = self.next_number(), len(self.ranges)
        span = self.rank & -self.rank or size  # this cohort gathers ranks [rank, rank + span)
        hops = [2**power for power in range((span - 1).bit_length())]
        children = [self.rank + hop for hop in hops if self.rank + hop < size]
        for child in children:
            value = combine(value, self.transport.receive(child, number))
        if self.rank:
            self.transport.send([self.rank - span], number, value)
            value = self.transport.receive(self.rank - span, number)
        if children:
            self.transport.send(children, number, value)
        return value
