"""The Ray actor that holds one cohort."""

import gc
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import ray
import torch
from ray.actor import ActorHandle

from actors.layout import Layout
from actors.messages import Began
from actors.parcel import Parcel
from actors.pulse import Pulse
from actors.transport import Mailbox, ObjectStoreTransport
from dsgd.checkpoints.checkpoint import Part, State
from dsgd.problem import Problem
from dsgd.training.exchange import Exchange
from dsgd.training.trainer import Evaluation, Trainer, choose_device

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Seat:
    """Where an actor ended up."""

    node: str
    host: str
    visible_gpus: str
    """Its CUDA_VISIBLE_DEVICES, if it reserved a GPU."""
    device: str
    stacked: bool


def seated(
    parcel: Parcel, threads: int, exchange: Exchange | None = None, **options: Any
) -> tuple[Problem, Trainer, Seat]:
    """Get ready to train in this actor, on what it reserved. `options` are the trainer's."""
    torch.set_num_threads(threads)  # from the reservation, whatever OMP_NUM_THREADS says
    gc.collect()  # an earlier run's weights
    problem = parcel.open()
    pinned = bool(ray.get_gpu_ids())  # an actor that reserved no GPU still sees them all
    device = choose_device(problem.experiment.device if pinned else "cpu")
    trainer = Trainer(problem, device, exchange, **options)
    seat = Seat(
        node=ray.get_runtime_context().get_node_id(),
        host=ray.util.get_node_ip_address(),
        visible_gpus=os.environ.get("CUDA_VISIBLE_DEVICES", "") if pinned else "",
        device=device.type,
        stacked=trainer.cohort.is_stacked,
    )
    return problem, trainer, seat


def began(layout: Layout, seats: Sequence[Seat]) -> Began:
    if layout.gpus and any(seat.device == "cpu" for seat in seats):
        log.warning("Ray has GPUs that torch cannot use, so their actors train on the CPU.")
    path = "stacked" if seats[0].stacked else "plain"
    return Began(str(layout), [seat.host for seat in seats], path)


class CohortActor:
    """Training runs on the actor's main group, one call at a time. Mail has a thread of its own."""

    def __init__(self, rank: int, ranges: Sequence[range], name: str) -> None:
        self._rank, self._ranges, self._name = rank, ranges, name
        self.mailbox = Mailbox()
        self._pulse: Pulse | None = None
        self._transport: ObjectStoreTransport | None = None

    def __repr__(self) -> str:
        """As the Ray dashboard and Ray's logs show it."""
        workers = self._ranges[self._rank]
        return f"{self._name}: workers {workers[0]}-{workers[-1]}"

    def load(self, parcel: Parcel, peers: Sequence[ActorHandle], threads: int) -> Seat:
        """May be called again once a run has ended, which leaves every mailbox empty."""
        self._pulse = Pulse()
        vars(self).pop("trainer", None)  # its memory is free before the next one takes any
        self._transport = self._transport or ObjectStoreTransport(self._rank, peers, self.mailbox)
        _, self.trainer, seat = seated(
            parcel, threads, Exchange(self._ranges, self._rank, self._transport)
        )
        return seat

    def advance(self, steps: int) -> float:
        return self.trainer.advance(steps)

    def advance_pilot(self, steps: int) -> bool:
        return self.trainer.advance_pilot(steps)

    def advance_twins(self, steps: int) -> None:
        self.trainer.advance_twins(steps)

    def evaluate(self) -> Evaluation | None:
        """It is the same on every actor, so only the first sends it."""
        evaluation = self.trainer.evaluate()
        return None if self._rank else evaluation

    def consensus_state(self) -> dict[str, torch.Tensor]:
        return self.trainer.consensus_state()

    def state(self) -> State | None:
        state = self.trainer.state()
        return None if self._rank else state

    def part(self, part: Part) -> bytes | None:
        return self.trainer.part(part)

    def restore_part(self, part: Part, content: bytes) -> None:
        self.trainer.restore_part(part, content)

    def restore(self, run: int, state: State) -> None:
        self.trainer.restore(run, state)

    def worker_parameters(self) -> dict[str, np.ndarray]:
        return {name: rows.numpy() for name, rows in self.trainer.worker_parameters().items()}

    @ray.method(concurrency_group="mail")
    def pulse(self) -> bool:
        return self._pulse is None or self._pulse.beats()

    @ray.method(concurrency_group="mail")
    def node(self) -> str:
        return ray.get_runtime_context().get_node_id()

    @ray.method(concurrency_group="mail")
    def deliver(self, sender: int, number: int, payload: Any) -> None:
        self.mailbox.put(sender, number, payload)


# Task events would tell the head about every message.
_OPTIONS: dict[str, Any] = {"concurrency_groups": {"mail": 1}, "enable_task_events": False}
RemoteCohortActor = ray.remote(**_OPTIONS)(CohortActor)
