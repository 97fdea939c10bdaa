"""The baseline: PyTorch's DistributedDataParallel on Ray Train, in the one training loop."""

import os
import socket
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial, reduce
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import ray.train
import torch
import torch.distributed as dist
from ray.exceptions import RayError
from ray.train.backend import Backend
from ray.train.torch import TorchConfig, TorchTrainer
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from actors.desk import Desk, DeskClosed
from actors.embedded import is_embedded
from actors.layout import Layout
from actors.messages import warnings_to
from actors.parcel import Packer, Parcel
from actors.pulse import Pulse, Watch
from actors.worker import began, seated
from dsgd.algorithms import Cohort, Gossip
from dsgd.checkpoints.checkpoint import Checkpoint, Part, Paused, State
from dsgd.checkpoints.transfer import Saver
from dsgd.data.examples import Tree
from dsgd.errors import ActorLost, ClusterError, InputError
from dsgd.problem import Problem
from dsgd.randomness import seed_globals
from dsgd.training.exchange import Exchange, even_ranges
from dsgd.training.loop import events
from dsgd.training.plain import PlainGradients
from dsgd.training.trainer import Evaluation, Trainer

T = TypeVar("T")

_pulses: list[Pulse] = []
"""In one of Train's actors, which can hold nothing of ours, that of the thread that trains."""


def training_job(
    problem: Problem, layout: Layout, desk: Desk, start: Checkpoint | None
) -> Callable[[], None]:
    """Calling it trains. The desk gets `Began`, `Crew`, and then the run's events or an error."""
    plain = replace(problem.experiment, fast_path=False)
    parcel = Packer().pack(replace(problem, experiment=plain, algorithm=DataParallel()), start)
    scaling = ray.train.ScalingConfig(
        num_workers=layout.actors, use_gpu=layout.gpus > 0, resources_per_worker=layout.bundles[0]
    )
    backend = "nccl" if layout.gpus == 1 else "gloo"  # NCCL cannot share a GPU

    def job() -> None:
        with tempfile.TemporaryDirectory(prefix="dsgd-train-") as folder:
            config = TorchConfig(backend)
            if is_embedded():
                config = LoopbackConfig(backend, Path(folder, "rendezvous").as_uri())
            desk.answer("parcel", parcel)
            trainer = TorchTrainer(
                partial(_train, desk.name, layout),
                torch_config=config,
                scaling_config=scaling,
                run_config=ray.train.RunConfig(name="baseline", storage_path=folder),
            )
            try:
                trainer.fit()
            except ray.train.TrainingFailedError as error:
                raise ActorLost(f"a DDP process was lost. Ray reports: {error}") from None

    return job


@dataclass(frozen=True)
class Crew:
    """Train's actors, by rank. It notices a dead one, but a hung one only after half an hour."""

    actors: list[Any]

    @contextmanager
    def watched(self, desk: Desk, limit: float, stop: Callable[[], bool]) -> Iterator[None]:
        """The desk hears of a hang, and of `stop`. If one actor is lost, all are killed."""
        watch = Watch([partial(a.__ray_call__.remote, _beats) for a in self.actors], limit)
        ended = threading.Event()

        def keep_watch() -> None:
            with suppress(RayError, DeskClosed):
                try:
                    looked = time.monotonic()
                    while not ended.wait(0.1):
                        if stop():
                            desk.ask_to_stop()
                        if time.monotonic() > looked + watch.interval:
                            watch.look()
                            looked = time.monotonic()
                except ActorLost as error:
                    desk.post(error)

        (thread := threading.Thread(target=keep_watch, daemon=True)).start()
        try:
            yield
        except ActorLost:
            for actor in self.actors:
                ray.kill(actor)
            raise
        finally:
            ended.set()
            thread.join(limit)


def _beats(_actor: object) -> bool:
    return _pulses[-1].beats()


class DataParallel:
    """The gradient is already the mean over all workers."""

    def step(self, cohort: Cohort, gossip: Gossip) -> None:
        cohort.apply(cohort.local_update())
        gossip.links.count_average(cohort.weights)


class DdpGradients(PlainGradients):
    """A process with several workers accumulates their batches, and DDP averages once a step."""

    def __init__(self, problem: Problem, *parts: Any) -> None:
        super().__init__(problem, *parts)
        self._scale = dist.get_world_size() / problem.experiment.workers
        self._loss = DistributedDataParallel(
            _Loss(problem), broadcast_buffers=False, find_unused_parameters=True
        )

    def compute(self, indices: np.ndarray, seeds: Sequence[int]) -> Tensor:
        models, losses = self._models, list[Tensor]()
        for (weights, buffers, _), batch, seed in zip(self._workers, indices, seeds, strict=True):
            examples = self._batches.draw(batch[None], [seed])
            models.bind(weights, buffers)
            seed_globals(seed, self._device)
            last = len(losses) == len(seeds) - 1
            with torch.enable_grad(), nullcontext() if last else self._loss.no_sync():
                with self._problem.autocast(self._device):
                    loss = self._loss(*examples)
                (loss * self._scale).backward()
            models.keep_assignments(weights, buffers)
            losses.append(loss.detach())
        self._gradient.used[:] = torch.tensor(models.take_gradients(self._workers[0][2]))
        self._gradient.rows[1:] = self._gradient.rows[0]
        return torch.stack(losses)


class _Loss(nn.Module):
    def __init__(self, problem: Problem) -> None:
        super().__init__()
        self.model, self._problem = problem.network.module, problem

    def forward(self, inputs: Tree, targets: Tree) -> Tensor:
        return self._problem.objective.example_losses(self._problem.network(inputs), targets).mean()


class ProcessExchange(Exchange):
    """Evaluation's sums, over torch.distributed."""

    def __init__(self, workers: int) -> None:
        super().__init__(even_ranges(workers, dist.get_world_size()), dist.get_rank())
        self._group: Any = dist.new_group(backend="gloo")

    def _reduce(self, value: T, combine: Callable[[T, T], T]) -> T:
        values: list[Any] = [None] * len(self.ranges)
        dist.all_gather_object(values, value, self._group)
        return reduce(combine, values)


class Leader:
    """The first process runs the loop, and the others make the same calls."""

    def __init__(self, trainer: Trainer, exchange: Exchange) -> None:
        self._trainer, self._exchange = trainer, exchange
        self.advance_pilot, self.consensus_state = trainer.advance_pilot, trainer.consensus_state

    def state(self) -> State | None:
        return self.together("state")

    def part(self, part: Part) -> bytes | None:
        return self.together("part", part)

    def restore_part(self, part: Part, content: bytes) -> None:
        self.together("restore_part", part, content)

    def restore(self, run: int, state: State) -> None:
        self.together("restore", run, state)

    def advance(self, steps: int) -> float:
        return self.together("advance", steps)

    def advance_twins(self, steps: int) -> None:
        self.together("advance_twins", steps)

    def evaluate(self) -> Evaluation:
        return self.together("evaluate")

    def together(self, *call: Any) -> Any:
        """All processes make the first one's call. With none, they all get `StopIteration`."""
        if not (call := self._exchange.gather([call])[0]):
            return StopIteration
        result = getattr(self._trainer, call[0])(*call[1:])
        if call[0] == "part":
            return self._exchange.gather([result] if result else [])[0]
        return self._exchange.total(result) if call[0] == "advance" else result


@dataclass
class LoopbackConfig(TorchConfig):
    """Torch's own rendezvous listens on every interface. On one machine, a file does the job."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _LoopbackBackend


class _LoopbackBackend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        def join(rank: int, size: int) -> None:
            loopback = socket.if_indextoname(1)
            os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
            backend, file = backend_config.backend, backend_config.init_method
            dist.init_process_group(backend, file, rank=rank, world_size=size)

        size = len(worker_group)
        ray.get([worker_group.execute_single_async(r, join, r, size) for r in range(size)])


def _train(desk_name: str, layout: Layout) -> None:
    desk = Desk(desk_name)
    try:
        _take_part(desk, layout)
    except Exception as error:  # the first one is the cause, and its peers' errors follow from it
        if isinstance(error, dist.DistError) or "gloo/transport" in str(error):
            desk.post(ActorLost(f"a DDP process was lost. Its peer reports: {error}"))
        else:
            own = error if isinstance(error, InputError) else ClusterError(traceback.format_exc())
            desk.post(own)
        raise


def _take_part(desk: Desk, layout: Layout) -> None:
    first = dist.get_rank() == 0
    parcel: Parcel = desk.answer_to("parcel")
    with warnings_to(desk.post) if first else nullcontext():
        exchange = ProcessExchange(parcel.workers)
        problem, trainer, seat = seated(parcel, layout.threads, exchange, plain=DdpGradients)
        leader, seats = Leader(trainer, exchange), exchange.gather([seat])
        _pulses.append(Pulse())
        actors = exchange.gather([ray.get_runtime_context().current_actor])
        if first:
            desk.post(replace(began(layout, seats), path="ddp"), Crew(actors))
            saver = Saver(problem, partial(desk.beat, "ddp"), at_end=True)
            try:
                for event in events(problem, leader, start=parcel.start, saver=saver):
                    desk.post(event)
            except Paused as pause:
                desk.post(pause)
        while leader.together() is not StopIteration:
            pass
