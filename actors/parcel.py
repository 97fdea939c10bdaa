"""A problem on its way to actors, with its data and code stored once for all who need them."""

from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import ray
from ray._private.worker import global_worker
from torch.utils.weak import WeakIdKeyDictionary

from actors import shipping
from dsgd.errors import InputError
from dsgd.problem import Problem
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

    def open(self) -> Problem:
        _install(self.code)
        try:
            problem: Problem = ray.get(self.problem)
        except ray.exceptions.RaySystemError as error:
            raise InputError(
                f"model: a node cannot load it: {error.client_exc}. Installed libraries must be "
                "on every node."
            ) from error
        problem = replace(problem, splits={k: ray.get(ref) for k, ref in self.splits.items()})
        if self.losses is not None and not same_losses(self.losses, fingerprint(problem)):
            raise InputError(
                "model: an actor, which imports your code afresh, computes other losses than this "
                "process. Restart after editing a file, and pass values through model.args rather "
                "than by changing a module's variables."
            )
        return problem


@lru_cache(maxsize=1)
def _install(code: ray.ObjectRef) -> None:
    shipping.install(ray.get(code), Path(global_worker.node.get_session_dir_path()))


class Packer:
    """Takes the user's code as it is imported now. Examples stay stored while they are in use."""

    def __init__(self) -> None:
        self._code = ray.put(shipping.user_code())
        self._stored = WeakIdKeyDictionary()

    def pack(self, problem: Problem) -> Parcel:
        losses = fingerprint(problem)
        repeatable = same_losses(losses, fingerprint(problem))
        try:
            stored = ray.put(replace(problem, splits={}))
        except TypeError as error:
            reason = error.__cause__ or error
            raise InputError(
                f"model: it, or another function of yours, cannot be sent to the actors: {reason}. "
                "Keep locks and open files out of it, or train with --local."
            ) from error
        for examples in problem.splits.values():
            if examples not in self._stored:
                self._stored[examples] = ray.put(examples)
        splits = {name: self._stored[examples] for name, examples in problem.splits.items()}
        workers = problem.experiment.workers
        return Parcel(workers, self._code, stored, splits, losses if repeatable else None)
