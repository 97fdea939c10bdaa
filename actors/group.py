"""A run's actors, driven as one set of cohorts."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import ray
import torch
from ray.exceptions import RayError, RayTaskError
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from actors.layout import Layout
from actors.parcel import Packer, Parcel
from actors.placement import reserved
from actors.pulse import Watch
from actors.worker import RemoteCohortActor, Seat
from dsgd.checkpoints.checkpoint import Part, State
from dsgd.errors import ActorLost, InputError
from dsgd.problem import Problem
from dsgd.training.exchange import even_ranges
from dsgd.training.trainer import Evaluation


@contextmanager
def actor_group(
    problem: Problem, name: str = "dsgd run", *, release: bool = True
) -> Iterator["ActorGroup"]:
    """Start the actors on the connected cluster. They load while the caller goes on.

    A caller that is about to disconnect need not `release` them, since that frees them too. It
    also spares a long wait on a joined cluster that the same signal has already stopped.
    """
    parcel = Packer().pack(problem)
    with reserved(problem, release=release) as (layout, bundles):
        group = ActorGroup(layout, bundles, parcel.workers, name)
        try:
            group.load(parcel)
            yield group
        finally:
            if release:
                group.close()


class ActorGroup:
    def __init__(self, layout: Layout, bundles: PlacementGroup, workers: int, name: str) -> None:
        self.layout, self.bundles = layout, bundles
        ranges = self._ranges = even_ranges(workers, layout.actors)
        self.actors: list[Any] = [
            RemoteCohortActor.options(
                num_cpus=layout.cpus,
                num_gpus=layout.gpus,
                scheduling_strategy=PlacementGroupSchedulingStrategy(bundles, rank),
            ).remote(rank, ranges, name)
            for rank in range(layout.actors)
        ]

    def load(self, parcel: Parcel) -> None:
        self._settings = parcel.cluster
        arguments = parcel, self.actors, self.layout.threads
        self._loading = [actor.load.remote(*arguments) for actor in self.actors]

    @property
    def seats(self) -> list[Seat]:
        """Waits until every actor is ready."""
        patience = max(self._settings.wait_seconds, self._settings.hang_seconds)
        return _results(self._loading, self._watch(patience))

    def advance(self, steps: int) -> float:
        return sum(self._call(self.actors, "advance", steps))

    def advance_pilot(self, steps: int) -> bool:
        return any(self._call(self.actors, "advance_pilot", steps))

    def advance_twins(self, steps: int) -> None:
        self._call(self.actors, "advance_twins", steps)

    def evaluate(self) -> Evaluation:
        return self._call(self.actors, "evaluate")[0]

    def consensus_state(self) -> dict[str, torch.Tensor]:
        return self._call(self.actors[:1], "consensus_state")[0]

    def state(self) -> State | None:
        return self._call(self.actors, "state")[0]

    def part(self, part: Part) -> bytes | None:
        return self._call(self._holders(part), "part", part)[0]

    def restore_part(self, part: Part, content: bytes) -> None:
        self._call(self._holders(part), "restore_part", part, ray.put(content))

    def restore(self, run: int, state: State) -> None:
        self._call(self.actors, "restore", run, state)

    def worker_parameters(self) -> dict[str, torch.Tensor]:
        parts = self._call(self.actors, "worker_parameters")
        return {
            name: torch.from_numpy(np.concatenate([p[name] for p in parts])) for name in parts[0]
        }

    def close(self) -> None:
        """Killing also frees actors that wait for a peer that has failed."""
        for actor in self.actors:
            ray.kill(actor)

    def _holders(self, part: Part) -> list[Any]:
        seated = zip(self.actors, self._ranges, strict=True)
        return [actor for actor, own in seated if own.start < part.stop and part.start < own.stop]

    def _call(self, actors: list[Any], method: str, *arguments: Any) -> list[Any]:
        calls = [getattr(actor, method).remote(*arguments) for actor in actors]
        return _results(calls, self._watch(self._settings.hang_seconds))

    def _watch(self, limit: float) -> Watch:
        return Watch([actor.pulse.remote for actor in self.actors], limit)


def _results(calls: list[ray.ObjectRef], watch: Watch) -> list[Any]:
    """Raises the first failure at once, since the failed actor's peers would wait for ever."""
    pending, results = calls, {}
    try:
        while pending:
            done, pending = ray.wait(pending, timeout=watch.interval)
            if done:
                results[done[0]] = ray.get(done[0])
            else:
                watch.look()
    except RayError as error:
        if isinstance(error, RayTaskError):
            if isinstance(error.cause, InputError):
                raise error.cause from None
            if not isinstance(error.cause, RayError):  # as when a message dies with its sender
                raise
        raise ActorLost(f"an actor was lost. Ray reports: {error}") from error
    return [results[call] for call in calls]
