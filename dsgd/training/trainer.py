"""One cohort's part of a run. The same code serves `train` and each Ray actor."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from dsgd import randomness
from dsgd.checkpoints.checkpoint import Part, State
from dsgd.checkpoints.parts import packed, parts_of, unpack
from dsgd.control.controller import ControlledStep
from dsgd.control.pilot import Peaks, pilot_steps
from dsgd.cost import step_seconds
from dsgd.errors import InputError
from dsgd.models.attributes import preserved_attributes
from dsgd.problem import Problem
from dsgd.stability.measuring import TwinReadings, measure_twins
from dsgd.theory.extremes import Extremes
from dsgd.theory.gradients import GradientReadings, measure_gradients
from dsgd.traffic import COMPUTE
from dsgd.training.allocator import retain_freed_memory
from dsgd.training.cohort import Cohort
from dsgd.training.consensus import consensus_distance_sq
from dsgd.training.details import Details
from dsgd.training.evaluation import Evaluator
from dsgd.training.events import Columns
from dsgd.training.exchange import Exchange
from dsgd.training.own_metrics import algorithm_metrics
from dsgd.training.plain import PlainGradients
from dsgd.training.replicas import BASE, Replicas


def choose_device(wanted: str) -> torch.device:
    if wanted == "cuda" and not torch.cuda.is_available():
        raise InputError("device: cuda was asked for, and torch finds no GPU. Use device=cpu.")
    return torch.device("cuda" if wanted != "cpu" and torch.cuda.is_available() else "cpu")


@dataclass(frozen=True)
class Evaluation:
    """What the cohorts measure. Each field but `metrics` is empty unless the settings ask."""

    metrics: dict[str, float]
    controlled: list[ControlledStep]
    """Since the last evaluation."""
    workers: dict[str, dict[str, np.ndarray]]
    """Each worker's scores, by split and name."""
    twins: TwinReadings | None
    gradients: GradientReadings | None
    extremes: Extremes | None
    tables: dict[str, Columns]
    """New rows of `repeats`, `examples` and `incoherence`."""


class Trainer:
    """All cohorts get the same calls in the same order."""

    def __init__(
        self,
        problem: Problem,
        device: torch.device,
        exchange: Exchange | None = None,
        plain: type[PlainGradients] = PlainGradients,
    ) -> None:
        """`plain` computes the gradients wherever the fast path does not."""
        retain_freed_memory()
        experiment = problem.experiment
        self._problem = problem
        self._exchange = exchange or Exchange([range(experiment.workers)])
        self._step_seconds = step_seconds(problem, device)
        self.cohort = Cohort(problem, self._exchange.workers, device, plain)
        self.replicas = Replicas(problem, self.cohort, self._exchange)
        self._evaluator = Evaluator(problem, self.cohort, self._exchange)
        self._details = Details(problem, self.cohort.models, self._evaluator, self._exchange)
        self._forks = problem.pairs.forks if problem.pairs else np.zeros(0, int)
        self._controlled: list[ControlledStep] = []
        self._batch_losses: list[float] = []
        self._peaks = Peaks(experiment)
        self._extremes = None
        if experiment.stability.bounds:
            window = experiment.control.window(experiment.steps)
            self._extremes = Extremes(t_gamma=window.start - 1 if window else experiment.steps)

    def advance_pilot(self, steps: int) -> bool:
        """Step the run whose peaks set the targets, which comes first. True if it has diverged."""
        with self._working():
            if self.cohort.step == 0:
                self.replicas.start_pilot()
            for _ in range(steps):
                self.replicas.step()
                self._peaks.observe(self.cohort.step, self._distance_sq())
            if self.cohort.step == pilot_steps(self._problem.experiment):
                self.replicas.controller.targets = self._peaks.targets()
        return self._peaks.diverged

    def advance(self, steps: int) -> float:
        """Step the base run. Returns this cohort's share of the last batches' mean loss."""
        with self._working():
            self.replicas.enter(BASE)
            for _ in range(steps):
                for twin in np.flatnonzero(self._forks == self.cohort.step).tolist():
                    self.replicas.fork(twin)
                if controlled := self.replicas.step():
                    self._controlled.append(controlled)
                if self._problem.experiment.eval.batch_loss:
                    self._batch_losses.append(float(self.cohort.loss))
                if self._extremes:
                    norm = max(self._exchange.gather([float(self.cohort.gradient_norms.max())]))
                    gamma = controlled.gamma if controlled else 0.0
                    self._extremes.observe(self.cohort.step, self._distance_sq(), norm, gamma)
        return float(self.cohort.loss) / self._problem.experiment.workers

    def advance_twins(self, steps: int) -> None:
        """Spend that many steps on bringing the twins up to the base run, one after another."""
        with self._working():
            for twin, lag in self.replicas.lagging():
                if not (count := min(lag, steps)):
                    break
                self.replicas.enter(twin)
                for _ in range(count):
                    self.replicas.step()
                steps -= count

    def evaluate(self) -> Evaluation:
        """Leaves the module as the base run's consensus model."""
        problem, evaluator, exchange = self._problem, self._evaluator, self._exchange
        experiment, bounds = problem.experiment, problem.experiment.stability.bounds
        scored = list(problem.splits) if experiment.eval.workers else ["train"] * bounds
        # A model that counts its calls must train the same, whatever is measured.
        untouched = partial(preserved_attributes, *problem.user_objects)
        self.advance_twins(experiment.steps * len(self._forks))
        twins = gradients = None
        with self._working():
            if problem.pairs:
                twins = measure_twins(problem, self.replicas, evaluator, exchange)
            self.replicas.enter(BASE)
            with untouched():
                if bounds:
                    gradients = measure_gradients(problem, self.cohort.models, evaluator, exchange)
                workers = {split: evaluator.score_workers(split) for split in scored}
            with nullcontext() if self.cohort.step == experiment.steps else untouched():
                metrics, tables = self._details.evaluate(self.cohort.step)
            metrics |= algorithm_metrics(problem, self.cohort, exchange)
        metrics |= self.replicas.counters() | {COMPUTE: self.cohort.step * self._step_seconds}
        if experiment.eval.batch_loss:
            losses, self._batch_losses = self._batch_losses or [math.nan], []
            metrics["batches/loss"] = exchange.total(fmean(losses)) / experiment.workers
        controlled, self._controlled = self._controlled, []
        extremes = self._extremes and replace(self._extremes)
        return Evaluation(metrics, controlled, workers, twins, gradients, extremes, tables)

    def consensus_state(self) -> dict[str, Tensor]:
        """The `state_dict` of the model that was last evaluated."""
        return self._problem.network.state()

    def state(self) -> State | None:
        """A joint call. None if the algorithm keeps state where no checkpoint finds it."""
        replicas, gather = self.replicas, self._exchange.gather
        if any(gather([replicas.algorithm_has_changed])):
            return None
        # Python attributes of the model belong to a process, so each cohort's are kept.
        runs = {str(key): gather([replicas.state(key)]) for key in replicas.keys}
        parts = [part for key in replicas.keys for part in gather(parts_of(key, self.cohort))]
        return {
            "runs": runs,
            "parts": parts,
            "targets": replicas.controller.targets,
            "peaks": {"squares": self._peaks.squares, "diverged": self._peaks.diverged},
            "extremes": self._extremes and vars(self._extremes),
            "controlled": list(map(vars, self._controlled)),
            "batch_losses": np.sum(gather([self._batch_losses]), 0),
            "incoherence": self._details.state(),
        }

    def part(self, part: Part) -> bytes | None:
        """None unless it is this cohort's."""
        if part.start not in self.cohort.workers:
            return None
        return packed(part, self.replicas.tensors(part.run), self.cohort)

    def restore_part(self, part: Part, content: bytes) -> None:
        unpack(part, content, self.cohort)

    def restore(self, run: int, state: State) -> None:
        rank, cohorts = self._exchange.rank, state["runs"][str(run)]
        own = cohorts[rank * len(cohorts) // len(self._exchange.ranges)]
        self.replicas.restore(run, own, waits=str(run) != [*state["runs"]][-1])
        self.replicas.controller.targets = tuple(state["targets"])
        self._peaks.squares = list(state["peaks"]["squares"])
        self._peaks.diverged = state["peaks"]["diverged"]
        if self._extremes:
            self._extremes = Extremes(**state["extremes"] | {"t_gamma": self._extremes.t_gamma})
        self._controlled = [ControlledStep(**row) for row in state["controlled"]]
        self._batch_losses = [loss if rank == 0 else 0.0 for loss in state["batch_losses"].tolist()]
        self._details.restore(state["incoherence"])

    def worker_parameters(self) -> dict[str, Tensor]:
        """Each trainable parameter of the run in the cohort, as [workers, ...]."""
        return self.cohort.models.layout.views(self.cohort.weights.cpu())

    def _distance_sq(self) -> float:
        return consensus_distance_sq(self.cohort.weights, self._exchange)

    @contextmanager
    def _working(self) -> Iterator[None]:
        """Repeatable kernels slow a GPU, so there only twins, which need them, get them."""
        repeatable = self._problem.pairs or self.cohort.weights.device.type == "cpu"
        kernels = randomness.repeatable_kernels() if repeatable else nullcontext()
        with torch.no_grad(), kernels, np.errstate(invalid="ignore", over="ignore"):
            yield
