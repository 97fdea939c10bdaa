"""Noise makes the losses incoherent, and reshuffling copes best (Ma & Zhou 2020)."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd

from orchestrator.reports.charts import Chart, boxes, lines
from orchestrator.studies.arms import Arms, either_side, exceeds
from orchestrator.studies.verdicts import (
    Check,
    Finding,
    Missing,
    finding,
    none_positive,
    share_positive,
)

NOISE, ERROR, LOSS = "data.args.noise_variance", "solution/error", "train/loss"
SCHEMES = ("reshuffle", "incremental", "random")
RECOVERED = 1e-3


def findings(arms: Arms) -> list[Finding]:
    source = "Ma & Zhou, experiments"
    return [
        finding(
            "A rate of 0.1 converges on single examples",
            "Ma & Zhou, protocol",
            partial(_single_examples, arms),
            "A single loss has L ≈ ‖a‖², about the dimension. The other arms use batches.",
        ),
        finding(
            "Without noise, every scheme recovers the signal", source, partial(_recovers, arms)
        ),
        finding(
            "Without noise, both permutations are faster than random draws",
            source,
            partial(_faster, arms),
        ),
        finding(
            "Noise raises the minimizer incoherence ε",
            source,
            partial(_grows, arms, "incoherence/epsilon", "ε"),
        ),
        finding("Noise raises the final error", source, partial(_grows, arms, ERROR, "error")),
        finding(
            "With noise, reshuffling ends at a lower loss than random draws",
            source,
            partial(_lower, arms, LOSS, "loss"),
        ),
        finding(
            "With noise, reshuffling ends at a lower error than random draws",
            source,
            partial(_lower, arms, ERROR, "error"),
        ),
        finding(
            "With noise, a fixed order can end on either side of reshuffling",
            source,
            partial(_either_side, arms),
        ),
    ]


def _curves(arms: Arms, scheme: str, noise: float, metric: str) -> pd.DataFrame:
    return arms.where("variant", scheme).where(NOISE, noise).per_repeat(metric)


def _last(arms: Arms, scheme: str, noise: float, metric: str) -> pd.Series:
    return _curves(arms, scheme, noise, metric).iloc[:, -1]


def _levels(arms: Arms) -> list[float]:
    return sorted(arms.where("variant", *SCHEMES).values(NOISE))


def _noisy(arms: Arms) -> list[float]:
    if not (levels := [level for level in _levels(arms) if level]):
        raise Missing("it needs runs with noise")
    return levels


def _single_examples(arms: Arms) -> Iterator[Check]:
    own = arms.where("variant", "single examples")
    if own.values("optimizer.lr") != [0.1]:
        raise Missing("the rate is not 0.1")
    diverged = [run.status == "diverged" for run in own.runs]
    yield none_positive("runs that diverged", diverged, "run")
    if not any(diverged):
        errors = own.per_repeat(ERROR)
        yield exceeds("error, first − last", errors.iloc[:, 0], errors.iloc[:, -1], "repeat")


def _recovers(arms: Arms) -> Iterator[Check]:
    for scheme in SCHEMES:
        margins = RECOVERED - _last(arms, scheme, 0, ERROR)
        name = f"{scheme}: share of the errors below {RECOVERED}"
        yield share_positive(name, margins, above=0.9)


def _faster(arms: Arms) -> Iterator[Check]:
    logs = {s: np.log(_curves(arms, s, 0, ERROR)).mean(axis=1, skipna=False) for s in SCHEMES}
    for scheme in SCHEMES[:2]:
        yield exceeds(f"mean ln error, random − {scheme}", logs["random"], logs[scheme], "repeat")


def _grows(arms: Arms, metric: str, name: str) -> Iterator[Check]:
    levels = [level for level, _ in arms.where("variant", "reshuffle").along(NOISE)]
    for low, high in pairwise(levels):
        more, less = (_last(arms, "reshuffle", level, metric) for level in (high, low))
        yield exceeds(f"{name}, at σ² = {high} less at {low}", more, less, "repeat")


def _lower(arms: Arms, metric: str, name: str) -> Iterator[Check]:
    for level in _noisy(arms):
        random, reshuffle = (_last(arms, s, level, metric) for s in ("random", "reshuffle"))
        yield exceeds(f"σ² = {level}: {name}, random − reshuffle", random, reshuffle, "repeat")


def _either_side(arms: Arms) -> Iterator[Check]:
    for level in _noisy(arms):
        fixed, reshuffled = (_last(arms, scheme, level, ERROR) for scheme in SCHEMES[1::-1])
        yield from either_side(f"σ² = {level}: share where its error", fixed, reshuffled)


def _boxes(name: str, metric: str, label: str, arms: Arms) -> Chart:
    axis = "noise variance σ²"
    data = pd.concat(
        pd.DataFrame(
            {label: _last(arms, scheme, level, metric), axis: str(level), "sampling": scheme}
        )
        for level in _levels(arms)
        for scheme in SCHEMES
    )
    fixed = data[data["sampling"] == "incremental"].groupby(axis, sort=False)[label]
    ends = (f"{own.min():.3g} and {own.max():.3g} at σ² = {level}" for level, own in fixed)
    caption = f"Over the repeats. The best and worst of incremental are {'; '.join(ends)}."
    return boxes(name, f"The {label}", data, x=axis, y=label, hue="sampling", caption=caption)


def _over_time(name: str, metric: str, label: str, noisy: bool, arms: Arms) -> Chart:
    level = _noisy(arms)[-1] if noisy else 0
    data = pd.concat(
        _curves(arms, scheme, level, metric).melt(value_name=label).assign(sampling=scheme)
        for scheme in SCHEMES
    )
    data = data[data["step"] > 0] if noisy else data  # the start would dwarf the differences
    title = f"The {label} at σ² = {level}"
    return lines(name, title, data, x="step", y=label, hue="sampling", log_y=not noisy)


CHARTS = [
    partial(_boxes, "final-error", ERROR, "final relative error"),
    partial(_boxes, "final-loss", LOSS, "final training loss"),
    partial(_over_time, "loss-with-noise", LOSS, "training loss", True),
    partial(_over_time, "error-without-noise", ERROR, "relative error", False),
]
