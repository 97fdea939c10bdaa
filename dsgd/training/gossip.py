"""One step's communication, as an algorithm sees it."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from dsgd.compression import Codec, Compressor
from dsgd.errors import InputError
from dsgd.settings import Experiment
from dsgd.topology import Topology
from dsgd.training.links import Links, Mixing
from dsgd.training.optimizer import Gradient
from dsgd.training.rows import RowLayout


def link_interval(experiment: Experiment, topology: Topology) -> float:
    """The steps that it takes, on average, until a link is used again."""
    settings, faults = experiment.algorithm, experiment.faults
    up = (1 - faults.link_loss) * (1 - faults.absence) ** 2
    return settings.local_steps * max(1, topology.period / settings.rounds) / up


@dataclass
class Gossip:
    """Multiplies rows, one for each worker, by the step's matrix M.

    M is the product of the step's rounds, the identity in a local step, or the exact average. So
    an algorithm that is written for one round a step has the other schedules too.
    """

    links: Links
    layout: RowLayout
    rounds: int
    """0 in a local step, and in one that averages."""
    averages: bool
    interval: float
    """The `link_interval`, or that of the averages in a step that averages."""
    widths: set[int] = field(default_factory=set)
    """Of the rows that were given to mix."""

    @property
    def is_silent(self) -> bool:
        return not (self.rounds or self.averages)

    def mix(self, *tensors: Tensor) -> None:
        """rows ← M @ rows. Tensors that are given together travel together."""
        tensors = self._as_matrices(tensors)
        if self.averages:
            self.links.average(*tensors)
        for _ in range(self.rounds):
            self.links.mix(*tensors)

    def start(self, rows: Tensor) -> Mixing:
        """As `mix`, with time to compute before `finish`."""
        self._check(rows)
        if not self.rounds:
            return Mixing.giving(lambda: self.links.means(rows)[0] if self.averages else rows)
        first = self.links.start(rows)

        def after_all_rounds() -> Tensor:
            first.finish(mixed := torch.empty_like(rows))
            for _ in range(self.rounds - 1):
                self.links.mix(mixed)
            return mixed

        return first if self.rounds == 1 else Mixing.giving(after_all_rounds)

    def pull(self, rows: Tensor, out: Tensor) -> Tensor:
        """out ← M @ rows − rows. Unlike that subtraction, it is exact enough to add up."""
        self._check(rows)
        if self.is_silent:
            return out.zero_()
        (self.links.pull_to_mean if self.averages else self.links.pull)(rows, out)
        for _ in range(self.rounds - 1):
            self.links.pull(moved := rows + out, moved)
            out += moved
        return out

    def add_compressed_pull(self, rows: Tensor, compressor: Compressor, to: Tensor) -> None:
        """Just one of the step's `rounds`: rows ← Q(rows), then to += P @ rows − rows."""
        self._check(rows)
        order = (
            self.layout.module_order(rows.device) if rows.shape[1] == self.layout.width else None
        )
        self.links.add_compressed_pull(rows, Codec(compressor, order), to)

    def average(self, *tensors: Tensor) -> None:
        """Replace each row by the mean over all workers, whatever the graph and the schedule."""
        self._check_all_present()
        self.links.average(*self._as_matrices(tensors))

    def average_gradient(self, gradient: Gradient) -> None:
        """As under DDP, a parameter that any worker used counts as used by all."""
        self._check_all_present()
        gradient.rows[:], users = self.links.means(gradient.rows, uncounted=[gradient.used])
        gradient.used[:] = users > 0

    def _as_matrices(self, tensors: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return tuple(self._check(rows[:, None] if rows.ndim == 1 else rows) for rows in tensors)

    def _check(self, rows: Tensor) -> Tensor:
        workers = len(self.links.workers)
        if rows.ndim != 2 or len(rows) != workers or not rows.is_floating_point():
            raise InputError(
                f"algorithm: it gossips {rows.dtype} of shape {[*rows.shape]}. Give a matrix of "
                f"floats with a row for each of the cohort's {workers} workers."
            )
        self.widths.add(rows.shape[1])
        return rows

    def _check_all_present(self) -> None:
        if self.links.absent is not None:
            raise InputError(
                "faults.absence: the algorithm averages over all workers, also absent ones. "
                "Use algorithm.average_every, for which all attend."
            )
