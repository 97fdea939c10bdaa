"""Scoring the consensus model, with the examples split among the cohorts, and each worker's own."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from dsgd import randomness
from dsgd.data.examples import Tree
from dsgd.data.items import IGNORED_TOKEN, padded_alike, target_fill
from dsgd.data.partition import partition
from dsgd.lookup import blamed_on
from dsgd.problem import Problem, evaluation_order
from dsgd.randomness import Purpose
from dsgd.training.cohort import Cohort
from dsgd.training.consensus import mean_distance_sq
from dsgd.training.consensus_model import bind_consensus
from dsgd.training.exchange import Exchange

CALIBRATION_EXAMPLES = 2048
"""BatchNorm statistics of the consensus model come from this many training examples."""

Scored = tuple[Tree, Tree, Tensor]
"""A batch's outputs, targets and losses."""


class Evaluator:
    """Methods about one example or one worker aside, each is a joint call of all cohorts."""

    def __init__(self, problem: Problem, cohort: Cohort, exchange: Exchange) -> None:
        models = cohort.models
        self._problem, self._models, self._exchange = problem, models, exchange
        self._device = models.weights.device
        experiment = problem.experiment
        self._batches = {split: problem.batches(split, self._device) for split in problem.splits}
        self._batches["own"] = cohort.batches  # the training set of the run in the cohort
        orders = {name: evaluation_order(experiment, part) for name, part in problem.splits.items()}
        # Small examples go in large batches. The rest fit in memory wherever a training step does.
        values = sum(array.size for array in tree_leaves(problem.splits["train"].first_input))
        unknown = problem.input_format.token_ids or experiment.data.collate
        small = 0 if unknown else min(1024, 2**19 // values)
        size = self._size = max(experiment.batch_size, small)
        self._chunks = {split: self._chunked(order) for split, order in orders.items()}
        self._own_chunks = [
            {split: self._chunked(shard) for split, shard in own.items()}
            for own in _own_examples(problem, orders, exchange.workers)
        ]
        # Full batches in random order: statistics of a stored-order batch could be one class's.
        calibration = orders["train"][:CALIBRATION_EXAMPLES]
        self._calibration = np.array_split(calibration, max(1, len(calibration) // max(size, 2)))

    def evaluate(self) -> dict[str, float]:
        """Leaves the module as the consensus model."""
        mean = self.load_consensus()
        batches = {split: self._shared(split, own) for split, own in self._chunks.items()}
        metrics = self._metrics(batches, self._exchange)
        distance_sq = mean_distance_sq(self._models.weights, mean, self._exchange)
        return metrics | {"consensus/distance_sq": distance_sq}

    def load_consensus(self) -> Tensor:
        """Make the module the consensus model, in eval mode. Returns its row, in float64."""
        batches = self._shared("own", self._calibration)
        recomputes = self._problem.experiment.eval.batch_norm == "recomputed"
        calibrate = (lambda: [None for _ in batches]) if recomputes else None
        return bind_consensus(self._models, self._exchange, calibrate)

    def load_worker(self, row: int) -> None:
        """Make the module a copy of that worker's model, since `forward` may write to it."""
        models = self._models
        buffers = {name: own.clone() for name, own in models.buffers_of(row).items()}
        models.bind(models.layout.views(models.weights[row].clone()), buffers)
        models.network.module.eval()

    def score_repeat(self, row: int) -> dict[str, float]:
        """The metrics of a worker's own model on its own shards. Leaves the module as it."""
        self.load_worker(row)
        batches = {split: self._alone(split, own) for split, own in self._own_chunks[row].items()}
        return self._metrics(batches, Exchange([range(1)]))

    def training_losses(self) -> tuple[np.ndarray, np.ndarray]:
        """The evaluated training examples, and the module's loss on each."""
        return np.concatenate(self._chunks["train"]), self._losses("train", self._chunks["train"])

    def probe_losses(self) -> np.ndarray:
        """The module's loss on each of the twins' probes."""
        assert self._problem.pairs is not None
        return self._losses("val", _chunks(self._problem.pairs.probes, self._size))

    def training_loss(self, example: int, autocast: bool = True) -> Tensor:
        """The module's loss on one training example."""
        twice = np.array([example, example])  # a batch of one would trip `squeeze()` in models
        return self._scored("train", twice, 0, autocast)[2].mean()

    def score_workers(self, split: str) -> dict[str, np.ndarray]:
        """The loss and accuracy of each worker's own model, on the examples of all."""
        scores = []
        for row in range(len(self._models.weights)):
            self.load_worker(row)
            scores.append(self._means(self._sums(self._alone(split, self._chunks[split]))))
        scores = self._exchange.gather(scores)
        return {name: np.array([score[name] for score in scores]) for name in scores[0]}

    def _chunked(self, order: np.ndarray) -> list[np.ndarray]:
        experiment = self._problem.experiment
        examples = np.sort(order[: experiment.eval.max_examples])
        whole = len(examples) - experiment.data.drop_last * (len(examples) % experiment.batch_size)
        return _chunks(examples[: whole or None], self._size)

    def _losses(self, split: str, chunks: list[np.ndarray]) -> np.ndarray:
        parts = [losses.double().cpu().numpy() for *_, losses in self._shared(split, chunks)]
        return np.concatenate(self._exchange.gather(parts))

    def _metrics(
        self, splits: Mapping[str, Iterable[Scored]], exchange: Exchange
    ) -> dict[str, float]:
        metrics = {
            f"{split}/{name}": value
            for split, batches in splits.items()
            for name, value in self._score(batches, exchange).items()
        }
        return metrics | {"generalization/gap": metrics["val/loss"] - metrics["train/loss"]}

    def _score(self, batches: Iterable[Scored], exchange: Exchange) -> dict[str, float]:
        metrics = self._problem.objective.metrics
        if metrics:
            batches = [tree_map_only(Tensor, _for_metrics, batch) for batch in batches]
        scores = self._means(exchange.sum(self._sums(batches))[0])
        if metrics:
            # F1, AUC and the like are not means over batches, so they get the whole split.
            kept = [batch[:2] for batch in batches]
            outputs, targets = tree_map(_joined, *exchange.gather(kept))
            for name, metric in metrics.items():
                scores[name] = np.nan
                if np.isfinite(scores["loss"]):  # many metrics raise on a diverged model's outputs
                    with blamed_on(f"metrics.{name}", "the model's outputs and the targets"):
                        value = torch.as_tensor(metric(outputs, targets), dtype=torch.float64)
                    scores[name] = float(value.mean())
        return scores

    def _sums(self, batches: Iterable[Scored]) -> Tensor:
        """Of the losses, the examples, the correct labels and all labels."""
        scoring = self._problem.objective.scoring
        sums = torch.zeros(4, dtype=torch.float64, device=self._device)
        for outputs, targets, losses in batches:
            sums[0] += losses.sum(dtype=torch.float64)
            sums[1] += len(losses)
            if scoring:
                sums[2] += scoring.hits(outputs, targets).sum()
                sums[3] += (targets != IGNORED_TOKEN).sum()
        return sums

    def _means(self, sums: Tensor) -> dict[str, float]:
        accuracy = {"accuracy": float(sums[2] / sums[3])} if self._problem.objective.scoring else {}
        return {"loss": float(sums[0] / sums[1])} | accuracy

    def _shared(self, split: str, chunks: list[np.ndarray]) -> Iterator[Scored]:
        for number in self._exchange.share(len(chunks)):
            yield self._scored(split, chunks[number], number)

    def _alone(self, split: str, chunks: list[np.ndarray]) -> Iterator[Scored]:
        return (self._scored(split, chunk, number) for number, chunk in enumerate(chunks))

    def _scored(
        self, split: str, indices: np.ndarray, number: int, autocast: bool = True
    ) -> Scored:
        problem = self._problem
        inputs, targets = self._batches[split].take(indices)
        (seed,) = randomness.seeds(problem.experiment.seed, Purpose.EVALUATION, number)
        randomness.seed_globals(seed, self._device)  # some models sample in eval mode
        with problem.autocast(self._device) if autocast else nullcontext():
            with self._models.kernels:
                outputs = self._models.network(inputs)
            outputs = tree_map_only(Tensor, Tensor.contiguous, outputs)
            return outputs, targets, problem.objective.example_losses(outputs, targets)


def _own_examples(
    problem: Problem, orders: Mapping[str, np.ndarray], workers: range
) -> Iterator[dict[str, np.ndarray]]:
    """Each independent repeat's shard of each split, in the order of evaluation."""
    experiment = problem.experiment
    if not experiment.independent:
        return
    scheme, ranks = experiment.data.partition, {k: order.argsort() for k, order in orders.items()}
    shards = {
        split: partition(scheme, len(order), experiment.workers, experiment.seed)
        for split, order in orders.items()
    }
    for k in workers:
        yield {split: own[k][ranks[split][own[k]].argsort()] for split, own in shards.items()}


def _chunks(indices: np.ndarray, size: int) -> list[np.ndarray]:
    """Nearly equal chunks: a last one of a single example would trip `squeeze()` in models."""
    return np.array_split(indices, -(-len(indices) // size))


def _for_metrics(tensor: Tensor) -> Tensor:
    return tensor.to("cpu", torch.float32 if tensor.dtype == torch.bfloat16 else tensor.dtype)


def _joined(*parts: object) -> object:
    tensors = [torch.atleast_1d(part) for part in parts if isinstance(part, Tensor)]
    # Batches that were padded apart differ in length.
    return torch.cat(padded_alike(tensors, target_fill(tensors[0]), 1)) if tensors else parts[0]
