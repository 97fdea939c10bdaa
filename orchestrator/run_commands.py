"""`dsgd run` and `dsgd baseline`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dsgd import Experiment, lookup
from dsgd.catalog import BUILT_IN
from orchestrator.config import as_plain, load_experiment
from orchestrator.display import headline
from orchestrator.folder import check_name_is_free, strict_json
from orchestrator.options import DryRun, Json, Mirror, Results, Settings, Verbose
from orchestrator.process import show_logs, stdout_reserved
from orchestrator.redaction import redacted
from orchestrator.resuming import EndedRun
from orchestrator.run_tables import print_estimate, print_run
from orchestrator.tables import command_on, print_facts

if TYPE_CHECKING:
    from orchestrator.runs import Run

RUN_EPILOG = f"""\b
Examples:
  dsgd run workers=32 topology=exponential optimizer.lr=0.3
  dsgd run data=mnist model=lenet cluster.actors=2
  dsgd run my.yaml model=net.py:build data=images.npz

\b
{chr(10).join(f"{kind + ':':<14}{', '.join(names)}" for kind, names in BUILT_IN.items() if names)}

Every key is in docs/config.md, and in the config.yaml of any run."""


def run(
    settings: Settings = None,
    results: Results = Path("results"),
    local: Annotated[
        bool, typer.Option("--local", help="Train in this process, without Ray.")
    ] = False,
    dry_run: DryRun = False,
    mirror: Mirror = None,
    json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Train once."""
    experiment = _checked(settings, results, verbose)
    if dry_run:
        return _estimate(experiment, local, json)
    with stdout_reserved(json):
        from orchestrator import runs

        done = runs.run(experiment, results=results, local=local, verbose=verbose, mirror=mirror)
    return show_run(done, json)


def baseline(
    settings: Settings = None,
    results: Results = Path("results"),
    dry_run: DryRun = False,
    mirror: Mirror = None,
    json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Train the same experiment as all-reduce DDP, on Ray Train."""
    experiment = _checked(settings, results, verbose)
    with stdout_reserved(json):
        from orchestrator import runs

        if not dry_run:
            done = runs.baseline(experiment, results=results, verbose=verbose, mirror=mirror)
    if dry_run:
        return _estimate(runs.centralized(experiment).override({"fast_path": False}), False, json)
    return show_run(done, json)


def _checked(settings: Sequence[str] | None, results: Path, verbose: bool) -> Experiment:
    show_logs(verbose)
    experiment = load_experiment(settings or [])
    check_name_is_free(lookup.absolute(results), experiment.name)
    return experiment


def _estimate(experiment: Experiment, local: bool, json: bool) -> None:
    with stdout_reserved(json):
        from orchestrator.dry_run import estimate

        plan = estimate(experiment, local)
    if json:
        report = {key: value for key, value in vars(plan).items() if key != "problem"}
        config = as_plain(plan.problem.experiment)
        print(redacted(strict_json({"status": "dry_run", **report, "config": config})))
    else:
        print_estimate(headline(plan.problem), plan)


def show_run(done: "Run | EndedRun", json: bool) -> None:
    if json:
        keys = ("status", "folder", "mlflow_run_id", "actors", "step", "metrics")
        print(strict_json({key: getattr(done, key) for key in keys}))
    elif isinstance(done, EndedRun):
        facts = {"status": f"already {done.status}, at step {done.step:,}"}
        if done.status == "finished":
            facts["train on"] = command_on(done.folder, "resume", f"steps={2 * done.step}")
        print_facts(facts)
    else:
        print_run(done)
