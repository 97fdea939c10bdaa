"""How runs that train elsewhere reach the driver, which alone reads data and writes results.

The desk is an actor beside the driver. What passes through it is opaque, so it imports no torch.
"""

import asyncio
import pickle
import secrets
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from typing import Any

import ray
from ray._private import auto_init_hook
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from dsgd.errors import ClusterError

WIND_DOWN_SECONDS = 30.0
MAX_UNREAD_BYTES = 2**28
"""Beyond this, runs wait for the driver to catch up."""


class DeskClosed(ClusterError):
    """The driver is ending, or has lost its desk."""


class ResultsDesk:
    def __init__(self) -> None:
        self._unread: list[bytes] = []
        self._changed = asyncio.Condition()
        self._answers: dict[Hashable, asyncio.Future[Any]] = defaultdict(asyncio.Future)
        self._beats: Counter[Hashable] = Counter()
        self._stopping = False

    async def beat(self, key: Hashable) -> bool:
        self._beats[key] += 1
        return self._stopping

    async def beats(self) -> Counter[Hashable]:
        beats, self._beats = self._beats, Counter()
        return beats

    async def stop(self) -> None:
        self._stopping = True

    async def post(self, messages: bytes) -> None:
        async with self._changed:
            await self._changed.wait_for(lambda: sum(map(len, self._unread)) < MAX_UNREAD_BYTES)
            self._unread.append(messages)
            self._changed.notify_all()

    async def collect(self) -> list[bytes]:
        async with self._changed:
            await self._changed.wait_for(lambda: self._unread)
            taken, self._unread = self._unread, []
            self._changed.notify_all()
        return taken

    async def answer(self, key: Hashable, reference: list[ray.ObjectRef]) -> None:
        self._answers[key].set_result(reference)

    async def await_answer(self, key: Hashable) -> list[ray.ObjectRef]:
        return await self._answers[key]

    async def forget(self, key: Hashable) -> None:
        self._answers.pop(key, None)


class Desk:
    """Either side's handle. Messages arrive in the order in which `post` returned."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._actor: Any = ray.get_actor(name)
        self._job: threading.Thread | None = None

    @classmethod
    def open(cls) -> "Desk":
        name, here = f"dsgd results {secrets.token_hex(3)}", ray.get_runtime_context().get_node_id()
        options: dict[str, Any] = {
            "scheduling_strategy": NodeAffinitySchedulingStrategy(here, soft=False),
            "max_concurrency": 100_000,
            "enable_task_events": False,
        }
        owned = ray.remote(num_cpus=0, **options)(ResultsDesk).options(name=name).remote()
        desk = cls(name)
        desk._actor = owned  # this handle keeps it alive
        return desk

    def post(self, *messages: object) -> None:
        _awaited(self._actor.post.remote(pickle.dumps(messages)))

    def beat(self, key: Hashable) -> bool:
        """Give a sign of life. Returns whether the driver has asked all runs to stop."""
        return _awaited(self._actor.beat.remote(key))

    def beats(self) -> Counter[Hashable]:
        """Since the last call."""
        return _awaited(self._actor.beats.remote())

    def ask_to_stop(self) -> None:
        self._actor.stop.remote()

    def answer(self, key: Hashable, value: object) -> None:
        self._actor.answer.remote(key, [ray.put(value)])

    def answer_to(self, key: Hashable) -> Any:
        """Waits for it."""
        return ray.get(_awaited(self._actor.await_answer.remote(key))[0])

    def forget(self, key: Hashable) -> None:
        """Frees an answer."""
        self._actor.forget.remote(key)

    def serve(self, job: Callable[[], object]) -> Iterator[Any]:
        """Yields the messages until `job` returns.

        The job runs in a thread, where Tune and Train leave the signals alone.
        """
        failures: list[BaseException] = []

        def work() -> None:
            try:
                job()
            except BaseException as error:
                failures.append(error)
            with suppress(DeskClosed, ray.exceptions.RayError):
                self.post(None)

        self._job = threading.Thread(target=work, daemon=True)
        self._job.start()
        while True:
            for batch in _awaited(self._actor.collect.remote()):
                for message in pickle.loads(batch):
                    if message is None:
                        if failures:
                            raise failures[0]
                        return
                    yield message

    def close(self) -> None:
        """Whoever uses the desk gets `DeskClosed`, and the job has a while to remove its actors."""
        ray.kill(self._actor)
        if self._job:
            self._job.join(WIND_DOWN_SECONDS)
            if self._job.is_alive():  # its next call after `ray.shutdown` would start a new Ray
                auto_init_hook.enable_auto_connect = False


def _awaited(call: ray.ObjectRef) -> Any:
    try:
        return ray.get(call)
    except ray.exceptions.RayActorError:
        raise DeskClosed("the actor that takes results to the driver is gone.") from None
