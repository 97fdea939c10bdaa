"""The Base-(k+1) graph of Takezawa et al. 2023, "Beyond Exponential Graph".

Any number of workers reach their exact mean in one period, with at most k neighbours in a round.
"""

import math
from functools import cache

import numpy as np
from scipy.sparse import block_diag, csr_array, eye_array, kron

from dsgd.settings import rules
from dsgd.topology.links import between
from dsgd.topology.topology import Topology
from dsgd.topology.weights import with_remainder


def base_k(workers: int, k: int = 1) -> Topology:
    """Where that is no longer, the factors of m up to k + 1 are averaged by cliques instead."""
    base = min(rules.whole(1).apply("topology.args.k", k) + 1, workers)
    if workers == base:
        return Topology.fixed(_clique(workers))
    rough = workers
    for factor in range(2, base + 1):
        while rough % factor == 0:
            rough //= factor
    smooth = workers // rough
    within = [kron(eye_array(smooth), matrix) for matrix in _simple_base(rough, base)]
    across = [kron(matrix, eye_array(rough)) for matrix in _hyper_hypercube(smooth, base)]
    if 1 in (smooth, rough):
        return Topology.of(within + across)
    simple = _simple_base(workers, base)
    return Topology.of(simple if len(simple) < len(within + across) else within + across)


def _simple_base(workers: int, base: int) -> list[csr_array]:
    """Each digit of m is a part, of `digit` blocks whose size is a power of the base.

    The parts average themselves. Then one after the other trades with all later parts, just enough
    that each of its blocks has the overall mean, and its blocks average themselves again.
    """
    if workers == 1:
        return []
    powers = [base**place for place in range(workers.bit_length()) if base**place <= workers]
    parts = [(digit, block) for block in powers[::-1] if (digit := workers // block % base)]
    cubes = [_hyper_hypercube(digit * block, base) for digit, block in parts]
    rounds = [block_diag([_in_turn(cube, turn) for cube in cubes]) for turn in range(len(cubes[0]))]
    again = [
        [kron(eye_array(digit), matrix) for matrix in _hyper_hypercube(block, base)] or cube
        for (digit, block), cube in zip(parts, cubes, strict=True)
    ]
    for turn in range(len(powers)):
        done = parts[:turn] if turn < len(parts) - 1 else parts
        blocks = [
            _in_turn(again[part], turn - min(part + 1, len(parts) - 1)) for part in range(len(done))
        ]
        if left := workers - sum(digit * block for digit, block in done):
            blocks.append(_trade(*parts[turn], left, base))
        rounds.append(block_diag(blocks))
    return rounds


def _trade(digit: int, block: int, workers: int, base: int) -> csr_array:
    """A part, followed by all later workers. Each of those meets one worker of each block."""
    own = digit * block
    later = np.arange(own, workers)
    partners = np.arange(digit)[:, None] * block + np.arange(len(later))
    links = between(workers, np.tile(later, digit), partners, block / workers)
    # The exact mean does not need the idle workers to mix, but training gains from it.
    idle = np.setdiff1d(np.arange(own), partners)
    group = np.arange(len(idle)) // base
    members = between(workers, group, idle)
    shares = between(workers, idle, group, 1 / np.bincount(group)[group])
    return with_remainder(links + links.T + members @ shares)


def _hyper_hypercube(workers: int, base: int) -> list[csr_array]:
    """m as a product of few factors up to the base, and cliques along one of them in each round."""
    factors = _factors(workers, base)
    return [
        kron(
            eye_array(math.prod(factors[axis + 1 :])),
            kron(_clique(size), eye_array(math.prod(factors[:axis])), format="csr"),
            format="csr",
        )
        for axis, size in enumerate(factors)
    ]


@cache
def _factors(number: int, largest: int) -> tuple[int, ...]:
    choices = (
        (factor, *_factors(number // factor, largest))
        for factor in range(2, min(number, largest) + 1)
        if number % factor == 0
    )
    return min(choices, key=len, default=())


def _clique(workers: int) -> csr_array:
    return Topology(workers).sparse()


def _in_turn(period: list[csr_array], turn: int) -> csr_array:
    """A lone worker has an empty period."""
    return period[turn % len(period)] if period else eye_array(1)
