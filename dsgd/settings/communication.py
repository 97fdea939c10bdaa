"""The update rule, when it gossips, what goes wrong on the way, and what that would cost."""

from dataclasses import dataclass
from typing import Any, Literal

from dsgd.errors import InputError
from dsgd.lookup import Source
from dsgd.settings import rules
from dsgd.settings.section import Section, setting


@dataclass(frozen=True, kw_only=True)
class AlgorithmSettings(Section):
    prefix = "algorithm."
    name: Source = setting(
        "awc", rules.source("algorithm"), "A built-in update rule, or a class of your own."
    )
    args: dict[str, Any] = setting({}, rules.mapping(), "Its arguments.")
    local_steps: int = setting(1, rules.whole(1), "Gossip only in every so-manyth step.")
    rounds: int = setting(1, rules.whole(1, 10**4), "The rounds of a step that gossips.")
    average_every: int | None = setting(
        None,
        rules.optional(rules.whole(1)),
        "Every so many steps, average over all workers in place of gossip.",
    )

    def turns_at(self, step: int) -> range:
        """The rounds of the update from that state, numbered through the run."""
        first = step // self.local_steps * self.rounds
        return range(first, first + self.rounds * ((step + 1) % self.local_steps == 0))

    @property
    def scheduled(self) -> list[str]:
        """The keys that depart from one round in each step."""
        plain = {"local_steps": 1, "rounds": 1, "average_every": None}
        return [self.prefix + key for key, value in plain.items() if getattr(self, key) != value]


@dataclass(frozen=True, kw_only=True)
class FaultSettings(Section):
    prefix = "faults."
    link_loss: float = setting(
        0.0, rules.number(below=1), "The chance that a link is down, both ways, for one round."
    )
    absence: float = setting(
        0.0, rules.number(below=1), "The chance that a worker neither trains nor gossips in a step."
    )

    @property
    def active(self) -> list[str]:
        """The keys that are not 0."""
        return [self.prefix + key for key, chance in self.to_dict().items() if chance]


@dataclass(frozen=True, kw_only=True)
class NetworkSettings(Section):
    """Only priced: nothing is slowed down."""

    prefix = "network."
    gbps: float = setting(
        1.0,
        rules.POSITIVE,
        "For `network/seconds`: each worker's bandwidth, each way, in gigabits/s.",
    )
    latency_ms: float = setting(1.0, rules.number(), "The delay of one message.")
    step_ms: float | Literal["auto"] = setting(
        "auto",
        rules.auto_or(rules.number()),
        "What one worker's step takes to compute. `auto`: estimated from its operations.",
    )
    target: float | None = setting(
        None,
        rules.optional(rules.POSITIVE),
        "Also log the time to this `val/accuracy`, or to this `val/loss` if there is no accuracy.",
    )

    def check_as_accuracy(self) -> None:
        if (self.target or 0) > 1:
            raise InputError(
                f"network.target: an accuracy is at most 1, got {self.target:g}. Write 95% as 0.95."
            )
