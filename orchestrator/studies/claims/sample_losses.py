"""A trained network nearly minimizes each example's loss (Ma & Zhou 2020)."""

from collections.abc import Iterator

import pandas as pd

from orchestrator.reports.charts import Chart, histogram, lines
from orchestrator.reports.stored import StoredRun
from orchestrator.studies.arms import Arms, of_metric, steps
from orchestrator.studies.verdicts import Check, Finding, Missing, finding, mean_is

SMALL = 0.003


def findings(arms: Arms) -> list[Finding]:
    def checks() -> Iterator[Check]:
        shares = arms.per_seed(lambda run: float((_losses(run) < SMALL).mean()))
        yield mean_is(f"share of the losses below {SMALL}", shares, above=0.5)

    claim = f"After training, most examples' losses are below {SMALL}"
    return [finding(claim, "Ma & Zhou, experiments", checks)]


def _losses(run: StoredRun) -> pd.Series:
    if not (run.folder / "examples.csv").is_file():
        raise Missing("a run has no examples.csv")
    return run.table("examples")["loss"]


def _histogram(arms: Arms) -> Chart:
    label, caption = "loss of a training example", f"All seeds together. The line is at {SMALL}."
    data, title = arms.frame({label: _losses}), "The examples' losses after training"
    return histogram("losses", title, data, x=label, log_x=True, mark=SMALL, caption=caption)


def _curve(arms: Arms) -> Chart:
    data = arms.frame({"step": steps, "training loss": of_metric("train/loss")})
    return lines("training-loss", "The mean loss", data, x="step", y="training loss", log_y=True)


CHARTS = [_histogram, _curve]
