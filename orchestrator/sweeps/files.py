"""A sweep's results as files and as JSON."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import Any

from dsgd import lookup
from orchestrator.config import as_yaml
from orchestrator.folder import Folder
from orchestrator.sweeps.ranking import Interval, Ranking
from orchestrator.sweeps.results import Sweep, Trial
from tune_spaces.dimensions import as_cells

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def trial_rows(trials: Sequence[Trial], ranking: Ranking) -> list[dict[str, Any]]:
    """In the order of their ranks, and then those that have none."""
    ranks = {trial.number: rank for rank, trial in enumerate(ranking.ranked, 1)}
    keys = dict.fromkeys(key for trial in trials for key in trial.params)
    names = dict.fromkeys(name for trial in trials for name in trial.metrics)
    rows = []
    for trial in [*ranking.ranked, *(t for t in trials if t.number not in ranks)]:
        figures = [None] * 4
        if trial.number in ranks:
            score, difference = Interval.of(trial.scores), ranking.difference(trial)
            figures = [score.mean, score.half, difference.mean, difference.half]  # type: ignore[list-item]
        values = as_cells(trial.params)
        rows.append(
            {"rank": ranks.get(trial.number), "trial": trial.number, "status": trial.status}
            | {key: values.get(key) for key in keys}
            | {"seeds": len(trial.scores)}
            | dict(zip(("score", "score_ci95", "vs_best", "vs_best_ci95"), figures, strict=True))
            | {name: trial.metrics.get(name) for name in names}
            | {"folder": trial.folder.name, "error": trial.error and cause_of(trial.error)}
        )
    return rows


def cause_of(error: str) -> str:
    """One line of a traceback, or of Ray's account of a lost process."""
    named = re.findall(r"^(?:\w+\.)*(\w*(?:Error|Exception)\b.*)", error, re.MULTILINE)
    lines = error.splitlines()
    return (named or lines[-1:] if "  File " in error else lines[:1])[-1].removeprefix(
        "InputError: "
    )


def as_json(sweep: Sweep) -> dict[str, Any]:
    def described(trial: Trial) -> dict[str, Any]:
        keys = ("number", "status", "mlflow_run_ids", "metrics", "scores", "folder", "error")
        return {"params": lookup.plain(trial.params)} | {key: getattr(trial, key) for key in keys}

    keys = ("status", "folder", "mlflow_run_id", "metric", "notes", "comparison", "report")
    return {key: getattr(sweep, key) for key in keys} | {
        "best": sweep.best and described(sweep.best),
        "leaders": [trial.number for trial in sweep.leaders],
        "trials": list(map(described, sweep.trials)),
    }


def write_files(folder: Folder, sweep: Sweep, **facts: Any) -> None:
    if sweep.rows:
        folder.write("trials.csv", as_csv([sweep.rows[0], *(row.values() for row in sweep.rows)]))
    if sweep.best:
        folder.write("best.yaml", as_yaml(sweep.best.experiment).encode())
    summary = as_json(sweep)
    del summary["folder"], summary["report"]  # they may be moved
    for trial in filter(None, [summary["best"], *summary["trials"]]):
        trial["folder"] = trial["folder"].name
    folder.write_summary({"kind": "sweep"} | summary | facts)


def as_csv(rows: Iterable[Iterable[Any]]) -> bytes:
    table = io.StringIO()
    csv.writer(table, lineterminator="\n").writerows(map(_as_text, row) for row in rows)
    return table.getvalue().encode()


def _as_text(cell: Any) -> Any:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_STARTS) else cell
