"""What the bounds need to know about single examples' gradients."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from dsgd import losses, randomness
from dsgd.models.network import has_hooks
from dsgd.problem import Problem
from dsgd.training.evaluation import Evaluator
from dsgd.training.exchange import Exchange
from dsgd.training.models import Models

MOVED_EXAMPLES = 16
MOVES = (1e-4, 3e-4, 1e-3, 3e-3)
"""Relative to the weights' norm: above float32's rounding, and below where a softmax saturates."""


@dataclass(frozen=True)
class GradientReadings:
    norms: np.ndarray
    """‖∇f(w̄; z)‖ of each sampled example."""
    distances: np.ndarray
    """[examples, moves]: how far the weights were moved, along that example's gradient."""
    gradient_distances: np.ndarray
    """And how far its gradient moved."""
    largest_at_zero: float
    """Of those examples' gradient norms at zero weights."""


def measure_gradients(
    problem: Problem, models: Models, evaluator: Evaluator, exchange: Exchange
) -> GradientReadings:
    """At the consensus model, in eval mode. A joint call of all cohorts."""
    experiment = problem.experiment
    centre = evaluator.load_consensus().to(models.weights.dtype)
    row = centre.clone()
    models.bind(models.layout.views(row), dict(problem.network.module.named_buffers()))

    def gradient(example: int) -> Tensor:
        # cuDNN's recurrent layers have no backward pass in eval mode.
        with torch.enable_grad(), torch.backends.cudnn.flags(enabled=False):
            loss = evaluator.training_loss(example, autocast=False)
            if loss.requires_grad:
                loss.backward()
        found = torch.empty_like(row)
        models.take_gradients(models.layout.views(found))
        return found

    def moved(example: int) -> list[list[float]]:
        """(‖w − v‖, ‖∇f(w) − ∇f(v)‖) for each move, then the gradient's norm at 0."""
        row.copy_(centre)
        start = gradient(example)
        direction = start if start.norm() > 0 else torch.ones_like(start)
        direction = direction / direction.norm() * centre.norm().clamp(min=1)
        readings = []
        for size in MOVES:
            torch.add(centre, direction, alpha=size, out=row)
            changes = row - centre, gradient(example) - start
            readings.append([float(change.norm()) for change in changes])
        row.zero_()
        try:
            at_zero = float(gradient(example).norm())
        except Exception:  # only α = 0 needs it, and a model may be undefined there
            at_zero = math.inf
        return [*readings, [0.0, at_zero]]

    purpose, size = randomness.Purpose.GRADIENT_SAMPLE, len(problem.splits["train"])
    order = randomness.permutation(experiment.data_seed, purpose, size)
    sample = order[: experiment.stability.gradient_examples]
    own = [float(gradient(sample[i]).norm()) for i in exchange.share(len(sample))]
    norms = np.array(exchange.gather(own))
    # Well-fitted examples have gradients that are mostly rounding, so they say nothing of L.
    steep = sample[np.argsort(-norms, kind="stable")[: max(len(sample) // 4, MOVED_EXAMPLES)]]
    steep = steep[:: len(steep) // MOVED_EXAMPLES or 1][:MOVED_EXAMPLES]
    moves = np.array(exchange.gather([moved(steep[i]) for i in exchange.share(len(steep))]))
    return GradientReadings(norms, moves[:, :-1, 0], moves[:, :-1, 1], moves[:, -1, 1].max())


def linear_smoothness(problem: Problem) -> float | None:
    """The exact L of a linear model under a built-in loss, whose α is 1. None for other models."""
    module, pairs = problem.network.module, problem.pairs
    layers = list(module) if type(module) is nn.Sequential else [module]
    kinds = [type(layer) for layer in layers]
    known = problem.objective.loss in (losses.cross_entropy, losses.mse)
    if kinds not in ([nn.Linear], [nn.Flatten, nn.Linear]) or not known:
        return None
    if problem.network.frozen or has_hooks(module) or problem.is_augmented():
        return None
    linear, inputs = layers[-1], problem.trial_batch(1)[0]
    assert isinstance(linear, nn.Linear)
    if not isinstance(inputs, Tensor) or inputs.numel() != linear.in_features:
        return None

    def largest(split: str, indices: np.ndarray) -> float:
        batches, chunks = problem.batches(split), np.array_split(indices, len(indices) // 1024 + 1)
        rows = (batches.take(chunk)[0].double().reshape(len(chunk), -1) for chunk in chunks)
        return max(float(x.square().sum(1).max()) for x in rows)

    norm_sq = largest("train", np.arange(len(problem.splits["train"])))
    if pairs:
        norm_sq = max(norm_sq, largest(pairs.source, pairs.replacements))
    outputs = linear.out_features
    curvature = 2 / outputs if problem.objective.loss is losses.mse else min(outputs, 2) / 4
    return curvature * (norm_sq + (linear.bias is not None))
