"""A study's findings and figures, computed from its run folders alone."""

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from orchestrator.reports.charts import Chart
from orchestrator.reports.stored import StoredRun, reading
from orchestrator.studies.arms import Arms
from orchestrator.studies.definitions import definition
from orchestrator.studies.spaces import OVERRIDES_TAG, PROTOCOL_TAG, SCALE_TAG, STUDY_TAG
from orchestrator.studies.verdicts import REPRODUCED, Finding, Missing
from orchestrator.tables import counted
from orchestrator.yaml_text import read_yaml
from tune_spaces import STUDIES, SearchSpace

SIZES = {
    "model": "model.name",
    "data": "data.name",
    "training examples": "data.train_size",
    "workers": "workers",
    "batch size": "batch_size",
    "steps": "steps",
    "rate": "optimizer.lr",
    "twins": "stability.twins",
}


@dataclass(frozen=True)
class Analysis:
    title: str
    summary: str
    facts: dict[str, str]
    findings: list[Finding]
    charts: list[Chart]

    def as_json(self) -> dict[str, Any]:
        return {"title": self.title, **self.facts, "findings": findings_json(self.findings)}


def analyse(runs: Sequence[StoredRun]) -> Analysis | None:
    """None unless they are the runs of a study."""
    if not runs or _tag(runs, STUDY_TAG) not in STUDIES or runs[0].folder.name[:5] != "seed-":
        return None
    arms, charts, about = _ended(runs), [], definition(_tag(runs, STUDY_TAG))
    for build in _claims(runs).CHARTS if arms.runs else ():
        with suppress(Missing), np.errstate(all="ignore"):
            charts.append(build(arms))
    facts = {"study": _tag(runs, STUDY_TAG), "protocol": _protocol(runs)}
    facts |= {"overrides": given} if (given := _tag(runs, OVERRIDES_TAG)) else {}
    return Analysis(
        about["title"], about["summary"], facts | _size(runs), findings_of(runs), charts
    )


@np.errstate(all="ignore")  # a diverged run gives NaN, and an open verdict
def findings_of(runs: Sequence[StoredRun]) -> list[Finding]:
    found = _claims(runs).findings(_ended(runs))
    if unfinished := _unfinished_trials(runs):
        note = f"{counted(unfinished, 'trial')} of the study did not end, so this stays open."
        found = [
            replace(one, is_partial=True, note=note) if one.verdict == REPRODUCED else one
            for one in found
        ]
    protocol = _protocol(runs)
    return [replace(finding, protocol=protocol) for finding in found]


def findings_json(findings: Sequence[Finding]) -> list[dict[str, Any]]:
    def limit(value: float) -> float | None:
        return value if math.isfinite(value) else None

    return [
        {key: getattr(finding, key) for key in ("claim", "verdict", "source", "protocol", "note")}
        | {
            "figures": [
                {"name": check.name, "mean": check.mean, "interval": check.interval()}
                | {"expected": [limit(check.above), limit(check.below)]}
                | {"count": check.count, "unit": check.unit, "verdict": check.verdict}
                for check in finding.checks
            ]
        }
        for finding in findings
    ]


def _claims(runs: Sequence[StoredRun]) -> ModuleType:
    return import_module(f"orchestrator.studies.claims.{_tag(runs, STUDY_TAG).replace('-', '_')}")


def _ended(runs: Sequence[StoredRun]) -> Arms:
    return Arms([run for run in runs if run.status in ("finished", "diverged")])


def _unfinished_trials(runs: Sequence[StoredRun]) -> int:
    """Of those that the sweep's space.yaml lists. A trial also ends when a seed diverges."""
    path = runs[0].folder.parent.parent / "space.yaml"
    with reading(path):
        space = SearchSpace.coerce(read_yaml(path, typed=False))
    sizes = (
        [len(dimension.values) for dimension in arm.space.values()] for arm in space.arms.values()
    )
    finished = Counter(run.folder.parent for run in runs if run.status == "finished")
    ended = {trial for trial, seeds in finished.items() if seeds == len(space.trial_seeds)}
    ended |= {run.folder.parent for run in runs if run.status == "diverged"}
    return max(sum(map(math.prod, sizes)) - len(ended), 0)


def _tag(runs: Sequence[StoredRun], name: str) -> str:
    return str(runs[0].settings.get(f"tracking.tags.{name}", ""))


def _protocol(runs: Sequence[StoredRun]) -> str:
    scale = f"{_tag(runs, SCALE_TAG)} scale" + " with overrides" * bool(_tag(runs, OVERRIDES_TAG))
    if protocol := _tag(runs, PROTOCOL_TAG):
        return f"Zhu et al.'s {protocol}, {scale}"
    return f"{definition(_tag(runs, STUDY_TAG))['protocol']}, {scale}"


def _size(runs: Sequence[StoredRun]) -> dict[str, str]:
    arms, parts = Arms(runs), []
    for name, key in SIZES.items():
        name = "repeats" if key == "workers" and runs[0].settings.get("independent") else name
        if values := [Path(str(value)).name for value in arms.values(key) if value]:
            parts.append(f"{name} {', '.join(values)}")
    return {"size": "; ".join([*parts, f"seeds {len(arms.values('seed'))}"])}
