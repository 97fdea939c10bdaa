"""Messages between actors, through Ray's object store and never through the driver."""

import threading
from collections.abc import Sequence
from typing import Any

import ray
from ray.actor import ActorHandle

from actors.slots import Notice, Slots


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
        self._slots, self._nodes = Slots(), dict[int, Any]()

    def send(self, peers: Sequence[int], number: int, payload: Any) -> None:
        # A lone number goes with the call itself.
        stored: Any = payload if isinstance(payload, float) else None
        for peer in peers:
            actor = self._actors[peer]
            notice = self._slots.write(actor, payload) if self._is_near(peer) else None
            if notice is None and stored is None:
                # Given as an argument, it is fetched to the peer's node before `deliver` runs.
                stored = ray.put(payload)
            actor.deliver.remote(self._rank, number, notice or stored)

    def receive(self, peer: int, number: int) -> Any:
        mail = self._mailbox.take(peer, number)
        return self._slots.read(peer, mail) if isinstance(mail, Notice) else mail

    def _is_near(self, peer: int) -> bool:
        for rank in {peer, self._rank} - self._nodes.keys():
            self._nodes[rank] = ray.get(self._actors[rank].node.remote())
        return self._nodes[peer] == self._nodes[self._rank]
