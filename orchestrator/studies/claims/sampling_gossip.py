"""Whether reshuffling's advantage survives on sparse graphs. Neither paper asks."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from orchestrator.reports.charts import Chart, points
from orchestrator.studies.arms import Arms, difference, exceeds
from orchestrator.studies.claims.sampling import ADVANTAGE, CAPTION, advantages, loss_curves, speed
from orchestrator.studies.verdicts import Check, Finding, finding

GRAPH = "topology.name"


def findings(arms: Arms) -> list[Finding]:
    def survives(scheme: str) -> Iterator[Check]:
        for graph, own in arms.by(GRAPH):
            name = f"{graph}: mean ln training loss, random − {scheme}"
            yield exceeds(name, speed(own, "random"), speed(own, scheme))

    def keeps_half() -> Iterator[Check]:
        ring, complete = (
            difference(speed(own, "random"), speed(own, "reshuffle"))
            for own in (arms.where(GRAPH, "ring"), arms.where(GRAPH, "complete"))
        )
        yield exceeds("the complete graph's advantage", complete, 0 * complete)
        yield exceeds("the ring's advantage − half of that", ring, complete / 2)

    source = "our extension of Ma & Zhou"
    return [
        finding(
            "Reshuffling beats random draws on every graph", source, partial(survives, "reshuffle")
        ),
        finding(
            "A fixed order beats random draws on every graph",
            source,
            partial(survives, "incremental"),
        ),
        finding("The ring keeps more than half of reshuffling's advantage", source, keeps_half),
    ]


def _advantage(arms: Arms) -> Chart:
    data = pd.concat(advantages(own).assign(topology=graph) for graph, own in arms.by(GRAPH))
    title, caption = "The advantage over random draws", CAPTION
    return points(
        "advantage",
        title,
        data,
        x="topology",
        y=ADVANTAGE,
        hue="sampling",
        caption=caption,
        reference=0,
    )


def _curves(arms: Arms) -> Chart:
    return loss_curves((graph, own, "train/loss") for graph, own in arms.by(GRAPH))


CHARTS = [_advantage, _curves]
