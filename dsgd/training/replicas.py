"""Several runs that take turns in one cohort.

They use the same memory, kernels and shapes, so equal inputs give equal bits.
"""

import logging
from collections import deque
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

import numpy as np
from torch import Tensor

from dsgd import memory
from dsgd.control.controller import ControlledStep, Controller, Tally
from dsgd.errors import InputError
from dsgd.models.attributes import Attributes, attributes_of, restore_attributes
from dsgd.problem import Problem
from dsgd.traffic import HOPS, LINK_BYTES, Traffic
from dsgd.training.cohort import Cohort
from dsgd.training.exchange import Exchange
from dsgd.training.links import Links
from dsgd.training.shelf import Shelf
from dsgd.training.stepper import take_step

BASE, PILOT = -1, -2
"""The keys of the runs that are not twins. A twin's key is its number."""


@dataclass(frozen=True)
class _Counters:
    """What a run has besides its tensors."""

    step: int
    traffic: Traffic
    tally: Tally
    attributes: Attributes


class Replicas:
    def __init__(self, problem: Problem, cohort: Cohort, exchange: Exchange) -> None:
        self._problem, self.cohort = problem, cohort
        device = cohort.weights.device
        self.links = Links(problem.topology, exchange, device, problem.experiment)
        self.controller = Controller(problem, cohort, self.links, exchange)
        self._key, self._arguments = BASE, _contents(problem.algorithm)
        self._waiting: dict[int, _Counters] = {}
        share = len(cohort.workers) / problem.experiment.workers
        self.shelf = Shelf(
            share * memory.shelf_budget(problem), problem.experiment.stability.folder
        )
        self.shelf.check_room(share * memory.waiting_bytes(problem))
        if problem.pairs:
            self._replacements = problem.batches(problem.pairs.source, device)
            self._park(BASE)  # it is read most, so it gets memory first

    def step(self) -> ControlledStep | None:
        """Advance the run that is in the cohort."""
        controlled = None
        if self._problem.experiment.control.is_on:
            controlled = self.controller.step()
        else:
            take_step(self._problem, self.cohort, self.links)
        self.cohort.step += 1
        return controlled

    def lagging(self) -> list[tuple[int, int]]:
        """The twins that are behind the base run, each with the steps that it lacks."""
        steps = {key: run.step for key, run in self._waiting.items()}
        steps[self._key] = self.cohort.step
        lags = ((key, steps[BASE] - steps[key]) for key in sorted(steps) if key >= 0)
        return [(twin, lag) for twin, lag in lags if lag]

    def counters(self) -> dict[str, float]:
        """The metrics that count what the run in the cohort has done."""
        traffic = self.links.traffic
        counters: dict[str, float] = {
            "gossip/rounds": traffic.rounds,
            "gossip/bytes": traffic.bytes,
            HOPS: traffic.hops,
            LINK_BYTES: traffic.link_bytes,
        }
        if self._problem.experiment.control.is_on:
            counters |= {f"control/{k}": v for k, v in vars(self.controller.tally).items()}
        return counters

    def fork(self, key: int) -> None:
        """Start a run as a copy of the one in the cohort."""
        self._park(key)

    def start_pilot(self) -> None:
        """Go on from here as the pilot, and keep the base run's start."""
        self._park(BASE)
        self._key = PILOT
        self._problem.network.start_training()

    def enter(self, key: int) -> None:
        """Swap that run into the cohort, in training mode."""
        if key != self._key:
            parked = self._waiting.get(self._key)
            if self._key != PILOT and (parked is None or parked.step != self.cohort.step):
                self._park(self._key)
            self._load(key)
        self._problem.network.start_training()

    def waiting_weights(self, key: int) -> Tensor:
        weights = self.shelf.get(key, "weights")
        assert weights is not None
        return weights

    def _park(self, key: int) -> None:
        self.shelf.put(key, self.cohort.tensors())
        self._waiting[key] = _Counters(
            self.cohort.step,
            self.links.traffic,
            replace(self.controller.tally),
            attributes_of(*self._problem.user_objects),
        )

    def _load(self, key: int) -> None:
        if _contents(self._problem.algorithm) != self._arguments:
            raise InputError(
                "algorithm: it changes its own attributes, which twins or a pilot run would share "
                "with the base run. Use cohort.step, and keep the rest in cohort.state(name)."
            )
        for name, tensor in self.cohort.tensors().items():
            stored = self.shelf.get(key, name)
            if stored is None:  # state that was first asked for after this run was put away
                tensor.zero_()
            else:
                tensor.copy_(stored)
        counters, pairs = self._waiting[key], self._problem.pairs
        self.cohort.step = counters.step
        self.links.traffic = counters.traffic
        self.controller.tally = replace(counters.tally)
        restore_attributes(counters.attributes)
        self.cohort.batches.substitute = None
        if pairs and key >= 0:
            example = self._replacements.take(pairs.replacements[[key]])
            self.cohort.batches.substitute = int(pairs.positions[key]), example
        self._key = key


def _contents(value: Any, depth: int = 5) -> Any:
    """Changes when the value does, or anything that it holds."""
    if isinstance(value, Tensor):
        return id(value), value._version
    if isinstance(value, np.ndarray):
        return value.tobytes()
    if not depth or isinstance(value, type | ModuleType | logging.Logger):
        return None
    if isinstance(value, list | tuple | deque):
        return [_contents(item, depth - 1) for item in value]
    held = value if isinstance(value, dict) else getattr(value, "__dict__", None)
    return repr(value) if held is None else {k: _contents(v, depth - 1) for k, v in held.items()}
