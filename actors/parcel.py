"""A problem on its way to actors, with its data and code stored once for all who need them."""

from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import ray
from ray._private.worker import global_worker
from torch.utils.weak import WeakIdKeyDictionary

from actors import shipping
from actors.mapped import maps_by_name
from dsgd.checkpoints.checkpoint import Checkpoint
from dsgd.errors import InputError
from dsgd.problem import Problem
from dsgd.settings import ClusterSettings
from dsgd.trial import fingerprint, same_losses


@dataclass(frozen=True)
class Parcel:
    workers: int
    code: ray.ObjectRef
    problem: ray.ObjectRef
    """Without its examples."""
    splits: dict[str, ray.ObjectRef]
    """One copy for each node, whose actors share its arrays."""
    losses: np.ndarray | None
    """The problem's fingerprint on the driver, if it repeats there."""
    cluster: ClusterSettings
    start: Checkpoint | None = None
    """For a run whose loop is not on the driver."""

    def open(self) -> Problem:
        _install(self.code)
        splits = {name: _fetched(ref, "data") for name, ref in self.splits.items()}
        problem: Problem = replace(_fetched(self.problem, "model"), splits=splits)
        if self.losses is not None and not same_losses(self.losses, fingerprint(problem)):
            raise InputError(
                "model: an actor, which imports your code afresh, computes other losses than this "
                "process. Restart after editing a file, and pass values through model.args rather "
                "than by changing a module's variables."
            )
        return problem


def _fetched(ref: ray.ObjectRef, key: str) -> Any:
    try:
        return ray.get(ref)
    except ray.exceptions.RaySystemError as error:
        raise InputError(
            f"{key}: a node cannot load it: {error.client_exc}. Installed libraries"
            f"{' and the files of a lazy Dataset' * (key == 'data')} must be on every node."
        ) from error


def _stored(value: object, subject: str) -> ray.ObjectRef:
    try:
        with maps_by_name():
            return ray.put(value)
    except TypeError as error:
        raise InputError(
            f"{subject} cannot be sent to the actors: {error.__cause__ or error}. "
            "Keep locks and open files out of it, or train with --local."
        ) from error


@lru_cache(maxsize=1)
def _install(code: ray.ObjectRef) -> None:
    shipping.install(ray.get(code), Path(global_worker.node.get_session_dir_path()))


class Packer:
    """Takes the user's code as it is imported now. Examples stay stored while they are in use."""

    def __init__(self) -> None:
        self._code = ray.put(shipping.user_code())
        self._stored = WeakIdKeyDictionary()

    def pack(self, problem: Problem, start: Checkpoint | None = None) -> Parcel:
        losses = fingerprint(problem)
        repeatable = same_losses(losses, fingerprint(problem))
        for examples in problem.splits.values():
            if examples not in self._stored:
                self._stored[examples] = _stored(examples, "data: the Dataset")
        splits = {name: self._stored[examples] for name, examples in problem.splits.items()}
        subject = "model: it, or another function of yours,"
        stored = _stored(replace(problem, splits={}), subject)
        if start:
            parts = [
                (part, partial(_fetched, ray.put(read()), "resume")) for part, read in start.parts
            ]
            start = replace(start, parts=parts)
        workers, cluster = problem.experiment.workers, problem.experiment.cluster
        known = losses if repeatable else None
        return Parcel(workers, self._code, stored, splits, known, cluster, start)
