"""The built-in graphs that are drawn from the seed. A draw that is not connected is repeated."""

import math
from collections.abc import Callable

import networkx as nx
import numpy as np
from numpy.random import Generator
from scipy.sparse import csr_array, triu

from dsgd.errors import InputError
from dsgd.settings import rules
from dsgd.topology.links import between, is_connected, links_of
from dsgd.topology.topology import MAX_PERIOD, Topology
from dsgd.topology.weights import metropolis, push

DRAWS = 100
STREAM = 0x6772617068
"""Keeps these draws apart from those of a generator that a user gives the same seed."""


def random_regular(workers: int, seed: int, degree: int | None = None) -> Topology:
    degree = min(4, workers - 1) if degree is None else degree
    count = rules.whole(min(2, workers - 1), workers - 1).apply("topology.args.degree", degree)
    if count * workers % 2:
        raise InputError(
            f"topology.args.degree: {workers} workers cannot each have {count} neighbours, since "
            f"an edge has two ends. Use {count - 1} or {count + 1}."
        )

    def draw(rng: Generator) -> list[csr_array]:
        if count == 2:  # most such graphs are several cycles
            cycle = _cycle(workers, rng)
            return [metropolis(cycle + cycle.T)]
        fewer = min(count, workers - 1 - count)  # pairing stubs stalls on a dense graph
        links = links_of(nx.random_regular_graph(fewer, workers, int(rng.integers(2**63))))
        return [metropolis(links if fewer == count else csr_array(1 - links.toarray()))]

    return _connected(draw, seed, f"degree: {count}", "Raise it.")


def erdos_renyi(workers: int, seed: int, p: float | None = None) -> Topology:
    """By default, p is twice the threshold ln(m)/m above which the graph is connected."""
    enough = 2 * math.log(workers) / workers
    chance = _chance(enough if p is None else p)

    def draw(rng: Generator) -> list[csr_array]:
        upper = triu(_random_links(workers, chance, rng))
        return [metropolis(upper + upper.T)]

    return _connected(draw, seed, f"p: {chance:g}", f"For {workers} workers, use {enough:.2g}.")


def small_world(workers: int, seed: int, degree: int | None = None, p: float = 0.1) -> Topology:
    """A ring lattice with each edge rewired with probability p (Watts and Strogatz 1998)."""
    count, chance = min(4, workers), _chance(p)
    if degree is not None:
        count = rules.whole(2).apply("topology.args.degree", degree)
        if count % 2 or count >= workers:
            raise InputError(
                f"topology.args.degree: expected an even number below workers ({workers}), got "
                f"{count}. Half of a worker's neighbours lie on each side of it."
            )

    def draw(rng: Generator) -> list[csr_array]:
        graph = nx.watts_strogatz_graph(workers, count, chance, int(rng.integers(2**63)))
        return [metropolis(links_of(graph))]

    return _connected(draw, seed, f"p: {chance:g}", "Lower it, or raise topology.args.degree.")


def random_matching(workers: int, seed: int, period: int = 32) -> Topology:
    """In each round, random pairs average. An odd count leaves one worker out."""
    rounds = rules.whole(1, MAX_PERIOD).apply("topology.args.period", period)

    def matching(rng: Generator) -> csr_array:
        pairs = rng.permutation(workers)[workers % 2 :].reshape(-1, 2)
        return metropolis(between(workers, pairs, pairs[:, ::-1]))

    def draw(rng: Generator) -> list[csr_array]:
        return [matching(rng) for _ in range(rounds)]

    return _connected(draw, seed, f"period: {rounds}", "Use 3 or more.")


def random_directed(workers: int, seed: int, p: float | None = None) -> Topology:
    """A directed cycle in random order, and each other link with probability p. For push-sum."""
    chance, rng = _chance(min(0.5, 2 / workers) if p is None else p), _generator(seed)
    for _ in range(DRAWS):  # a small graph is often balanced by chance
        topology = Topology.fixed(push(_cycle(workers, rng) + _random_links(workers, chance, rng)))
        if not topology.is_balanced or chance in (0, 1):
            break
    return topology


def _connected(
    draw: Callable[[Generator], list[csr_array]], seed: int, argument: str, way_out: str
) -> Topology:
    rng = _generator(seed)
    for _ in range(DRAWS):
        if is_connected(period := draw(rng)):
            return Topology.of(period)
    raise InputError(
        f"topology.args.{argument} gave no connected graph in {DRAWS} draws. {way_out}"
    )


def _generator(seed: int) -> Generator:
    return np.random.default_rng([STREAM, rules.SEED.apply("topology.args.seed", seed)])


def _chance(value: float) -> float:
    def clean(value: float) -> float:
        if (chance := rules.number().clean(value)) > 1:
            raise rules.Mismatch
        return chance

    return rules.Rule("a probability from 0 to 1", clean).apply("topology.args.p", value)


def _cycle(workers: int, rng: Generator) -> csr_array:
    order = rng.permutation(workers)
    return between(workers, order, np.roll(order, -1))


def _random_links(workers: int, chance: float, rng: Generator) -> csr_array:
    """Each ordered pair independently, without a draw for each of the m²."""
    pairs = rng.choice(workers**2, rng.binomial(workers**2, chance), replace=False, shuffle=False)
    return between(workers, *np.divmod(pairs, workers))
