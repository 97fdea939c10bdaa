"""Both permutations train faster than random draws, and alike (Ma & Zhou 2020)."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from orchestrator.reports.charts import Chart, lines, points
from orchestrator.studies.arms import (
    Arms,
    alike,
    difference,
    exceeds,
    mean_log_loss,
    of_metric,
    of_setting,
    steps,
)
from orchestrator.studies.verdicts import Check, Finding, finding

SCHEME = "data.sampling"
PERMUTATIONS = ("reshuffle", "incremental")
ADVANTAGE = "advantage in ln(training loss)"
CAPTION = "Each dot is one seed's mean ln(training loss) under random draws, less the scheme's."


def findings(arms: Arms) -> list[Finding]:
    def faster(scheme: str) -> Iterator[Check]:
        name = f"mean ln training loss, random − {scheme}"
        yield exceeds(name, speed(arms, "random"), speed(arms, scheme))

    def similar() -> Iterator[Check]:
        values = [speed(arms, scheme) for scheme in ("incremental", "reshuffle", "random")]
        name = "mean ln training loss, incremental − reshuffle"
        yield alike(name, values[0], values[1], far=values[2], scale=1)

    source = "Ma & Zhou, experiments"
    return [
        finding(
            "Reshuffling trains faster than random draws", source, partial(faster, "reshuffle")
        ),
        finding(
            "A fixed order trains faster than random draws",
            source,
            partial(faster, "incremental"),
            "The loss is taken in eval mode. A fixed order repeats its batches, so a model with "
            "BatchNorm can fit their statistics.",
        ),
        finding("Reshuffling and a fixed order train about as fast", source, similar),
    ]


def speed(arms: Arms, scheme: str) -> pd.Series:
    return arms.where(SCHEME, scheme).per_seed(mean_log_loss)


def advantages(arms: Arms) -> pd.DataFrame:
    return pd.concat(
        pd.DataFrame({ADVANTAGE: difference(speed(arms, "random"), speed(arms, scheme))}).assign(
            sampling=scheme
        )
        for scheme in PERMUTATIONS
    )


def loss_curves(arms: Arms, panel: str | None = None) -> Chart:
    """`panel` is a kind of setting that has a name, such as `topology`."""
    label = "training loss"
    columns = {"step": steps, label: of_metric("train/loss"), "sampling": of_setting(SCHEME)}
    data = arms.frame(columns | ({panel: of_setting(f"{panel}.name")} if panel else {}))
    return lines(
        "training-loss",
        "The training loss",
        data,
        x="step",
        y=label,
        hue="sampling",
        panel=panel,
        share_y=True,
        log_y=True,
    )


def _advantage(arms: Arms) -> Chart:
    title, caption = "The advantage over random draws", CAPTION
    return points(
        "advantage",
        title,
        advantages(arms),
        x="sampling",
        y=ADVANTAGE,
        caption=caption,
        reference=0,
    )


CHARTS = [loss_curves, _advantage]
