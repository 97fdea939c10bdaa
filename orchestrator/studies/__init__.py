"""The experiments of both papers: each is a sweep, with figures and a verdict on each claim.

Importing this package is quick, and so are a study's errors.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dsgd import lookup
from orchestrator import sweeps
from orchestrator.folder import check_name_is_free
from orchestrator.studies.spaces import SCALE_TAG, STUDY_TAG, study_space
from tune_spaces import SearchSpace
from tune_spaces.points import first_points

if TYPE_CHECKING:
    from orchestrator.studies.verdicts import Finding
    from orchestrator.sweeps.results import Sweep


@dataclass(frozen=True, kw_only=True)
class Study:
    status: str
    folder: Path
    report: Path | None
    """None if it could not be drawn."""
    findings: "list[Finding]"
    sweep: "Sweep" = field(repr=False)


def study(
    name: str,
    overrides: Mapping[str, Any] | None = None,
    *,
    scale: str = "quick",
    protocol: str | None = None,
    results: str | PathLike[str] = "results",
    progress: bool = True,
    verbose: bool = False,
    mirror: str | None = None,
) -> Study:
    """Run a study. The overrides are those of a sweep."""
    space = study_space(name, scale, protocol, changes=overrides or {})
    return of_sweep(start(space, lookup.absolute(results), progress, verbose, mirror))


def start(
    space: SearchSpace, results: Path, progress: bool, verbose: bool, mirror: str | None
) -> "Sweep":
    """At the paper's scale, an estimate comes first."""
    tags = space.base["tracking"]["tags"]
    if progress and tags[SCALE_TAG] == "paper":
        check_name_is_free(results, space.name)
        points = first_points(space)
        from orchestrator.sweeps import dry_run, table

        table.print_plan(replace(dry_run.estimate(space, points), trials=[]))
    return sweeps.start(
        space, f"{tags[STUDY_TAG]}-{tags[SCALE_TAG]}", results, progress, verbose, mirror
    )


def of_sweep(sweep: "Sweep") -> Study:
    from orchestrator.reports.stored import stored_runs
    from orchestrator.studies.analysis import findings_of

    began = any(trial.mlflow_run_ids for trial in sweep.trials)
    return Study(
        status=sweep.status,
        folder=sweep.folder,
        report=sweep.report,
        findings=findings_of(stored_runs(sweep.folder)) if began else [],
        sweep=sweep,
    )
