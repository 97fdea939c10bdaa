"""What twins measured, as text for people."""

import math
from typing import TYPE_CHECKING

from rich.table import Column, Table

from orchestrator.tables import counted, plain_table, stdout

if TYPE_CHECKING:
    from dsgd.theory.report import BoundsReport
    from orchestrator.runs import Run

MEASURES = {
    "stability/distributed": "distributed on-average ε²",
    "stability/consensus": "consensus model ε_c²",
    "stability/hypothesis": "hypothesis",
    "stability/gap": "twins' generalization gap",
}
GAUSSIAN = {
    "gaussian/skewness": "skewness",
    "gaussian/excess_kurtosis": "excess kurtosis",
    "gaussian/ks_distance": "KS distance",
    "gaussian/worker_ks_distance": "KS distance, each worker on its own scale",
    "gaussian/worker_correlation": "correlation between workers",
}
EXPRESSIONS = {
    "theorem1": "Theorem 1",
    "corollary2": "Corollary 2",
    "lemma3": "Lemma 3",
    "lemma3_tight": "Lemma 3, tighter",
    "theorem4": "Theorem 4",
    "corollary5": "Corollary 5",
}


def print_stability(run: "Run") -> None:
    assert run.twins is not None
    twins, drawn = len(run.twins.at()["twin"]), run.metrics["stability/drawn"]
    title = f"stability, {counted(twins, 'twin')}"
    if drawn < twins:
        title += f" ({twins - drawn:,} never drew their example)"
    stdout.print(_means(title, MEASURES, run))
    if run.gaussian and not len(run.gaussian.values):
        stdout.print(f"No twin differs in layer {run.gaussian.layer}: no Gaussian check.\n")
    elif run.gaussian:
        stdout.print(_means(f"differences in layer {run.gaussian.layer}", GAUSSIAN, run))
    if run.bounds:
        _print_bounds(run.bounds)


def _table(title: str, *columns: str) -> Table:
    right = (Column(name, justify="right") for name in columns)
    return plain_table(title, *right)


def _means(title: str, labels: dict[str, str], run: "Run") -> Table:
    table = _table(title, "mean", "standard error")
    for key, label in labels.items():
        table.add_row(label, _number(run.metrics[key], 4), _number(run.metrics[f"{key}_se"], 2))
    return table


def _print_bounds(report: "BoundsReport") -> None:
    table = _table("Zhu et al. 2022", "for", "expression", "measured", "failed conditions", "")
    for row in report.expressions:
        table.add_row(
            EXPRESSIONS[row.name],
            "gap" if row.metric == "stability/gap" else "ε²",
            _number(row.value, 3),
            _number(row.measured, 3),
            str(len(row.failed)),
            "exceeded" * row.exceeded,
        )
    stdout.print(table)
    stdout.print(report.caveat)
    failed = plain_table("failed condition", "this run has")
    for condition in report.conditions:
        if not condition.holds:
            failed.add_row(condition.assumed, condition.found)
    if failed.rows:
        stdout.print(failed)


def _number(value: float, digits: int) -> str:
    return "undefined" if math.isnan(value) else f"{value:.{digits}g}"
