"""CHOCO-SGD (Koloskova et al. 2019): gossip with compressed messages."""

import torch

from dsgd import lookup
from dsgd.algorithms import Cohort, Gossip
from dsgd.algorithms.compressors import choose_compressor
from dsgd.errors import InputError
from dsgd.settings import Experiment, rules
from dsgd.topology import Topology


class Choco:
    """W ← W − U, Ŵ ← Ŵ + Q(W − Ŵ), W ← W + γ(P − I)Ŵ. Ŵ is what the neighbours know."""

    state_rows = 2

    def __init__(
        self,
        compressor: str = "top_k",
        fraction: float | None = None,
        bits: int | None = None,
        gamma: float | None = None,
    ) -> None:
        self.compressor, safe = choose_compressor(compressor, fraction, bits)
        self.gamma = rules.optional(rules.PORTION).apply("algorithm.args.gamma", gamma) or safe

    def check(self, experiment: Experiment, topology: Topology) -> None:
        why = "choco's workers each keep a copy of their neighbours, which must miss no message"
        if keys := experiment.faults.active:
            raise InputError(f"{keys[0]}: {why}. Use another algorithm.")
        if topology.period > 1:
            name = lookup.describe(experiment.topology.name)
            raise InputError(f"topology: {name} varies in time, and {why}. Use a fixed graph.")

    def step(self, cohort: Cohort, gossip: Gossip) -> None:
        public, pull = cohort.state("public"), cohort.state("pull")
        if cohort.step == 0 and cohort.starts_alike:  # everyone knows them without a message
            public.copy_(cohort.weights)
        cohort.apply(cohort.local_update())
        for _ in range(gossip.rounds):
            change = torch.sub(cohort.weights, public, out=cohort.scratch())
            gossip.add_compressed_pull(change, self.compressor, to=pull)
            public += change
            cohort.weights.add_(pull, alpha=self.gamma)
