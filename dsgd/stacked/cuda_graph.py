"""All of a step's passes as one CUDA graph, which the host launches in one call."""

import logging
from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from dsgd.data.batches import Batches
from dsgd.problem import Problem
from dsgd.stacked.passes import Pass, stacks
from dsgd.stacked.program import Program
from dsgd.training.models import Models
from dsgd.training.optimizer import Gradient

log = logging.getLogger(__name__)

STREAMS = 4
STACK_VALUES = 2**28


class GraphedGradients:
    """On any other device it runs the same passes on the same fixed buffers, with no graph."""

    def __init__(
        self,
        problem: Problem,
        program: Program,
        models: Models,
        batches: Batches,
        gradient: Gradient,
    ) -> None:
        workers, size = len(models.weights), STACK_VALUES // program.values_per_worker
        rows = stacks(workers, min(workers, STREAMS), size)
        self._passes = [Pass(problem, program, models, gradient, own) for own in rows]
        self._batches, self._buffers = batches, models.buffers
        batches.keep_on_device()
        self._losses = models.weights.new_zeros(workers)
        self._batch: Any = None
        self._graph: torch.cuda.CUDAGraph | None = None
        # A user's loss is Python that must run at each step.
        self._captures = models.weights.is_cuda and problem.objective.is_built_in

    def compute(self, indices: np.ndarray, seeds: Sequence[int]) -> Tensor:
        """Fill the gradient, and return each worker's loss."""
        drawn = self._batches.draw(indices, seeds)
        batch = tree_map(lambda own: own.unflatten(0, indices.shape), drawn)
        if self._batch is None:
            self._batch = tree_map(Tensor.clone, batch)
            self._graph = self._capture() if self._captures else None
        tree_map(Tensor.copy_, self._batch, batch)
        for one in self._passes:
            one.seed(seeds)
            if self._graph is None:
                self._run(one)
        if self._graph is not None:
            self._graph.replay()
        return self._losses

    def _run(self, one: Pass) -> None:
        batch = tree_map(lambda own: own[one.rows].flatten(0, 1), self._batch)
        self._losses[one.rows] = one(*batch)

    def _capture(self) -> torch.cuda.CUDAGraph | None:
        """None if a pass waits for the GPU, which a graph cannot record."""
        streams = [torch.cuda.Stream() for _ in self._passes[:STREAMS]]
        kept = {name: rows.clone() for name, rows in self._buffers.items()}
        self._run_on(streams)  # libraries set themselves up, which cannot be recorded
        mode = torch.cuda.get_sync_debug_mode()
        try:
            torch.cuda.set_sync_debug_mode("error")
            self._run_on(streams)
        except RuntimeError as error:
            log.debug("Using no CUDA graph: %s", error)
            return None
        finally:
            torch.cuda.set_sync_debug_mode(mode)
            torch.cuda.synchronize()
            for name, rows in kept.items():
                self._buffers[name].copy_(rows)
        graph = torch.cuda.CUDAGraph()
        if torch.__version__ < "2.14":  # later versions find the generators themselves
            for generator in (own for one in self._passes for own in one.stack.generators):
                graph.register_generator_state(generator)
        with torch.cuda.graph(graph, capture_error_mode="thread_local"):
            self._run_on(streams)
        return graph

    def _run_on(self, streams: Sequence[torch.cuda.Stream]) -> None:
        current = torch.cuda.current_stream()
        for stream in streams:
            stream.wait_stream(current)
        for one, stream in zip(self._passes, cycle(streams)):
            with torch.cuda.stream(stream):
                self._run(one)
        for stream in streams:
            current.wait_stream(stream)
