"""Scoring the consensus model, with the examples split among the cohorts."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from dsgd import randomness
from dsgd.data.examples import Tree
from dsgd.data.targets import IGNORED_TOKEN
from dsgd.lookup import blamed_on
from dsgd.problem import Problem
from dsgd.randomness import Purpose
from dsgd.training.exchange import Exchange
from dsgd.training.models import Models
from dsgd.training.rows import column_blocks, column_sums

CALIBRATION_EXAMPLES = 2048
"""BatchNorm statistics of the consensus model come from this many training examples."""


class Evaluator:
    def __init__(self, problem: Problem, models: Models, exchange: Exchange) -> None:
        self._problem, self._models, self._exchange = problem, models, exchange
        self._device = models.weights.device
        experiment = problem.experiment
        self._batches = {split: problem.batches(split, self._device) for split in problem.splits}
        orders = {
            split: randomness.permutation(experiment.seed, Purpose.EVALUATION, len(examples))
            for split, examples in problem.splits.items()
        }
        # Small examples go in large batches. The rest fit in memory wherever a training step does.
        values = sum(array[0].size for array in tree_leaves(problem.splits["train"].inputs))
        small = 0 if problem.input_format.token_ids else min(1024, 2**19 // values)
        size = max(experiment.batch_size, small)
        self._chunks = {
            split: _chunks(np.sort(order[: experiment.eval.max_examples]), size)
            for split, order in orders.items()
        }
        # Full batches in random order: statistics of a stored-order batch could be one class's.
        calibration = orders["train"][:CALIBRATION_EXAMPLES]
        self._calibration = np.array_split(calibration, max(1, len(calibration) // max(size, 2)))

    @torch.no_grad()
    def evaluate(self) -> dict[str, float]:
        """Returns the same on every cohort, and leaves the module as the consensus model."""
        models, workers = self._models, self._problem.experiment.workers
        (total,) = self._exchange.sum(column_sums(models.weights))
        mean = total / workers
        models.bind(models.layout.views(mean.to(models.weights.dtype)), self._mean_buffers())
        models.network.refresh_spectral_norms()
        self._recompute_batch_norms()

        metrics: dict[str, float] = {}
        for split in self._chunks:
            metrics |= {f"{split}/{name}": value for name, value in self._score(split).items()}
        metrics["generalization/gap"] = metrics["val/loss"] - metrics["train/loss"]
        spread = mean.new_zeros(())
        for block in column_blocks(models.weights):
            spread += (models.weights[:, block] - mean[block]).square_().sum()
        metrics["consensus/distance_sq"] = float(self._exchange.sum(spread)[0]) / workers
        return metrics

    def _mean_buffers(self) -> dict[str, Tensor]:
        buffers, workers = self._models.buffers, self._problem.experiment.workers
        if not buffers:
            return {}
        sums = (
            rows.sum(0, dtype=torch.promote_types(rows.dtype, torch.float64))
            if rows.is_floating_point() or rows.is_complex()
            else rows.sum(0, dtype=torch.int64)
            for rows in buffers.values()
        )
        return {
            name: (total // workers if total.dtype == torch.int64 else total / workers).to(rows)
            for (name, rows), total in zip(buffers.items(), self._exchange.sum(*sums), strict=True)
        }

    def _recompute_batch_norms(self) -> None:
        """Averaged weights have activations of their own, which no worker's statistics describe."""
        network = self._models.network
        layers = network.live_batch_norms()
        network.module.eval()
        if not layers:
            return
        momenta = [layer.momentum for layer in layers]
        for layer in layers:
            layer.reset_running_stats()
            layer.training, layer.momentum = True, None  # None: a plain average over the batches
        for _ in self._outputs("train", self._calibration):
            pass
        for layer, momentum in zip(layers, momenta, strict=True):
            layer.training, layer.momentum = False, momentum

        statistics = [
            (layer.get_buffer(name), layer.get_buffer("num_batches_tracked"))
            for layer in layers
            for name in ("running_mean", "running_var")
        ]
        parts = [part for own, count in statistics for part in (own * count, count.clone())]
        totals = iter(self._exchange.sum(*parts))
        for (own, count), total, batches in zip(statistics, totals, totals, strict=True):
            count.copy_(batches)
            if batches:
                own.copy_(total / batches)

    def _score(self, split: str) -> dict[str, float]:
        objective = self._problem.objective
        sums = torch.zeros(4, dtype=torch.float64, device=self._device)
        kept = []
        for outputs, targets in self._outputs(split, self._chunks[split]):
            with self._problem.autocast(self._device):
                values = objective.example_losses(outputs, targets)
            sums[0] += values.sum(dtype=torch.float64)
            sums[1] += len(values)
            if objective.scoring:
                sums[2] += objective.scoring.hits(outputs, targets).sum()
                sums[3] += (targets != IGNORED_TOKEN).sum()
            if objective.metrics:
                kept.append(tree_map_only(Tensor, _for_metrics, (outputs, targets)))
        (sums,) = self._exchange.sum(sums)
        scores = {"loss": float(sums[0] / sums[1])}
        if objective.scoring:
            scores["accuracy"] = float(sums[2] / sums[3])
        if objective.metrics:
            # F1, AUC and the like are not means over batches, so they get the whole split.
            outputs, targets = tree_map(_joined, *self._exchange.gather(kept))
            for name, metric in objective.metrics.items():
                scores[name] = np.nan
                if np.isfinite(scores["loss"]):  # many metrics raise on a diverged model's outputs
                    with blamed_on(f"metrics.{name}", "the model's outputs and the targets"):
                        value = torch.as_tensor(metric(outputs, targets), dtype=torch.float64)
                    scores[name] = float(value.mean())
        return scores

    def _outputs(self, split: str, chunks: list[np.ndarray]) -> Iterator[tuple[Tree, Tree]]:
        seeds = randomness.seeds(self._problem.experiment.seed, Purpose.EVALUATION, 0, len(chunks))
        for index in self._exchange.share(len(chunks)):
            inputs, targets = self._batches[split].take(chunks[index])
            randomness.seed_globals(seeds[index], self._device)  # some models sample in eval mode
            with self._problem.autocast(self._device), self._models.layout.forgiving_views():
                outputs = self._models.network(inputs)
            yield outputs, targets


def _chunks(indices: np.ndarray, size: int) -> list[np.ndarray]:
    """Nearly equal chunks: a last one of a single example would trip `squeeze()` in models."""
    return np.array_split(indices, -(-len(indices) // size))


def _for_metrics(tensor: Tensor) -> Tensor:
    return tensor.to("cpu", torch.float32 if tensor.dtype == torch.bfloat16 else tensor.dtype)


def _joined(*parts: object) -> object:
    tensors = [torch.atleast_1d(part) for part in parts if isinstance(part, Tensor)]
    return torch.cat(tensors) if tensors else parts[0]
