"""An evaluation's scores, with what the settings ask for beyond the consensus model's."""

import numpy as np
from torch import Tensor

from dsgd.problem import Problem
from dsgd.synthetic.solvable import Solvable
from dsgd.theory import curvature
from dsgd.training.consensus import consensus_distance_sq, mean_row
from dsgd.training.evaluation import Evaluator
from dsgd.training.events import Columns
from dsgd.training.exchange import Exchange
from dsgd.training.models import Models


class Details:
    def __init__(
        self, problem: Problem, models: Models, evaluator: Evaluator, exchange: Exchange
    ) -> None:
        self._problem, self._models = problem, models
        self._evaluator, self._exchange = evaluator, exchange
        self._proxies = None
        if problem.experiment.eval.incoherence and not isinstance(models.network.module, Solvable):
            self._proxies = curvature.NetworkProxies(problem, models, exchange)

    def evaluate(self, step: int) -> tuple[dict[str, float], dict[str, Columns]]:
        """Metrics, and new rows of tables. A joint call, which leaves the module as the result."""
        experiment = self._problem.experiment
        if experiment.independent:
            return self._of_repeats(step)
        is_last, tables, proxies = step == experiment.steps, {}, None
        if self._proxies:
            weights = self._models.weights
            row = mean_row(weights, self._exchange).to(weights.dtype)
            if not is_last:
                self._proxies.keep(step, row)
            else:
                proxies, losses = self._proxies.measure(row)
                mu = proxies.mu if proxies else np.full(len(losses), np.nan)
                tables["incoherence"] = {"index": np.arange(len(mu)), "loss": losses, "mu": mu}
        metrics = self._evaluator.evaluate() | self._of_the_problem(step, None)
        if self._proxies:
            metrics |= curvature.as_metrics(proxies, experiment.data.sampling)
        if experiment.eval.example_losses and is_last:
            examples, losses = self._evaluator.training_losses()
            tables["examples"] = {"example": examples, "loss": losses}
        return metrics, tables

    def state(self) -> dict[str, dict[str, Tensor]]:
        """The consensus models that the proxies of incoherence keep."""
        kept = self._proxies.kept if self._proxies else {}
        return {str(quarter): self._models.layout.views(row.cpu()) for quarter, row in kept.items()}

    def restore(self, state: dict[str, dict[str, Tensor]]) -> None:
        if self._proxies:
            pack, like = self._models.layout.pack, self._models.weights
            self._proxies.kept = {int(quarter): pack(own, like) for quarter, own in state.items()}

    def _of_repeats(self, step: int) -> tuple[dict[str, float], dict[str, Columns]]:
        exchange, scores = self._exchange, []
        for row, worker in enumerate(exchange.workers):
            scores.append(self._evaluator.score_repeat(row) | self._of_the_problem(step, worker))
        self._evaluator.load_worker(0)
        scores = exchange.gather(scores)
        columns = {name: np.array([score[name] for score in scores]) for name in scores[0]}
        metrics = {name: float(values.mean()) for name, values in columns.items()}
        metrics["consensus/distance_sq"] = consensus_distance_sq(self._models.weights, exchange)
        keys = {"step": np.full(len(scores), step), "repeat": np.arange(len(scores))}
        return metrics, {"repeats": keys | columns}

    def _of_the_problem(self, step: int, repeat: int | None) -> dict[str, float]:
        """What a generated problem knows of the module as it is."""
        problem, module = self._problem, self._models.network.module
        experiment, metrics = problem.experiment, {}
        if not isinstance(module, Solvable):
            return {}
        if problem.solutions is not None:
            metrics[module.metric] = module.error(problem.solutions[repeat or 0])
        if experiment.eval.incoherence:
            found = None
            if step == experiment.steps and module.unknown.isfinite().all():
                pieces = problem.pieces if repeat is None else [problem.pieces[repeat]]
                found = curvature.of_solvable(problem, np.concatenate(pieces))
            metrics |= curvature.as_metrics(found, experiment.data.sampling)
        return metrics
