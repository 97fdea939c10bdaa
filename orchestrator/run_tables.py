"""A run, or its estimate, as text for people."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

from orchestrator.stability_tables import print_stability
from orchestrator.tables import (
    command,
    cost_facts,
    counted,
    duration,
    plain_table,
    print_facts,
    shortest,
    size,
    stdout,
)

if TYPE_CHECKING:
    from orchestrator.dry_run import Estimate
    from orchestrator.runs import Run


def print_run(run: "Run") -> None:
    metrics = run.metrics
    splits = [split for split in ("train", "val", "test") if f"{split}/loss" in metrics]
    scored = "mean of the repeats" if run.repeats else "consensus model"
    table = plain_table(scored)
    for split in splits:
        table.add_column(split, justify="right")
    for name in (key.removeprefix("val/") for key in metrics if key.startswith("val/")):
        table.add_row(name, *(_score(name, metrics[f"{split}/{name}"]) for split in splits))
    for name in ("loss", "accuracy"):
        for kind in ("mean", "worst") if f"workers/val_{name}_mean" in metrics else ():
            values = (metrics[f"workers/{split}_{name}_{kind}"] for split in splits)
            table.add_row(f"workers' {kind} {name}", *(_score(name, v) for v in values))
    stdout.print(table)
    if run.twins:
        print_stability(run)
    rounds = counted(metrics["gossip/rounds"], "round")
    outcome = f"{run.status} at step {run.step:,}, in {duration(metrics['time/seconds'])}"
    if run.status == "diverged":
        outcome += ". Try a lower optimizer.lr"
    print_facts(
        {
            "status": outcome,
            "generalization gap": f"{metrics['generalization/gap']:.4g}",
            "consensus distance²": f"{metrics['consensus/distance_sq']:.4g}",
            "spectral gap": f"{metrics['topology/spectral_gap']:.4g}",
            "gossip": f"{size(metrics['gossip/bytes'])} in {rounds}",
            **_network_facts(metrics),
            **_control_facts(run),
            **{
                name.replace("/", " "): f"{value:.4g}"
                for name, value in metrics.items()
                if name.startswith(("solution/", "incoherence/", "algorithm/"))
            },
            "speed": f"{metrics['time/steps_per_second']:,.4g} steps/s",
            "folder": shortest(run.folder),
            "compare runs": command("ui", results=run.folder.parent),
        }
    )


def _score(name: str, value: float) -> str:
    return format(value, ".2%" if name == "accuracy" else ".4g")


def _network_facts(metrics: Mapping[str, float]) -> dict[str, str]:
    total, compute = metrics["network/seconds"], metrics["network/compute_seconds"]
    facts = {
        "on the stated network": f"about {duration(total)}, {duration(compute)} of it computing"
    }
    if (reached := metrics.get("network/seconds_to_target")) is not None:
        facts["network.target"] = "not reached" if math.isnan(reached) else duration(reached)
    return facts


def _control_facts(run: "Run") -> dict[str, str]:
    if run.control is None:
        return {}
    rounds, capped = (run.metrics[f"control/{name}"] for name in ("rounds", "capped"))
    steps = counted(len(run.control["step"]), "step")
    facts = {"control": f"{counted(rounds, 'extra round')} in {steps}"}
    if capped:
        facts["above the target"] = f"{counted(capped, 'step')}; see control.csv"
    return facts


def print_estimate(headline: str, plan: "Estimate") -> None:
    experiment = plan.problem.experiment
    disk = {"disk": f"about {size(plan.disk_bytes)}, for waiting twins"} if plan.disk_bytes else {}
    print_facts(
        {
            "run": headline,
            "steps": f"{experiment.steps:,}, evaluated every {experiment.eval.every:,}",
            "layout": plan.layout,
            **cost_facts(plan.seconds, plan.memory_bytes, experiment.control.is_on),
            **disk,
        }
    )
