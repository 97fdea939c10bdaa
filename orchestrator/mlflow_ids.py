"""Writing into a finished folder's summary.json the ids that MLflow gave it late."""

import json
import uuid
from pathlib import Path
from typing import Any

from orchestrator import store
from orchestrator.folder import SUMMARY, summary_of
from orchestrator.ui import mlflow_address


def runs_in(folder: Path) -> list[Path]:
    """Of a sweep or a trial, in the order in which they began."""
    found = [*folder.glob(f"trial-*/seed-*/{SUMMARY}"), *folder.glob(f"seed-*/{SUMMARY}")]
    return sorted((path.parent for path in found), key=_beginning)


def write_ids(folder: Path, run_id: str, experiment_id: str) -> dict[str, str]:
    """A sweep takes its trials' ids from their folders. Returns the tags that follow from them."""
    summary, changes, tags = summary_of(folder), dict[str, Any](mlflow_run_id=run_id), {}
    if summary.get("kind") == "sweep":
        trials = {trial["number"]: _with_ids(trial, folder) for trial in summary["trials"]}
        changes["trials"] = list(trials.values())
        if best := summary["best"]:
            changes["best"], tags["dsgd.best_trial"] = trials[best["number"]], str(best["number"])
        firsts = [one for n in summary["leaders"] for one in trials[n]["mlflow_run_ids"][:1]]
        if page := store.comparison_page(experiment_id, firsts):
            tags["dsgd.comparison"] = page
            if not (summary["comparison"] or "").endswith(page):
                changes["comparison"] = mlflow_address(folder.parent) + page
    amend(folder, changes)
    return tags


def amend(folder: Path, changes: dict[str, Any]) -> None:
    summary = summary_of(folder)
    if summary and summary | changes != summary:
        draft = folder / f".{SUMMARY}.{uuid.uuid4().hex}.partial"
        draft.write_text(json.dumps(summary | changes, indent=2) + "\n")
        draft.replace(folder / SUMMARY)


def _with_ids(trial: dict[str, Any], sweep: Path) -> dict[str, Any]:
    ids = [summary_of(run).get("mlflow_run_id") for run in runs_in(sweep / trial["folder"])]
    return trial | {"mlflow_run_ids": ids} if ids and all(ids) else trial


def _beginning(run: Path) -> tuple[int, str]:
    return (summary_of(run).get("tracking") or {}).get("began", 0), run.name
