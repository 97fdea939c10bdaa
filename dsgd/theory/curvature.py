"""Measuring the incoherence of a run's losses: exactly where the model can, or else by proxies."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from dsgd import randomness
from dsgd.catalog import GENERATED
from dsgd.errors import InputError
from dsgd.lookup import blamed_on
from dsgd.problem import Problem
from dsgd.synthetic.solvable import Solvable
from dsgd.theory.incoherence import Incoherence
from dsgd.training.exchange import Exchange
from dsgd.training.models import Models

CHECKPOINTS = 4
POWER_ITERATIONS = 15
MAX_LOSSES = 4096
METRICS = (
    *("epsilon", "L", "mu_mean", "log_alpha"),
    *("order_factor", "mean_order_factor", "rate", "floor"),
)


def check_measurable(problem: Problem) -> None:
    experiment = problem.experiment
    if not isinstance(problem.network.module, Solvable):
        if experiment.independent:
            raise InputError("eval.incoherence: a network's is not estimated for each repeat.")
        if experiment.data.batches == "stream" and experiment.batch_size > 1:
            raise InputError(
                "eval.incoherence: it needs fixed losses. Set data.batches=fixed, or batch_size=1."
            )
        _try_second_derivatives(problem)
    elif experiment.loss != GENERATED.get(str(experiment.model.name)):
        raise InputError(
            "eval.incoherence: it is known for this problem's own loss. Use loss=auto."
        )
    counts = [len(pieces) for pieces in problem.pieces]
    if (count := max(counts) if experiment.independent else sum(counts)) > MAX_LOSSES:
        raise InputError(
            f"eval.incoherence: there are {count:,} losses, and the limit is {MAX_LOSSES:,}. "
            "Use larger fixed batches, or less data."
        )


def _try_second_derivatives(problem: Problem) -> None:
    parameters = list(problem.network.trainable.values())
    blamed = blamed_on("eval.incoherence", "the model's second derivatives")
    with blamed, _twice_differentiable(), problem.rehearsal():
        inputs, targets = problem.trial_batch()
        loss = problem.objective.example_losses(problem.network(inputs), targets).mean()
        parts = torch.autograd.grad(loss, parameters, create_graph=True, materialize_grads=True)
        _hessian_times(parts, parameters, map(torch.ones_like, parameters))


@contextmanager
def _twice_differentiable() -> Iterator[None]:
    """Fused attention and cuDNN's recurrent layers have no second derivative."""
    with torch.enable_grad(), sdpa_kernel(SDPBackend.MATH), torch.backends.cudnn.flags(False):
        yield


@torch.enable_grad()
def _hessian_times(
    gradient: Sequence[Tensor], parameters: Sequence[Tensor], vector: Iterable[Tensor]
) -> Sequence[Tensor]:
    slope = torch.stack([(g * v).sum() for g, v in zip(gradient, vector, strict=True)]).sum()
    if not slope.requires_grad:
        return [torch.zeros_like(parameter) for parameter in parameters]
    return torch.autograd.grad(slope, parameters, retain_graph=True, materialize_grads=True)


def extra_batches(problem: Problem) -> int:
    """About how many batches' gradients a network's proxies cost."""
    if not problem.experiment.eval.incoherence or isinstance(problem.network.module, Solvable):
        return 0
    return (CHECKPOINTS + 1) * (sum(map(len, problem.pieces)) + 2 * POWER_ITERATIONS)


def as_metrics(found: Incoherence | None, sampling: str) -> dict[str, float]:
    """NaN until it has been measured."""
    values = [math.nan] * len(METRICS)
    if found:
        values = [found.epsilon, found.L, float(found.mu.mean()), found.log_alpha]
        values += [found.order_factor(), found.mean_order_factor()]
        values += [found.rate(sampling), found.floor(sampling)]
    return {f"incoherence/{name}": value for name, value in zip(METRICS, values, strict=True)}


def of_solvable(problem: Problem, pieces: np.ndarray) -> Incoherence:
    module, train = problem.network.module, problem.splits["train"]
    assert isinstance(module, Solvable)
    if train.is_lazy:
        raise InputError(
            "eval.incoherence: this model's is computed in memory. Set data.lazy=false."
        )
    return module.incoherence(train.inputs[pieces], train.targets[pieces])


class NetworkProxies:
    """Takes the consensus model's last weights for a minimizer, and earlier ones as checkpoints.

    The losses are those that training minimizes, so the module is in training mode.
    """

    def __init__(self, problem: Problem, models: Models, exchange: Exchange) -> None:
        self._problem, self._models, self._exchange = problem, models, exchange
        self._batches = problem.batches("train", models.weights.device)
        self._pieces = np.concatenate(problem.pieces)
        self.kept: dict[int, Tensor] = {}

    def keep(self, step: int, row: Tensor) -> None:
        """The first evaluation in each quarter of the run."""
        self.kept.setdefault(step * CHECKPOINTS // self._problem.experiment.steps, row)

    def measure(self, last: Tensor) -> tuple[Incoherence | None, np.ndarray]:
        """Also returns each loss's last value. A joint call, which leaves the module unbound."""
        share, gather = self._exchange.share, self._exchange.gather
        rows, own = [*self.kept.values(), last], share(len(self._pieces))
        readings = np.array(gather([[self._reading(row, last, i) for row in rows] for i in own]))
        losses, slopes, norms = np.moveaxis(readings, -1, 0)
        steepest = norms.argmax(0).tolist()
        largest = gather([self._top_curvature(rows[k], steepest[k]) for k in share(len(rows))])
        distances_sq = [float((last - row).double().square().sum()) for row in rows[:-1]]
        checkpoints = losses[:, :-1], slopes[:, :-1], np.array(distances_sq)
        if not np.isfinite(readings).all() or not max(largest) > 0 or not max(distances_sq) > 0:
            return None, losses[:, -1]
        return Incoherence.of_checkpoints(losses[:, -1], *checkpoints, max(largest)), losses[:, -1]

    def _reading(self, row: Tensor, last: Tensor, piece: int) -> list[float]:
        """ℓ(θ), ⟨∇ℓ(θ), θ̂ − θ⟩ and ‖∇ℓ(θ)‖."""
        loss, parts = self._gradient(row, piece)
        gradient = self._packed(parts, row).double()
        return [loss, float(gradient @ (last - row).double()), float(gradient.norm())]

    def _top_curvature(self, row: Tensor, piece: int) -> float:
        """The Hessian's eigenvalue of the largest modulus, by power iteration."""
        layout, parameters = self._models.layout, list(self._models.parameters.values())
        _, parts = self._gradient(row, piece, create_graph=True)
        # The gradient leans towards the top eigenvector, and is the same on every layout.
        vector, size = self._packed(parts, row), 0.0
        for _ in range(POWER_ITERATIONS):
            if not vector.norm() > 0:
                break
            along = layout.views(vector / vector.norm()).values()
            vector = self._packed(_hessian_times(parts, parameters, along), row)
            size = float(vector.norm())
        return size

    @_twice_differentiable()
    def _gradient(
        self, row: Tensor, piece: int, create_graph: bool = False
    ) -> tuple[float, Sequence[Tensor]]:
        models, problem = self._models, self._problem
        buffers = {name: own.clone() for name, own in models.buffers_of(0).items()}
        models.bind(models.layout.views(row.clone()), buffers)
        problem.network.start_training()
        (seed,) = randomness.seeds(problem.experiment.seed, randomness.Purpose.EVALUATION, piece)
        randomness.seed_globals(seed, row.device)  # each loss keeps one dropout mask
        inputs, targets = self._batches.take(self._pieces[piece])
        with models.kernels:
            loss = problem.objective.example_losses(models.network(inputs), targets).mean()
        parameters = list(models.parameters.values())
        parts = torch.autograd.grad(
            loss, parameters, create_graph=create_graph, materialize_grads=True
        )
        return loss.item(), parts

    def _packed(self, parts: Sequence[Tensor], like: Tensor) -> Tensor:
        dense = (part.to_dense() for part in parts)
        return self._models.layout.pack(
            dict(zip(self._models.parameters, dense, strict=True)), like
        )
