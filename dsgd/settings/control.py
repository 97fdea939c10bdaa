"""The settings of consensus control, and the steps that they cover."""

from dataclasses import dataclass, replace
from typing import Self

from dsgd.errors import InputError
from dsgd.settings import rules
from dsgd.settings.section import Section, setting
from dsgd.settings.times import as_step, pinned

DEFAULT_SCALE = 0.5
TARGETS = rules.optional(rules.one_or_list(rules.POSITIVE, rules.optional(rules.POSITIVE)))


@dataclass(frozen=True, kw_only=True)
class ControlSettings(Section):
    prefix = "control."
    t_gamma: float | None = setting(
        None, rules.optional(rules.TIME), "Consensus control applies after this time. Null: never."
    )
    until: float | None = setting(
        None, rules.optional(rules.TIME), "And up to this one. Null: the end."
    )
    gamma: float | tuple[float | None, ...] | None = setting(
        None,
        replace(TARGETS, expects=f"{TARGETS.expects} (adaptive)"),
        "The target Γ: `consensus/distance_sq` is kept at or under Γ². A list gives one for each "
        "phase of the learning rate, with null for none. Null: adaptive.",
    )
    scale: float = setting(
        DEFAULT_SCALE,
        rules.POSITIVE,
        "The adaptive target is this × the average length of a worker's update, η‖G‖.",
    )
    peak_fraction: float | None = setting(
        None,
        rules.optional(rules.POSITIVE),
        "Instead, aim at this share of each phase's largest distance in an uncontrolled pilot run.",
    )
    rounds: int | None = setting(
        None,
        rules.optional(rules.whole(0, 10**6)),
        "Instead of a target, make this many extra rounds at each step of the window.",
    )
    distance: str = setting(
        "exact",
        rules.one_of("exact", "local"),
        "Judge by the `exact` distance, or by a safe estimate from neighbours alone (`local`).",
    )
    outside: str = setting(
        "gossip",
        rules.one_of("gossip", "average"),
        "Outside the window, workers `gossip` as usual or `average` exactly.",
    )
    max_rounds: int = setting(1000, rules.whole(1, 10**6), "The cap on one step's extra rounds.")

    def check(self) -> None:
        chosen = {
            "control.gamma": self.gamma is not None,
            "control.peak_fraction": self.peak_fraction is not None,
            "control.rounds": self.rounds is not None,
            "control.scale": self.scale != DEFAULT_SCALE,
        }
        if len(keys := [key for key, given in chosen.items() if given]) > 1:
            raise InputError(f"{keys[0]}: it and {keys[1]} each set the target. Keep one.")

    def check_against(self, steps: int, phases: int) -> None:
        if isinstance(self.gamma, tuple) and len(self.gamma) != phases:
            raise InputError(
                f"control.gamma: the list has length {len(self.gamma)}. Give one number, or one "
                f"for each phase of the learning rate, which has {phases}."
            )
        if self.t_gamma is not None and self.until is not None:
            start, end = as_step(self.t_gamma, steps), as_step(self.until, steps)
            if end < start:
                raise InputError(
                    f"control.until: step {end} is before control.t_gamma, step {start}. "
                    "A time up to 1 is a share of the run."
                )

    @property
    def is_on(self) -> bool:
        return self.t_gamma is not None

    @property
    def is_adaptive(self) -> bool:
        return self.gamma is None and self.peak_fraction is None and self.rounds is None

    def window(self, steps: int) -> range:
        """The controlled states: t_Γ < t ≤ until, where state t follows t updates."""
        if self.t_gamma is None:
            return range(0)
        end = steps if self.until is None else min(as_step(self.until, steps), steps)
        return range(as_step(self.t_gamma, steps) + 1, end + 1)

    def resolved(self, steps: int) -> Self:
        """The same window, with the times as steps."""
        t_gamma, until = (time and pinned(time, steps) for time in (self.t_gamma, self.until))
        return replace(self, t_gamma=t_gamma, until=until)
