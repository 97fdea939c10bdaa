"""The workers that one process holds, as an algorithm sees them."""

import torch
from torch import Tensor

from dsgd import randomness
from dsgd.data.examples import shared_tensor
from dsgd.data.sampling import Sampler
from dsgd.problem import Problem
from dsgd.settings.times import as_step
from dsgd.stacked.cuda_graph import GraphedGradients
from dsgd.stacked.gradients import StackedGradients
from dsgd.stacked.program import compile_program
from dsgd.training.models import Models
from dsgd.training.optimizer import Gradient, Optimizer, Update
from dsgd.training.plain import PlainGradients


class Cohort:
    def __init__(
        self,
        problem: Problem,
        workers: range,
        device: torch.device,
        plain: type[PlainGradients] = PlainGradients,
    ) -> None:
        experiment = self._experiment = problem.experiment
        self.workers = workers
        self.step = 0
        """Updates made so far."""
        self.loss = torch.zeros((), device=device)
        """The sum of the workers' losses on their latest batches."""
        self.gradient_norms = self.direction_norms = torch.zeros(len(workers), device=device)
        """Each worker's latest ‖G‖ and ‖U‖/η, if adaptive control or the bounds need them."""
        adaptive = experiment.control.is_on and experiment.control.is_adaptive
        self._takes_norms = adaptive or experiment.stability.bounds

        program = compile_program(problem, device)
        self.is_stacked = program is not None
        self.models = Models(problem.network, len(workers), device, self.is_stacked)
        self.starts_alike = not problem.starts
        views = self.models.layout.views(self.weights)
        for name, starts in problem.starts.items():
            views[name].copy_(shared_tensor(starts[workers.start : workers.stop]))
        used = torch.ones(len(workers), len(self.models.parameters), dtype=torch.bool)
        self._gradient = Gradient(torch.zeros_like(self.weights), used)
        self.batches = problem.batches("train", device)
        parts = self.models, self.batches, self._gradient
        stacked = StackedGradients if device.type == "cpu" else GraphedGradients
        self._gradients = stacked(problem, program, *parts) if program else plain(problem, *parts)
        self._sampler = Sampler({k: problem.pieces[k] for k in workers}, experiment)
        self._state: dict[str, Tensor] = {}
        self._optimizer = Optimizer(experiment.optimizer, self.models.layout, self.state)

    @property
    def weights(self) -> Tensor:
        """[workers, weights]."""
        return self.models.weights

    @weights.setter
    def weights(self, rows: Tensor) -> None:
        if rows is not self.weights:  # copied, since the workers' models are views into them
            self.weights.copy_(rows)

    @property
    def lr_decay(self) -> float:
        """The share of the peak rate that the schedule has left. It is 1 during the warm-up."""
        experiment, optimizer = self._experiment, self._experiment.optimizer
        step = max(self.step, as_step(optimizer.warmup, experiment.steps))
        return (
            optimizer.lr_at(step, experiment.steps) / optimizer.peak_lr
            if optimizer.peak_lr
            else 1.0
        )

    @property
    def lr(self) -> float:
        return self._experiment.optimizer.lr_at(self.step, self._experiment.steps)

    def state(
        self, name: str, width: int | None = None, dtype: torch.dtype | None = None
    ) -> Tensor:
        """Named memory with a row for each worker, zero at first and shaped like the weights."""
        if name not in self._state:
            shape = len(self.workers), width or self.weights.shape[1]
            self._state[name] = self.weights.new_zeros(shape, dtype=dtype)
        return self._state[name]

    def tensors(self) -> dict[str, Tensor]:
        """All that the workers carry from one step to the next."""
        buffers = {f"buffers/{name}": rows for name, rows in self.models.buffers.items()}
        state = {f"state/{name}": rows for name, rows in self._state.items()}
        return {"weights": self.weights} | buffers | state

    def scratch(self) -> Tensor:
        """Memory shaped like the weights, which is free between steps."""
        return self._gradient.rows

    def gradient(self) -> Gradient:
        """Each worker's gradient on this step's batch. The next call overwrites it."""
        experiment = self._experiment
        first = self.step * experiment.workers + self.workers.start
        seeds = randomness.seeds(
            experiment.seed, randomness.Purpose.FORWARD, first, len(self.workers)
        )
        self.loss = self._gradients.compute(self._sampler.batch(self.step), seeds).sum()
        if self._takes_norms:
            self.gradient_norms = self.direction_norms = self._gradient.rows.norm(dim=1)
        return self._gradient

    def update_from(self, gradient: Gradient) -> Update:
        """The optimizer's step at the current weights. It takes over the gradient's memory."""
        self._optimizer.redirect(gradient, self.weights)
        if self._takes_norms and not self._experiment.optimizer.is_plain:
            self.direction_norms = gradient.rows.norm(dim=1)
        return Update(gradient.rows, self.lr)

    def update_along(self, rows: Tensor) -> Update:
        """The optimizer's step if these rows were the gradient, whose memory it takes over."""
        gradient = Gradient(self._gradient.rows.copy_(rows), self._gradient.used.clone())
        for index in (~gradient.used).any(0).nonzero()[:, 0].tolist():  # others may have used it
            columns = list(self.models.layout.columns.values())[index]
            gradient.used[:, index] |= rows[:, columns].any(1).cpu()
        if self._takes_norms:
            self.direction_norms = rows.norm(dim=1)
        return self.update_from(gradient)

    def local_update(self) -> Update:
        return self.update_from(self.gradient())

    def apply(self, update: Update) -> None:
        self.weights.sub_(update.direction, alpha=update.lr)
