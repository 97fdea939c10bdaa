"""Both permutations train faster than random draws, and alike (Ma & Zhou 2020)."""

from collections.abc import Callable, Iterable, Iterator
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
LOSSES = {"batches/loss": "the steps' own loss", "train/loss": "the loss in eval mode"}
WHY_TWO = (
    "The paper does not say which loss it plots. A fixed order repeats its batches, so a model "
    "with BatchNorm can fit their statistics, which lowers only the steps' own loss."
)


def findings(arms: Arms) -> list[Finding]:
    def faster(scheme: str, metric: str) -> Iterator[Check]:
        name = f"mean ln loss, random − {scheme}"
        yield exceeds(name, speed(arms, "random", metric), speed(arms, scheme, metric))

    def similar(metric: str) -> Iterator[Check]:
        first, second, far = (speed(arms, s, metric) for s in (*PERMUTATIONS[::-1], "random"))
        yield alike("mean ln loss, incremental − reshuffle", first, second, far, scale=1)

    claims: list[tuple[str, Callable[[str], Iterator[Check]], str]] = [
        ("reshuffling trains faster than random draws", partial(faster, "reshuffle"), ""),
        ("a fixed order trains faster than random draws", partial(faster, "incremental"), WHY_TWO),
        ("reshuffling and a fixed order train about as fast", similar, ""),
    ]
    return [
        finding(f"By {loss}, {claim}", "Ma & Zhou, experiments", partial(checks, metric), note)
        for metric, loss in LOSSES.items()
        for claim, checks, note in claims
    ]


def speed(arms: Arms, scheme: str, metric: str = "train/loss") -> pd.Series:
    return arms.where(SCHEME, scheme).per_seed(partial(mean_log_loss, metric=metric))


def advantages(arms: Arms, metric: str = "train/loss") -> pd.DataFrame:
    random = speed(arms, "random", metric)
    return pd.concat(
        pd.DataFrame({ADVANTAGE: difference(random, speed(arms, s, metric)), "sampling": s})
        for s in PERMUTATIONS
    )


def loss_curves(panels: Iterable[tuple[str, Arms, str]]) -> Chart:
    """A panel for each title, with those runs' metric."""
    label = "training loss"
    data = pd.concat(
        arms.frame({"step": steps, label: of_metric(metric), "sampling": of_setting(SCHEME)})
        .assign(panel=title)
        .query("step > 0")
        for title, arms, metric in panels
    )
    return lines(
        "training-loss",
        "The training loss",
        data,
        x="step",
        y=label,
        hue="sampling",
        panel="panel",
        share_y=True,
        log_y=True,
    )


def _curves(arms: Arms) -> Chart:
    return loss_curves((loss, arms, metric) for metric, loss in LOSSES.items())


def _advantage(arms: Arms) -> Chart:
    data = pd.concat(advantages(arms, metric).assign(loss=loss) for metric, loss in LOSSES.items())
    title = "The advantage over random draws"
    return points(
        "advantage",
        title,
        data,
        x="sampling",
        y=ADVANTAGE,
        panel="loss",
        caption=CAPTION,
        reference=0,
    )


CHARTS = [_curves, _advantage]
