"""A sweep as text for people."""

import math
import os
import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich.measure import Measurement

from orchestrator.redaction import redacted
from orchestrator.sweeps.files import cause_of
from orchestrator.sweeps.ranking import Interval
from orchestrator.sweeps.results import Sweep, Trial
from orchestrator.tables import (
    command,
    cost_facts,
    counted,
    plain_table,
    print_facts,
    shortest,
    size,
    stdout,
)
from orchestrator.ui import DASHBOARD_PORT, MLFLOW_PORT, TENSORBOARD_PORT
from tune_spaces import SearchSpace
from tune_spaces.dimensions import short_keys, shown
from tune_spaces.points import labelled

if TYPE_CHECKING:
    from actors.layout import Layout
    from orchestrator.sweeps.dry_run import Plan

MAX_LISTED = 100
FORWARDED = " ".join(f"-p {port}" for port in (MLFLOW_PORT, TENSORBOARD_PORT, DASHBOARD_PORT))
BESIDE = {"val/accuracy": "val acc", "stability/distributed": "stability", "gossip/bytes": "sent"}
"""The metrics shown beside the one that ranks."""


def headline(space: SearchSpace, trials: int, at_once: int, layouts: Sequence["Layout"]) -> str:
    seeds = counted(len(space.trial_seeds), "seed")
    each = " or ".join(dict.fromkeys(map(str, layouts)))
    return f"{counted(trials, 'trial')} of {seeds}, {at_once} at a time, each with {each}"


def trial_line(trial: Trial, metric: str) -> str:
    outcome = trial.status
    if trial.status == "finished":
        outcome = f"{metric} {interval_text(metric, Interval.of(trial.scores))}"
    cause = f"\n{'':11}{cause_of(trial.error)}" if trial.error else ""
    return (
        f"trial {trial.number:>3}  {outcome:<{len(metric) + 17}}  {labelled(trial.params)}{cause}"
    )


def print_sweep(sweep: Sweep) -> None:
    if sweep.leaders:
        _print_leaders(sweep)
    for note in sweep.notes:
        stdout.print(redacted(note))
    facts, results = {"folder": shortest(sweep.folder)}, sweep.folder.parent
    if sweep.report:
        facts["report"] = shortest(sweep.report)
    facts |= first_error(sweep)
    if sweep.best:
        facts["rerun the best"] = command(
            "run", shortest(sweep.folder / "best.yaml"), results=results
        )
    if sweep.comparison:
        facts["comparison"] = sweep.comparison
    facts["next"] = ui = command("ui", results=results)
    if "SSH_CONNECTION" in os.environ:  # as under `ray submit`
        facts["from your machine"] = f"ray exec cluster.yaml {FORWARDED} {shlex.quote(ui)}"
    stdout.print()
    print_facts(facts)


def first_error(sweep: Sweep) -> dict[str, str]:
    failed = [trial for trial in sweep.trials if trial.error]
    return {"first error": shortest(failed[0].folder / "error.txt")} if failed else {}


def print_plan(plan: "Plan") -> None:
    for number, params in enumerate(plan.trials[:MAX_LISTED]):
        stdout.print(f"trial {number:>3}  {redacted(labelled(params))}", soft_wrap=True)
    if len(plan.trials) > MAX_LISTED:
        stdout.print(f"... and {len(plan.trials) - MAX_LISTED:,} more")
    print_facts({"sweep": plan.layout} | cost_facts(plan.seconds, plan.memory_bytes, plan.control))


def _print_leaders(sweep: Sweep) -> None:
    leaders, metric = sweep.leaders, sweep.metric
    keys = short_keys(key for trial in leaders for key in trial.params)
    beside = [n for n in BESIDE if n != metric and any(n in trial.metrics for trial in leaders)]
    table = plain_table(padding=(0, 0, 0, 1))
    for name in keys.values():
        table.add_column(name)
    for name in (metric, *map(BESIDE.__getitem__, beside)):
        table.add_column(name, justify="right")
    for trial in leaders:
        table.add_row(
            *(redacted(shown(trial.params[key])) if key in trial.params else "" for key in keys),
            interval_text(metric, Interval.of(trial.scores)),
            *(
                _figure(name, trial.metrics[name]) if name in trial.metrics else ""
                for name in beside
            ),
        )
    table.width = Measurement.get(stdout, stdout.options.update_width(10**4), table).maximum
    stdout.print(table, crop=False)  # wider than the screen rather than with words cut in two


def interval_text(name: str, interval: Interval) -> str:
    half = "" if math.isnan(interval.half) else f" ± {_figure(name, interval.half, 2)}"
    return _figure(name, interval.mean, 4) + half


def _figure(name: str, value: float, digits: int = 3) -> str:
    if name == "gossip/bytes":
        return size(value)
    if "accuracy" in name:
        return f"{value:.2%}"
    rounded = f"{value:#.{digits}g}"
    return f"{float(rounded):.0f}" if 10 ** (digits - 1) <= abs(float(rounded)) < 1e6 else rounded
