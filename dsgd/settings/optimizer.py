"""The optimizer's settings, and the learning rate that they give at each step."""

import math
from dataclasses import dataclass, replace
from typing import Self

from dsgd.errors import InputError
from dsgd.settings import rules
from dsgd.settings.section import Section, setting
from dsgd.settings.times import as_step, pinned

DEFAULT_MILESTONES = (0.4, 0.8)
DEFAULT_BETAS = (0.9, 0.999)


@dataclass(frozen=True, kw_only=True)
class OptimizerSettings(Section):
    prefix = "optimizer."
    name: str = setting("sgd", rules.one_of("sgd", "adam", "adamw"), "`sgd`, `adam` or `adamw`.")
    lr: float | None = setting(
        None,
        rules.optional(rules.number()),
        "The peak learning rate. Null: 0.1 for `sgd`, 0.001 for Adam.",
    )
    momentum: float = setting(0.0, rules.number(below=1), "For `sgd`.")
    nesterov: bool = setting(False, rules.FLAG, "For `sgd` with momentum.")
    betas: tuple[float, float] = setting(
        DEFAULT_BETAS, rules.list_of(rules.number(below=1), length=2), "For Adam."
    )
    eps: float = setting(1e-8, rules.POSITIVE, "For Adam.")
    weight_decay: float = setting(
        0.0, rules.number(), "Added to the gradient, or decoupled from it under `adamw`."
    )
    clip_norm: float | None = setting(
        None,
        rules.optional(rules.POSITIVE),
        "Scale each worker's gradient down to this norm (under `allreduce`, their mean).",
    )
    schedule: str = setting(
        "milestones",
        rules.one_of("milestones", "cosine", "constant"),
        "`milestones`, `cosine` (to 0 at the last step) or `constant`.",
    )
    milestones: tuple[float, ...] = setting(
        DEFAULT_MILESTONES, rules.list_of(rules.TIME), "Times at which the rate is divided by 10."
    )
    cosine_steps: int | None = setting(
        None,
        rules.optional(rules.whole(2)),
        "The cosine spans this many steps, and the rest keep its last rate. Null: the whole run.",
    )
    warmup: float = setting(0.0, rules.TIME, "The rate rises linearly until this time.")
    warmup_lr: float | None = setting(
        None, rules.optional(rules.number()), "Instead, the rate is this until `warmup`."
    )

    def check(self) -> None:
        if self.peak_lr > 1e38:
            raise InputError(f"optimizer.lr: {self.lr:g} is beyond float32. Use a smaller rate.")
        if self.name != "sgd" and self.momentum:
            raise InputError(
                f"optimizer.momentum: {self.name} has none. Set optimizer.betas, or optimizer=sgd."
            )
        if self.name == "sgd" and self.betas != DEFAULT_BETAS:
            raise InputError("optimizer.betas: sgd has none. Set optimizer.momentum, or use adam.")
        if self.warmup_lr is not None and not self.warmup:
            raise InputError("optimizer.warmup_lr: needs optimizer.warmup, the time when it ends.")
        if self.cosine_steps and self.schedule != "cosine":
            raise InputError("optimizer.cosine_steps: needs optimizer.schedule=cosine.")
        if self.nesterov and not self.momentum:
            raise InputError("optimizer.nesterov: needs sgd with optimizer.momentum above 0.")
        if self.schedule != "milestones" and self.milestones not in ((), DEFAULT_MILESTONES):
            raise InputError(
                f"optimizer.milestones: a {self.schedule} schedule has none. "
                "Set optimizer.milestones=[] or optimizer.schedule=milestones."
            )

    @property
    def peak_lr(self) -> float:
        if self.lr is not None:
            return self.lr
        return 0.1 if self.name == "sgd" else 0.001

    @property
    def is_plain(self) -> bool:
        """Then a step is the rate times the gradient."""
        return self.name == "sgd" and not (self.momentum or self.weight_decay or self.clip_norm)

    @property
    def drops(self) -> tuple[float, ...]:
        """The times at which the rate falls tenfold."""
        return self.milestones if self.schedule == "milestones" else ()

    @property
    def phases(self) -> int:
        """The stretches between drops of the rate."""
        return 1 + len(self.drops)

    def phase_at(self, step: int, steps: int) -> int:
        """That of the update from state `step` to state `step + 1`, counted from 0."""
        return sum(step >= as_step(time, steps) for time in self.drops)

    def lr_at(self, step: int, steps: int) -> float:
        """The rate of the update from state `step` to state `step + 1`, in a run of `steps`."""
        warmup = as_step(self.warmup, steps)
        if self.warmup_lr is not None and step < warmup:
            return self.warmup_lr
        lr = self.peak_lr * min(1.0, (step + 1) / max(warmup, 1))
        if self.schedule == "milestones":
            return lr / 10 ** self.phase_at(step, steps)
        span = self.cosine_steps or steps
        if self.schedule == "cosine" and (step := min(step, span - 1)) > warmup:
            return lr * (1 + math.cos(math.pi * (step - warmup) / (span - warmup))) / 2
        return lr

    def resolved(self, steps: int) -> Self:
        """The same schedule, with the rate stated and the times as steps."""
        return replace(
            self,
            lr=self.peak_lr,
            milestones=tuple(pinned(time, steps) for time in self.drops),
            warmup=pinned(self.warmup, steps),
        )
