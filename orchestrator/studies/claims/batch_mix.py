"""What a fixed batch holds changes the losses' curvature, and the speed (Ma & Zhou 2020)."""

from collections.abc import Iterator

import pandas as pd

from orchestrator.reports.charts import Chart, lines, points
from orchestrator.studies.arms import (
    Arms,
    Measure,
    exceeds,
    mean_log_loss,
    of_last,
    of_metric,
    of_setting,
    steps,
)
from orchestrator.studies.verdicts import Check, Finding, Missing, finding

KIND = "data.batches"


def findings(arms: Arms) -> list[Finding]:
    def both(measure: Measure) -> list[pd.Series]:
        return [arms.where(KIND, kind).per_seed(measure) for kind in ("mixed", "single_class")]

    def speed() -> Iterator[Check]:
        mixed, single = both(mean_log_loss)
        yield exceeds("mean ln training loss, mixed − single-class", mixed, single)

    def conditioning() -> Iterator[Check]:
        mixed, single = both("incoherence/log_alpha")
        if not (mixed.any() or single.any()):
            raise Missing("no batch's loss is curved towards the last weights, so α is 1")
        yield exceeds("ln α, single-class − mixed", single, mixed)

    source = "Ma & Zhou, experiments"
    return [
        finding(
            "Single-class batches train faster",
            source,
            speed,
            "The paper states both claims, and by its theory they conflict. The loss is taken in "
            "eval mode, where BatchNorm has the statistics of both classes.",
        ),
        finding(
            "Mixed batches are better conditioned: their α is smaller",
            source,
            conditioning,
            "α is a proxy, from four checkpoints and the last weights.",
        ),
    ]


def _curves(arms: Arms) -> Chart:
    label = "training loss"
    data = arms.frame({"step": steps, label: of_metric("train/loss"), "batches": of_setting(KIND)})
    return lines(
        "training-loss", "The training loss", data, x="step", y=label, hue="batches", log_y=True
    )


def _constants(arms: Arms) -> Chart:
    shown = {"ε": "epsilon", "ln α": "log_alpha", "L": "L"}
    data = pd.concat(
        arms.frame(
            {"batches": of_setting(KIND), "estimate": of_last(f"incoherence/{name}")}
        ).assign(constant=symbol)
        for symbol, name in shown.items()
    )
    caption = "Minimizer incoherence ε, curvature incoherence α and smoothness L."
    return points(
        "incoherence",
        "The incoherence of the batches",
        data,
        x="batches",
        y="estimate",
        panel="constant",
        caption=caption,
    )


CHARTS = [_curves, _constants]
