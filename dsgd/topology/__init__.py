"""Who talks to whom, with which weights, and how fast that mixes. Imports no torch."""

from dsgd.topology.build import build_topology
from dsgd.topology.spectrum import eigenvalues, spectral_gap
from dsgd.topology.topology import Topology

__all__ = ["Topology", "build_topology", "eigenvalues", "spectral_gap"]
