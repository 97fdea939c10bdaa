"""The settings of twin runs, and of what is computed from them."""

from dataclasses import dataclass
from typing import Literal

from dsgd.errors import InputError
from dsgd.settings import rules
from dsgd.settings.section import Section, setting

MAX_TWINS = 10_000


@dataclass(frozen=True, kw_only=True)
class StabilitySettings(Section):
    prefix = "stability."
    twins: int = setting(
        0,
        rules.whole(0, MAX_TWINS),
        "Twin runs, up to 10,000. Each has one training example replaced.",
    )
    seed: int | None = setting(
        None,
        rules.optional(rules.SEED),
        "Fixes which examples are replaced, and by which. Null: `seed`.",
    )
    replacement: str = setting(
        "held_out",
        rules.one_of("held_out", "itself"),
        "A `held_out` example, or the example `itself`: a check that must give exactly 0.",
    )
    bounds: bool = setting(
        False,
        rules.FLAG,
        "Log the expressions of Zhu et al. 2022, their constants and their failed conditions.",
    )
    gradient_examples: int | None = setting(
        1024,
        rules.optional(rules.whole(2)),
        "The bounds take single examples' gradients on this many. Null: all.",
    )
    gaussian: bool | str = setting(
        False,
        rules.flag_or(rules.text("the name of a layer or parameter")),
        "Check how Gaussian the weight differences are, in the named layer. True: the last one.",
    )
    memory_gb: float | Literal["auto"] = setting(
        "auto",
        rules.auto_or(rules.number()),
        "Waiting twins may take this much, and the rest wait on disk. `auto`: what the run leaves "
        "of half the machine's memory.",
    )
    folder: str | None = setting(
        None,
        rules.optional(rules.PATH),
        "Where they wait, on each node. Null: `$TMPDIR`, or else `/var/tmp`.",
    )

    def check(self) -> None:
        itself = self.replacement == "itself"
        asked = (
            ("bounds", self.bounds, 2),
            ("gaussian", self.gaussian, 1),
            ("replacement", itself, 1),
        )
        for key, wanted, least in asked:
            if wanted and self.twins < least:
                raise InputError(
                    f"stability.{key}: it is measured on twins, and needs at least {least}. "
                    "Set stability.twins=8, for example."
                )
