"""Who talks to whom, with which weights, and how fast that mixes. Imports no torch."""

from dsgd.topology.build import build_topology
from dsgd.topology.neighbours import effective_neighbours
from dsgd.topology.spectrum import eigenvalues, rate, rounds_to, spectral_gap
from dsgd.topology.topology import Topology

__all__ = [
    "Topology",
    "build_topology",
    "effective_neighbours",
    "eigenvalues",
    "rate",
    "rounds_to",
    "spectral_gap",
]
