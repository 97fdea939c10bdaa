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
from actors.worker import RemoteCohortActor, Seat
from dsgd.errors import ClusterError, InputError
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
        self.layout = layout
        ranges = even_ranges(workers, layout.actors)
        self.actors: list[Any] = [
            RemoteCohortActor.options(
                num_cpus=layout.cpus,
                num_gpus=layout.gpus,
                scheduling_strategy=PlacementGroupSchedulingStrategy(bundles, rank),
            ).remote(rank, ranges, name)
            for rank in range(layout.actors)
        ]

    def load(self, parcel: Parcel) -> None:
        arguments = parcel, self.actors, self.layout.threads
        self._loading = [actor.load.remote(*arguments) for actor in self.actors]

    @property
    def seats(self) -> list[Seat]:
        """Waits until every actor is ready."""
        return _results(self._loading)

    def advance(self, steps: int) -> float:
        return sum(_results([actor.advance.remote(steps) for actor in self.actors]))

    def advance_pilot(self, steps: int) -> bool:
        return any(_results([actor.advance_pilot.remote(steps) for actor in self.actors]))

    def advance_twins(self, steps: int) -> None:
        _results([actor.advance_twins.remote(steps) for actor in self.actors])

    def evaluate(self) -> Evaluation:
        return _results([actor.evaluate.remote() for actor in self.actors])[0]

    def consensus_state(self) -> dict[str, torch.Tensor]:
        return _results([self.actors[0].consensus_state.remote()])[0]

    def worker_parameters(self) -> dict[str, torch.Tensor]:
        parts = _results([actor.worker_parameters.remote() for actor in self.actors])
        return {
            name: torch.from_numpy(np.concatenate([p[name] for p in parts])) for name in parts[0]
        }

    def close(self) -> None:
        """Killing also frees actors that wait for a peer that has failed."""
        for actor in self.actors:
            ray.kill(actor)


def _results(calls: list[ray.ObjectRef]) -> list[Any]:
    """Raises the first failure at once, since the failed actor's peers would wait for ever."""
    pending, results = calls, {}
    try:
        while pending:
            (done,), pending = ray.wait(pending)
            results[done] = ray.get(done)
    except RayTaskError as error:
        if isinstance(error.cause, InputError):
            raise error.cause from None
        raise
    except RayError as error:
        raise ClusterError(f"an actor was lost. Ray reports: {error}") from error
    return [results[call] for call in calls]
