"""Several runs that take turns in one cohort.

They use the same memory, kernels and shapes, so equal inputs give equal bits.
"""

from dataclasses import dataclass, replace

from torch import Tensor

from dsgd import memory
from dsgd.checkpoints.checkpoint import State
from dsgd.control.controller import ControlledStep, Controller, Tally
from dsgd.errors import InputError
from dsgd.models.attributes import (
    Attributes,
    attributes_of,
    changed_attributes,
    contents,
    restore_attributes,
    with_changes,
)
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
        self._key, self._arguments = BASE, contents(problem.algorithm)
        self._first_attributes = attributes_of(*problem.user_objects)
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

    @property
    def keys(self) -> list[int]:
        """Of all runs. The last is in the cohort."""
        return [*(key for key in sorted(self._waiting) if key != self._key), self._key]

    @property
    def algorithm_has_changed(self) -> bool:
        return contents(self._problem.algorithm) != self._arguments

    def tensors(self, key: int) -> dict[str, Tensor]:
        own = self.cohort.tensors()
        if key == self._key:
            return own
        return {name: rows for name in own if (rows := self.shelf.get(key, name)) is not None}

    def state(self, key: int) -> State:
        """What a run has besides its tensors."""
        counters = self._counters() if key == self._key else self._waiting[key]
        return {
            "step": counters.step,
            "traffic": counters.traffic._asdict(),
            "control": vars(counters.tally),
            "attributes": changed_attributes(counters.attributes, self._first_attributes),
        }

    def restore(self, key: int, state: State, waits: bool) -> None:
        """The cohort has been given that run's tensors."""
        device, traffic = self.cohort.weights.device, Traffic(**state["traffic"])
        attributes = with_changes(self._first_attributes, state["attributes"], device)
        self._become(key, _Counters(state["step"], traffic, Tally(**state["control"]), attributes))
        if waits:
            self._park(key)
        self._problem.network.start_training()

    def _counters(self) -> _Counters:
        attributes = attributes_of(*self._problem.user_objects)
        tally = replace(self.controller.tally)
        return _Counters(self.cohort.step, self.links.traffic, tally, attributes)

    def _park(self, key: int) -> None:
        self.shelf.put(key, self.cohort.tensors())
        self._waiting[key] = self._counters()

    def _load(self, key: int) -> None:
        if self.algorithm_has_changed:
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
        self._become(key, self._waiting[key])

    def _become(self, key: int, counters: _Counters) -> None:
        pairs = self._problem.pairs
        self.cohort.step = counters.step
        self.links.traffic = counters.traffic
        self.controller.tally = replace(counters.tally)
        restore_attributes(counters.attributes)
        self.cohort.batches.substitute = None
        if pairs and key >= 0:
            example = self._replacements.take(pairs.replacements[[key]])
            self.cohort.batches.substitute = int(pairs.positions[key]), example
        self._key = key
