"""Messages between actors, through Ray's object store and never through the driver."""

import threading
from collections.abc import Sequence
from typing import Any

import ray
from ray.actor import ActorHandle


class Mailbox:
    """Filled by the actor's mail thread while its training thread computes."""

    def __init__(self) -> None:
        self._messages: dict[tuple[int, int], Any] = {}
        self._arrival = threading.Condition()

    def put(self, sender: int, number: int, payload: Any) -> None:
        with self._arrival:
            self._messages[sender, number] = payload
            self._arrival.notify()

    def take(self, sender: int, number: int) -> Any:
        with self._arrival:
            self._arrival.wait_for(lambda: (sender, number) in self._messages)
            return self._messages.pop((sender, number))


class ObjectStoreTransport:
    def __init__(self, rank: int, actors: Sequence[ActorHandle], mailbox: Mailbox) -> None:
        self._rank, self._actors, self._mailbox = rank, actors, mailbox

    def send(self, peers: Sequence[int], number: int, payload: Any) -> None:
        # Given as an argument, the object is fetched to each peer's node before `deliver` runs.
        # A lone number goes with the call itself.
        stored = payload if isinstance(payload, float) else ray.put(payload)
        for peer in peers:
            self._actors[peer].deliver.remote(self._rank, number, stored)

    def receive(self, peer: int, number: int) -> Any:
        return self._mailbox.take(peer, number)
