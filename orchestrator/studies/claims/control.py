"""Consensus control helps, and most when it is early (Zhu et al. 2022, Kong et al. 2021)."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from orchestrator.reports.charts import Chart, lines, points
from orchestrator.reports.stored import StoredRun
from orchestrator.studies.arms import (
    Arms,
    Measure,
    difference,
    exceeds,
    log_of,
    of_metric,
    steps,
)
from orchestrator.studies.verdicts import Check, Finding, Missing, finding, mean_is

MEASURES: dict[str, Measure] = {
    "ln ε²": log_of("stability/distributed"),
    "ln ε² of the mean model": log_of("stability/consensus"),
    "gap": "generalization/gap",
}
PHASES = ("phase 1", "phase 2", "phase 3")
T_GAMMA = "start, as a share of the run"


def findings(arms: Arms) -> list[Finding]:
    derived = "Zhu et al., Corollary 5"
    aims = {"ln ε²": "stability", "gap": "generalization"}
    return [
        *(
            finding(f"Control from the start improves {aim}", derived, partial(_helps, arms, name))
            for name, aim in aims.items()
        ),
        *(
            finding(
                f"The earlier control begins, the better the {aim}",
                derived,
                partial(_slope, arms, name),
            )
            for name, aim in aims.items()
        ),
        *(
            finding(
                f"At equal bytes, early-only control gives better {aim} than late-only",
                "our test of their advice",
                partial(_early_or_late, arms, name),
                "Corollary 5 assumes control to the end, so it does not imply this.",
            )
            for name, aim in aims.items()
        ),
        finding(
            "Of the three phases, gossip in the first costs the most accuracy",
            "Kong et al.",
            partial(_first_phase, arms),
        ),
    ]


def _variant(arms: Arms, name: str, measure: Measure) -> pd.Series:
    return arms.where("variant", name).per_seed(measure)


def _starts(arms: Arms) -> dict[float, Arms]:
    """The runs that are controlled to the end, by t_Γ as a share."""
    own = arms.where("variant", "to the end")
    return {_share(part.runs[0]): part for _, part in own.along("control.t_gamma")}


def _share(run: StoredRun) -> float:
    time = run.settings["control.t_gamma"]
    return time / run.settings["steps"] if time > 1 else time


def _helps(arms: Arms, name: str) -> Iterator[Check]:
    controlled = arms.where("variant", "to the end").where("control.t_gamma", 0)
    free = _variant(arms, "uncontrolled", MEASURES[name])
    yield exceeds(f"{name}, uncontrolled − t_Γ = 0", free, controlled.per_seed(MEASURES[name]))


def _slope(arms: Arms, name: str) -> Iterator[Check]:
    values = {share: own.per_seed(MEASURES[name]) for share, own in _starts(arms).items()}
    table = pd.concat(values, axis=1, join="inner")
    centred = table.columns.to_numpy(float) - np.mean(list(values))
    yield mean_is(
        f"slope of {name} on t_Γ/T", table.to_numpy() @ centred / (centred @ centred), above=0
    )


def _early_or_late(arms: Arms, name: str) -> Iterator[Check]:
    windows = "late only", "early only"
    sent = [_variant(arms, window, "gossip/bytes").max() for window in windows]
    if abs(sent[0] / sent[1] - 1) > 0.02:
        raise Missing("the two windows do not send the same bytes")
    yield exceeds(f"{name}, late − early", *(_variant(arms, w, MEASURES[name]) for w in windows))


def _first_phase(arms: Arms) -> Iterator[Check]:
    middle = arms.where("variant", PHASES[1]).runs[0].settings
    if middle["optimizer.milestones"] != (middle["control.t_gamma"], middle["control.until"]):
        raise Missing("the variants' windows are not the phases of the learning rate")
    first = _variant(arms, PHASES[0], "val/accuracy")
    for phase in PHASES[1:]:
        later = _variant(arms, phase, "val/accuracy")
        yield exceeds(f"validation accuracy, {phase} − phase 1", later, first)


def _against(
    arms: Arms, parts: Mapping[Any, Arms], reference: str, measures: dict[str, Measure]
) -> pd.DataFrame:
    return pd.concat(
        pd.DataFrame(
            {"change": difference(own.per_seed(measure), _variant(arms, reference, measure))}
        ).assign(arm=arm, measure=name)
        for name, measure in measures.items()
        for arm, own in parts.items()
    )


def _start_chart(arms: Arms) -> Chart:
    label = "change from no control"
    data = _against(arms, _starts(arms), "uncontrolled", MEASURES)
    data = data.rename(columns={"arm": T_GAMMA, "change": label})
    title, caption = "Control from t_Γ to the end", "Below 0, control helps."
    return lines(
        "t-gamma", title, data, x=T_GAMMA, y=label, panel="measure", markers=True, caption=caption
    )


def _variants_chart(
    name: str,
    title: str,
    variants: tuple[str, ...],
    reference: str,
    label: str,
    measures: dict[str, Measure],
    arms: Arms,
) -> Chart:
    data = _against(arms, {v: arms.where("variant", v) for v in variants}, reference, measures)
    data = data.rename(columns={"arm": "window", "change": label})
    return points(name, title, data, x="window", y=label, panel="measure", reference=0)


def _distance_chart(arms: Arms) -> Chart:
    def schedule(run: StoredRun) -> str:
        return f"from {_share(run):g}" if run.variant == "to the end" else str(run.variant)

    label = "consensus distance Ξ²"
    own = arms.where("variant", "uncontrolled", "to the end", "early only", "late only")
    data = own.frame(
        {"step": steps, label: of_metric("consensus/distance_sq"), "control": schedule}
    )
    return lines(
        "distance",
        "What control does",
        data[data["step"] > 0].sort_values("control", kind="stable"),
        x="step",
        y=label,
        hue="control",
        log_y=True,
    )


CHARTS = [
    _start_chart,
    partial(
        _variants_chart,
        "early-or-late",
        "The same extra rounds in the first or the last quarter",
        ("early only", "late only"),
        "uncontrolled",
        "change from no control",
        MEASURES,
    ),
    partial(
        _variants_chart,
        "phases",
        "Gossip in one phase, and exact averaging in the others",
        PHASES,
        "no phase",
        "change from exact averaging",
        {"validation accuracy": "val/accuracy", "validation loss": "val/loss"},
    ),
    _distance_chart,
]
