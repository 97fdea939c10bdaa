"""The Ray actor that holds one cohort."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import ray
import torch
from ray.actor import ActorHandle

from actors import shipping
from actors.transport import Mailbox, ObjectStoreTransport
from dsgd.errors import InputError
from dsgd.problem import Problem
from dsgd.training.exchange import Exchange
from dsgd.training.trainer import Evaluation, Trainer, choose_device
from dsgd.trial import fingerprint, same_losses


@dataclass(frozen=True)
class Seat:
    """Where an actor ended up."""

    node: str
    visible_gpus: str
    """Its CUDA_VISIBLE_DEVICES, if it reserved a GPU."""
    device: str
    stacked: bool


class CohortActor:
    """Training runs on the actor's main group, one call at a time. Mail has a thread of its own."""

    def __init__(
        self, rank: int, ranges: Sequence[range], code: Mapping[str, shipping.File]
    ) -> None:
        self._rank, self._ranges = rank, ranges
        self.mailbox = Mailbox()
        self._code_folder = tempfile.TemporaryDirectory(prefix="dsgd-code-")
        shipping.install(code, Path(self._code_folder.name))

    def __repr__(self) -> str:
        workers = self._ranges[self._rank]
        return f"dsgd workers {workers[0]}-{workers[-1]}"

    def load(
        self,
        problem: Problem,
        losses: np.ndarray | None,
        peers: Sequence[ActorHandle],
        threads: int,
    ) -> Seat:
        """`losses` is the problem's fingerprint on the driver."""
        torch.set_num_threads(threads)  # from the reservation, whatever OMP_NUM_THREADS says
        if losses is not None and not same_losses(losses, fingerprint(problem)):
            raise InputError(
                "model: an actor, which imports your code afresh, computes other losses than this "
                "process. Restart after editing a file, and pass values through model.args rather "
                "than by changing a module's variables."
            )
        pinned = bool(ray.get_gpu_ids())  # an actor that reserved no GPU still sees them all
        device = choose_device(problem.experiment.device if pinned else "cpu")
        transport = ObjectStoreTransport(self._rank, peers, self.mailbox)
        self.trainer = Trainer(problem, device, Exchange(self._ranges, self._rank, transport))
        return Seat(
            node=ray.get_runtime_context().get_node_id(),
            visible_gpus=os.environ.get("CUDA_VISIBLE_DEVICES", "") if pinned else "",
            device=device.type,
            stacked=self.trainer.cohort.is_stacked,
        )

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

    def worker_parameters(self) -> dict[str, np.ndarray]:
        return {name: rows.numpy() for name, rows in self.trainer.worker_parameters().items()}

    @ray.method(concurrency_group="mail")
    def deliver(self, sender: int, number: int, payload: Any) -> None:
        self.mailbox.put(sender, number, payload)

    @ray.method(concurrency_group="mail")
    def remove_code(self) -> None:
        self._code_folder.cleanup()


# Task events would tell the head about every message.
_OPTIONS: dict[str, Any] = {"concurrency_groups": {"mail": 1}, "enable_task_events": False}
RemoteCohortActor = ray.remote(**_OPTIONS)(CohortActor)
