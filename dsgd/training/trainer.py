"""One cohort's part of a run. The same code serves `train` and each Ray actor."""

import torch
from torch import Tensor

from dsgd.errors import InputError
from dsgd.problem import Problem
from dsgd.training.allocator import retain_freed_memory
from dsgd.training.cohort import Cohort
from dsgd.training.evaluation import Evaluator
from dsgd.training.exchange import Exchange
from dsgd.training.gossip import Gossip


def choose_device(wanted: str) -> torch.device:
    if wanted == "cuda" and not torch.cuda.is_available():
        raise InputError("device: cuda was asked for, and torch finds no GPU. Use device=cpu.")
    return torch.device("cuda" if wanted != "cpu" and torch.cuda.is_available() else "cpu")


class Trainer:
    def __init__(
        self, problem: Problem, device: torch.device, exchange: Exchange | None = None
    ) -> None:
        retain_freed_memory()
        exchange = exchange or Exchange([range(problem.experiment.workers)])
        self._problem = problem
        self.cohort = Cohort(problem, exchange.workers, device)
        self._gossip = Gossip(problem.topology, exchange, device)
        self._evaluator = Evaluator(problem, self.cohort.models, exchange)

    @torch.no_grad()
    def advance(self, steps: int) -> float:
        """Take `steps` steps. Returns this cohort's share of the mean loss of the last batches."""
        self._problem.network.start_training()
        for _ in range(steps):
            self._problem.algorithm.step(self.cohort, self._gossip)
            self.cohort.step += 1
        return float(self.cohort.loss) / self._problem.experiment.workers

    def evaluate(self) -> dict[str, float]:
        counters = {"gossip/rounds": self._gossip.rounds, "gossip/bytes": self._gossip.bytes}
        return self._evaluator.evaluate() | counters

    def consensus_state(self) -> dict[str, Tensor]:
        """The `state_dict` of the model that was last evaluated."""
        return self._problem.network.state()

    def worker_parameters(self) -> dict[str, Tensor]:
        """Each trainable parameter as [workers, ...]."""
        return self.cohort.models.layout.views(self.cohort.weights.cpu())
