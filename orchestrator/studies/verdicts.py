"""From paired values to a verdict on a claim. Every study uses these rules, and no others."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import binomtest

from dsgd.statistics import margin, mean_and_error
from orchestrator.tables import counted

REPRODUCED, CONTRADICTED, INCONCLUSIVE = "reproduced", "contradicted", "inconclusive"
RISK = 0.05


@dataclass(frozen=True)
class Check:
    """One quantity, and the open range that a claim puts it in."""

    name: str
    mean: float
    error: float
    """Its standard error."""
    count: int
    unit: str
    """What the values are independent over: seeds, twins or repeats."""
    above: float = -math.inf
    below: float = math.inf

    def interval(self, risk: float = RISK) -> tuple[float, float]:
        half = margin(self.error, self.count, risk)
        return self.mean - half, self.mean + half

    def verdict_at(self, risk: float) -> str:
        low, high = self.interval(risk)
        if self.above < low and high < self.below:
            return REPRODUCED
        return CONTRADICTED if high < self.above or low > self.below else INCONCLUSIVE

    @property
    def verdict(self) -> str:
        return self.verdict_at(RISK)

    @property
    def shown(self) -> str:
        if not math.isfinite(self.mean):
            return "not finite" if self.count else "not run"
        return f"{self._figure()} ({counted(self.count, self.unit)})"

    def _figure(self) -> str:
        half = self.interval()[1] - self.mean
        return f"{self.mean:.3g}" + f" ± {half:.2g}" * (half > 0)

    @property
    def expected(self) -> str:
        if math.isinf(self.above) or math.isinf(self.below):
            return f"< {self.below:.3g}" if math.isinf(self.above) else f"> {self.above:.3g}"
        return f"{self.above:.3g} to {self.below:.3g}"


class Share(Check):
    """Of the units, with Clopper and Pearson's interval, which also holds at 0 and at 1."""

    def interval(self, risk: float = RISK) -> tuple[float, float]:
        if math.isnan(self.mean):
            return math.nan, math.nan
        found = binomtest(round(self.mean * self.count), self.count).proportion_ci(1 - risk)
        return float(found.low), float(found.high)

    def _figure(self) -> str:
        low, high = self.interval()
        return f"{self.mean:.3g}, from {low:.3g} to {high:.3g}"


class Exceptions(Check):
    """A count of the cases that break a claim about every case."""

    def interval(self, risk: float = RISK) -> tuple[float, float]:
        return self.mean, self.mean

    def verdict_at(self, risk: float) -> str:
        return INCONCLUSIVE if math.isnan(self.mean) else CONTRADICTED if self.mean else REPRODUCED

    @property
    def expected(self) -> str:
        return "0"


@dataclass(frozen=True)
class Finding:
    claim: str
    source: str
    checks: list[Check] = field(repr=False)
    note: str = ""
    protocol: str = ""
    is_partial: bool = False
    """Some of the study's runs failed or never ended, and might have gone against the claim."""

    @property
    def verdict(self) -> str:
        """All checks must hold. One that fails must do so at a risk divided among them all."""
        if any(c.verdict_at(RISK / len(self.checks)) == CONTRADICTED for c in self.checks):
            return CONTRADICTED
        holds = self.checks and all(check.verdict == REPRODUCED for check in self.checks)
        return REPRODUCED if holds and not self.is_partial else INCONCLUSIVE


class Missing(Exception):
    """The runs that a claim is about were left out, or did not end."""


def finding(
    claim: str, source: str, checks: Callable[[], Iterable[Check]], note: str = ""
) -> Finding:
    try:
        return Finding(claim, source, list(checks()), note)
    except Missing as missing:
        return Finding(claim, source, [], f"Not tested: {missing}.")


def mean_is(
    name: str,
    values: ArrayLike,
    *,
    above: float = -math.inf,
    below: float = math.inf,
    unit: str = "seed",
) -> Check:
    """One value that is not finite leaves the check open: dropping it would favour its arm."""
    sample = np.asarray(values, float)
    mean, error = mean_and_error(sample) if np.isfinite(sample).all() else (math.nan, math.nan)
    return Check(name, mean, error, len(sample), unit, above, below)


def share_positive(name: str, values: ArrayLike, *, above: float) -> Check:
    return Share(**vars(mean_is(name, _positive(values), above=above, unit="repeat")))


def none_positive(name: str, values: ArrayLike, unit: str = "repeat") -> Check:
    signs = _positive(values)
    return Exceptions(name, float(signs.sum()), 0.0, len(signs), unit, 0, 0)


def _positive(values: ArrayLike) -> np.ndarray:
    """1, 0 or NaN."""
    return np.sign(np.asarray(values, float)).clip(min=0)
