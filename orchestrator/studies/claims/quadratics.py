"""The rates and floors of Ma & Zhou 2020, where their constants are exact."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from orchestrator.reports.charts import Chart, boxes, lines
from orchestrator.studies.arms import Arms, difference, either_side, exceeds
from orchestrator.studies.verdicts import (
    Check,
    Finding,
    Missing,
    finding,
    mean_is,
    none_positive,
)

DISTANCE, SCHEMES = "solution/distance_sq", ("reshuffle", "incremental", "random")
APART, SHARED, FLAT = "incoherent", "one minimizer", "underdetermined"
ROUNDING = 1e-24
"""Squared distances below this are float64's rounding."""
SLACK = 1 + 1e-9


def findings(arms: Arms) -> list[Finding]:
    proved = "Ma & Zhou, theorems"
    return [
        *(
            finding(
                f"The bound for {scheme} holds in expectation",
                proved,
                partial(_holds, arms, scheme),
            )
            for scheme in SCHEMES
        ),
        finding(
            "With one minimizer, both permutations' bounds hold on every path",
            proved,
            partial(_on_every_path, arms),
        ),
        finding(
            "Reshuffling's rate and floor never exceed those of random draws",
            proved,
            partial(_never_worse, arms),
        ),
        finding(
            "A fixed order's floor can lie on either side of reshuffling's",
            proved,
            partial(_either_side, arms),
        ),
        finding(
            "On average, reshuffling also ends nearer the minimizer than random draws",
            "our test: bounds do not rank errors",
            partial(_nearer, arms),
        ),
        finding(
            "Without curvature, a permutation's path stays bounded and converges to one minimizer",
            proved,
            partial(_converges, arms),
            "From 0, the distance to every minimizer moves with that to the shortest, which is "
            "read at each evaluation.",
        ),
    ]


def _arm(arms: Arms, variant: str, scheme: str) -> Arms:
    return arms.where("variant", variant).where("data.sampling", scheme)


def _constant(own: Arms, name: str) -> pd.Series:
    return own.per_repeat(f"incoherence/{name}").iloc[:, -1]


def _with_bounds(own: Arms) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The squared distances and their bounds, by repeat and whole epoch."""
    settings, distances = own.runs[0].settings, own.per_repeat(DISTANCE)
    rates = settings["optimizer.lr"] * _constant(own, "L")
    if settings["batch_size"] != 1 or settings["optimizer.momentum"] or not np.allclose(rates, 1):
        raise Missing("the bounds need plain steps on one loss, at a rate of 1/L")
    losses = len(settings.get("data.args.centres") or ()) or settings["data.args.losses"]
    distances = distances.loc[:, distances.columns % losses == 0]
    if len(distances.columns) < 2:
        raise Missing("no evaluation lies at the end of an epoch")
    distances.columns = pd.Index(distances.columns // losses, name="epoch")
    rate, floor = (_constant(own, name).to_numpy()[:, None] for name in ("rate", "floor"))
    left = rate ** distances.columns.to_numpy()
    bounds = left * distances[[0]].to_numpy() + (1 - left) * floor
    return distances, pd.DataFrame(bounds, distances.index, distances.columns)


def _ratios(own: Arms) -> pd.DataFrame:
    distances, bounds = _with_bounds(own)
    return (distances / (bounds + ROUNDING)).iloc[:, 1:]


def _holds(arms: Arms, scheme: str) -> Iterator[Check]:
    for variant in (APART, SHARED):
        ratios = _ratios(_arm(arms, variant, scheme))
        worst = ratios.iloc[:, np.argmax(ratios.to_numpy().mean(0))]
        yield mean_is(
            f"{variant}: distance² ÷ bound, at its worst epoch", worst, below=1, unit="repeat"
        )


def _on_every_path(arms: Arms) -> Iterator[Check]:
    for scheme in SCHEMES[:2]:
        worst = _ratios(_arm(arms, SHARED, scheme)).max(axis=1, skipna=False)
        yield none_positive(f"{scheme}: paths above their bound", worst - SLACK)


def _never_worse(arms: Arms) -> Iterator[Check]:
    for name in ("rate", "floor"):
        ours, theirs = (_constant(_arm(arms, APART, s), name) for s in ("reshuffle", "random"))
        yield none_positive(
            f"problems where its {name} is larger", difference(ours, theirs * SLACK)
        )


def _either_side(arms: Arms) -> Iterator[Check]:
    fixed, reshuffled = (_constant(_arm(arms, APART, s), "floor") for s in SCHEMES[1::-1])
    return either_side("share of the problems where it", fixed, reshuffled)


def _settled(arms: Arms, scheme: str) -> pd.Series:
    """The mean squared distance over the second half of the run."""
    distances = _arm(arms, APART, scheme).per_repeat(DISTANCE)
    return distances.loc[:, distances.columns[-1] / 2 :].mean(axis=1, skipna=False)


def _nearer(arms: Arms) -> Iterator[Check]:
    random, reshuffle = (_settled(arms, scheme) for scheme in ("random", "reshuffle"))
    yield exceeds("distance², random − reshuffle", random, reshuffle, "repeat")


def _converges(arms: Arms) -> Iterator[Check]:
    for scheme in SCHEMES[:2]:
        distances = _arm(arms, FLAT, scheme).per_repeat(DISTANCE)
        growth = np.diff(distances, axis=1).max(1) - ROUNDING
        yield none_positive(f"{scheme}: paths whose distance ever grew", growth)
        left = distances.iloc[:, -1] / distances.iloc[:, 0]
        yield mean_is(f"{scheme}: distance², last ÷ first", left, below=1e-6, unit="repeat")


def _bounds_chart(arms: Arms) -> Chart:
    label, parts = "distance² to the minimizer", []
    for variant in (APART, SHARED):
        for scheme in SCHEMES:
            distances, bounds = _with_bounds(_arm(arms, variant, scheme))
            rows = distances.melt(value_name=label).assign(bound=bounds.melt()["value"])
            parts.append(rows.assign(sampling=scheme, problems=variant))
    return lines(
        "bounds",
        "Distances and their bounds",
        pd.concat(parts),
        x="epoch",
        y=label,
        hue="sampling",
        panel="problems",
        dashed="bound",
        log_y=True,
    )


def _floors_chart(arms: Arms) -> Chart:
    label, parts = "distance² to the minimizer", []
    for scheme in SCHEMES:
        floor = _constant(_arm(arms, APART, scheme), "floor")
        for name, values in {
            "measured": _settled(arms, scheme),
            "floor of the bound": floor,
        }.items():
            parts.append(pd.DataFrame({label: values, "quantity": name, "sampling": scheme}))
    caption = "Over the incoherent problems. Measured is the mean over the second half of the run."
    return boxes(
        "floors",
        "Where the schemes settle",
        pd.concat(parts),
        x="quantity",
        y=label,
        hue="sampling",
        caption=caption,
        log_y=True,
    )


def _flat_chart(arms: Arms) -> Chart:
    label = "distance² to the shortest minimizer"
    data = pd.concat(
        _arm(arms, FLAT, scheme).per_repeat(DISTANCE).melt(value_name=label).assign(sampling=scheme)
        for scheme in SCHEMES
    )
    return lines(
        "underdetermined",
        "Underdetermined least squares",
        data,
        x="step",
        y=label,
        hue="sampling",
        log_y=True,
    )


CHARTS = [_bounds_chart, _floors_chart, _flat_chart]
