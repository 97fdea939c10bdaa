"""Sparser graphs generalize worse and are less stable (Zhu et al. 2022)."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby, pairwise

import numpy as np
import pandas as pd

from dsgd.settings.times import as_step
from orchestrator.reports.charts import Chart, lines, points
from orchestrator.reports.stored import StoredRun
from orchestrator.studies.arms import (
    Arms,
    Measure,
    alike,
    curve,
    difference,
    exceeds,
    log_of,
    of_metric,
    of_setting,
    setting,
    steps,
)
from orchestrator.studies.verdicts import Check, Finding, Missing, finding
from orchestrator.studies.zhu import CELL_KEYS, cell_name

GAP, STABILITY, GRAPH = "generalization/gap", "stability/distributed", "topology.name"
GRAPHS = ("complete", "exponential", "grid", "ring")
EARLY = 0.2
"""The share of a run that counts as early: half of the first phase."""


def findings(arms: Arms) -> list[Finding]:
    seen, proved = "Zhu et al., experiments", "Zhu et al., Theorem 1"
    order = "complete ≈ exponential < grid < ring"
    return [
        finding(f"The generalization gap orders {order}", seen, partial(_order, arms, _last_gap)),
        finding(
            "That order also holds at equal training loss",
            "our test of that claim",
            partial(_order, arms, _gap_at_equal_loss),
            "Each seed is compared at the lowest training loss that all its graphs reach.",
        ),
        finding(
            "The ring's gap exceeds the complete graph's by more with more workers",
            seen,
            partial(_widens, arms, "workers"),
        ),
        finding(
            "It does so by more for VGG-11 than for ResNet-18",
            seen,
            partial(_widens, arms, "model.name", ("resnet18", "vgg11")),
        ),
        finding(
            "Early on, the complete graph has the largest gap",
            seen,
            partial(_early, arms),
            "The gap is averaged over the evaluations in the first fifth of the run.",
        ),
        finding(
            "The workers' stability ε² orders complete < exponential < grid < ring",
            proved,
            partial(_stability, arms, log_of(STABILITY), "ε²"),
        ),
        finding(
            "It has that order before the rate first drops",
            "Zhu et al., Corollary 2",
            partial(_stability, arms, _before_the_drop, "ε²"),
            "The corollary assumes a constant rate. A small one lets any graph reach consensus.",
        ),
        finding(
            "The consensus model's stability ε_c² has that order at the end",
            "our test: the gap depends on ε_c²",
            partial(_stability, arms, log_of("stability/consensus"), "ε_c²"),
        ),
    ]


def _cells(arms: Arms, without: str = "") -> Iterator[tuple[str, Arms]]:
    """The runs of each model, data set and worker count."""
    if not arms.runs:
        raise Missing("no run has ended")
    varied = [key for key in CELL_KEYS if len(arms.values(key)) > 1 or key == "workers"]

    def name(run: StoredRun) -> str:
        return cell_name({key: setting(run, key) for key in varied if key != without})

    places = list(dict.fromkeys(map(name, arms.runs)))
    ordered = sorted(arms.runs, key=lambda run: places.index(name(run)))
    return ((label, Arms(list(runs))) for label, runs in groupby(ordered, name))


def _by_graph(cell: Arms, measure: Measure) -> dict[str, pd.Series]:
    return {graph: cell.where(GRAPH, graph).per_seed(measure) for graph in GRAPHS}


def _last_gap(cell: Arms) -> Measure:
    return GAP


def _gap_at_equal_loss(cell: Arms) -> Measure:
    def gap(run: StoredRun) -> float:
        peers = cell.where("seed", run.seed).runs
        target = max(np.log(curve(peer, "train/loss")).min() for peer in peers)
        losses, gaps = np.log(curve(run, "train/loss")).to_numpy(), curve(run, GAP).to_numpy()
        reached = int(np.argmax(losses <= target))
        around = [reached, max(reached - 1, 0)]
        return float(np.interp(target, losses[around], gaps[around]))

    return lambda run: gap(run) if "diverged" not in _statuses(cell, run.seed) else np.nan


def _statuses(cell: Arms, seed: int) -> set[str]:
    return {run.status for run in cell.where("seed", seed).runs}


def _order(arms: Arms, measure_in: Callable[[Arms], Measure]) -> Iterator[Check]:
    for name, cell in _cells(arms):
        gaps = _by_graph(cell, measure_in(cell))
        close = gaps["exponential"], gaps["complete"], gaps["grid"], gaps["complete"].mean()
        yield alike(f"{name}: exponential − complete", *close)
        for denser, sparser in [("complete", "grid"), *pairwise(GRAPHS[1:])]:
            yield exceeds(f"{name}: {sparser} − {denser}", gaps[sparser], gaps[denser])


def _widens(arms: Arms, key: str, values: tuple[str, ...] = ()) -> Iterator[Check]:
    for name, cell in _cells(arms, without=key):
        parts = [(v, cell.where(key, v)) for v in values] or cell.along(key)
        spreads = {}
        for value, part in parts:
            ring, complete = (part.where(GRAPH, g).per_seed(GAP) for g in ("ring", "complete"))
            spreads[value] = difference(ring, complete)
        for low, high in pairwise(spreads):
            label = f"{name}: " * bool(name) + f"ring − complete, at {high} less at {low}"
            yield exceeds(label, spreads[high], spreads[low])


def _early(arms: Arms) -> Iterator[Check]:
    def early_gap(run: StoredRun) -> float:
        gaps = curve(run, GAP).loc[1 : EARLY * run.settings["steps"]]
        if gaps.empty:
            raise Missing("no evaluation lies in the first fifth of the run")
        return float(gaps.mean())

    for name, cell in _cells(arms):
        gaps = _by_graph(cell, early_gap)
        for graph in GRAPHS[1:]:
            yield exceeds(f"{name}: complete − {graph}", gaps["complete"], gaps[graph])


def _before_the_drop(run: StoredRun) -> float:
    """ln ε² at the last evaluation of the first phase."""
    total = run.settings["steps"]
    drop = min(
        (as_step(time, total) for time in run.settings["optimizer.milestones"]), default=total
    )
    return float(np.log(curve(run, STABILITY).loc[:drop].iloc[-1]))


def _stability(arms: Arms, measure: Measure, symbol: str) -> Iterator[Check]:
    for name, cell in _cells(arms):
        logs = _by_graph(cell, measure)
        for denser, sparser in pairwise(GRAPHS):
            label = f"{name}: ln {symbol}, {sparser} − {denser}"
            yield exceeds(label, logs[sparser], logs[denser])


def _curves(name: str, title: str, label: str, metric: str, log_y: bool, arms: Arms) -> Chart:
    columns = {"step": steps, label: of_metric(metric), "topology": of_setting(GRAPH)}
    data = pd.concat(cell.frame(columns).assign(setting=name) for name, cell in _cells(arms))
    data = data[data["step"] > 0] if log_y else data
    return lines(name, title, data, x="step", y=label, hue="topology", panel="setting", log_y=log_y)


def _against_complete(
    name: str, title: str, label: str, measures: dict[str, Callable[[Arms], Measure]], arms: Arms
) -> Chart:
    parts = []
    for panel, measure_in in measures.items():
        for cell_label, cell in _cells(arms):
            values = _by_graph(cell, measure_in(cell))
            for graph in GRAPHS[1:]:
                rows = {label: difference(values[graph], values["complete"]), "topology": graph}
                parts.append(pd.DataFrame(rows).assign(setting=cell_label, measure=panel))
    caption = "Each dot is one seed's difference from the complete graph."
    return points(
        name,
        title,
        pd.concat(parts),
        x="setting",
        y=label,
        hue="topology",
        panel="measure",
        reference=0,
        caption=caption,
    )


CHARTS = [
    partial(_curves, "gap", "The generalization gap", "validation − training loss", GAP, False),
    partial(
        _against_complete,
        "gap-differences",
        "The gap, against the complete graph's",
        "gap − the complete graph's",
        {"at the last step": _last_gap, "at equal training loss": _gap_at_equal_loss},
    ),
    partial(_curves, "training-loss", "The training loss", "training loss", "train/loss", True),
    partial(_curves, "stability", "The workers' stability", "ε²", STABILITY, True),
    partial(
        _against_complete,
        "stability-differences",
        "Stability, against the complete graph's",
        "ln(ε² ÷ the complete graph's)",
        {
            "workers, before the rate drops": lambda _: _before_the_drop,
            "workers, at the end": lambda _: log_of(STABILITY),
            "mean model, at the end": lambda _: log_of("stability/consensus"),
        },
    ),
]
