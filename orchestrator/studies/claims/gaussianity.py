"""The weight differences of twins are independent Gaussians (Zhu et al. 2022)."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from orchestrator.reports.charts import Chart, histogram, points
from orchestrator.reports.stored import StoredRun
from orchestrator.studies.arms import Arms, of_setting
from orchestrator.studies.verdicts import Check, Finding, Missing, finding, mean_is

GRAPH = "topology.name"
LABELS = {
    "worker_ks_distance": "KS distance",
    "excess_kurtosis": "excess kurtosis",
    "skewness": "skewness",
    "worker_correlation": "correlation of workers",
}


def findings(arms: Arms) -> list[Finding]:
    assumed = "Zhu et al., assumption of Theorem 1"
    shape = {"worker_ks_distance": 0.05, "excess_kurtosis": 1, "skewness": 0.5}
    given = "The intervals are conditional on one training set. " * (len(arms.values("seed")) == 1)
    return [
        finding(
            "The last layer's differences are Gaussian",
            "Zhu et al., their histogram",
            partial(_small, arms, shape),
            f"{given}The limits are ours. A Laplace distribution has a KS distance of 0.06, and "
            "an excess kurtosis of 3.",
        ),
        finding(
            "They are independent between workers",
            assumed,
            partial(_small, arms, {"worker_correlation": 0.1}),
            f"{given}The limit is ours.",
        ),
    ]


def _stored(run: StoredRun, name: str) -> np.ndarray:
    if run.status != "finished":
        raise Missing("a run diverged")
    if not (path := run.folder / "gaussian.npz").is_file():
        raise Missing("a run has no twin that differs from it")
    with np.load(path) as arrays:
        return arrays[name]


def _small(arms: Arms, limits: dict[str, float]) -> Iterator[Check]:
    """Twins of one seed are independent given its training set. Several seeds are the units."""
    for graph, own in arms.by(GRAPH):
        for name, limit in limits.items():
            values = [_stored(run, name) for run in own.runs]
            units = values[0] if len(values) == 1 else [twins.mean() for twins in values]
            yield mean_is(
                f"{graph}: {LABELS[name]}",
                units,
                above=-np.inf if name == "worker_ks_distance" else -limit,
                below=limit,
                unit="twin" if len(values) == 1 else "seed",
            )


def _histogram(log_y: bool, arms: Arms) -> Chart:
    label = "standardized difference"
    data = arms.frame({label: partial(_stored, name="values"), "topology": of_setting(GRAPH)})
    return histogram(
        "tails" if log_y else "histogram",
        "The last layer's differences" + ", on a log scale" * log_y,
        data,
        x=label,
        panel="topology",
        log_y=log_y,
        gaussian=True,
        caption="All twins together, each standardized on its own.",
    )


def _statistics(arms: Arms) -> Chart:
    data = pd.concat(
        arms.frame({"topology": of_setting(GRAPH), "value": partial(_stored, name=name)}).assign(
            statistic=LABELS[name]
        )
        for name in ("worker_ks_distance", "excess_kurtosis", "worker_correlation")
    )
    title, caption = "Distance from independent Gaussians", "Each dot is a twin. Gaussians give 0."
    return points(
        "statistics",
        title,
        data,
        x="topology",
        y="value",
        panel="statistic",
        reference=0,
        caption=caption,
    )


CHARTS = [partial(_histogram, False), partial(_histogram, True), _statistics]
