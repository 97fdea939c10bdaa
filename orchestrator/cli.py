"""The `dsgd` command. Each command checks its input before it imports anything slow."""

import sys
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dsgd import Experiment, lookup
from dsgd.catalog import BUILT_IN
from orchestrator import data_commands, report_command, search_commands, tables, topology_command
from orchestrator.config import as_plain, load_experiment
from orchestrator.display import headline
from orchestrator.folder import check_name_is_free, strict_json
from orchestrator.options import DryRun, Json, Results, Settings, Verbose
from orchestrator.process import exit_codes, show_logs, stdout_reserved

if TYPE_CHECKING:
    from orchestrator.runs import Run

DEMO = ["sweep", "quickstart"]

app = typer.Typer(
    help="Decentralized SGD on Ray actors, tracked in MLflow.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

RUN_EPILOG = f"""\b
Examples:
  dsgd run workers=32 topology=exponential optimizer.lr=0.3
  dsgd run data=mnist model=lenet cluster.actors=2
  dsgd run my.yaml model=net.py:build data=images.npz

\b
{chr(10).join(f"{kind + ':':<14}{', '.join(names)}" for kind, names in BUILT_IN.items() if names)}

Every key is in docs/config.md, and in the config.yaml of any run."""


@app.callback(invoke_without_command=True)
def _options(
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    if version:
        print(f"dsgd {metadata.version('dsgd')}")
        raise typer.Exit


@app.command(epilog=RUN_EPILOG)
def run(
    settings: Settings = None,
    results: Results = Path("results"),
    local: Annotated[
        bool, typer.Option("--local", help="Train in this process, without Ray.")
    ] = False,
    dry_run: DryRun = False,
    json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Train once."""
    experiment = _checked(settings, results, verbose)
    if dry_run:
        return _estimate(experiment, local, json)
    with stdout_reserved(json):
        from orchestrator import runs

        done = runs.run(experiment, results=results, local=local, verbose=verbose)
    return _report(done, json)


app.command(epilog=search_commands.SWEEP_EPILOG)(search_commands.sweep)
app.command(epilog=search_commands.STUDY_EPILOG)(search_commands.study)


@app.command()
def baseline(
    settings: Settings = None,
    results: Results = Path("results"),
    dry_run: DryRun = False,
    json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Train the same experiment as all-reduce DDP, on Ray Train."""
    experiment = _checked(settings, results, verbose)
    with stdout_reserved(json):
        from orchestrator import runs

        if not dry_run:
            done = runs.baseline(experiment, results=results, verbose=verbose)
    if dry_run:
        return _estimate(runs.centralized(experiment).override({"fast_path": False}), False, json)
    return _report(done, json)


app.command()(report_command.report)
app.command()(topology_command.topology)
app.command(epilog=data_commands.PARTITION_EPILOG)(data_commands.partition)
app.command(epilog=data_commands.DOWNLOAD_EPILOG)(data_commands.download)


@app.command()
def ui(
    results: Results = Path("results"),
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="MLflow's.  [default: 5000, or a free one]")
    ] = None,
    tensorboard_port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="[default: 6006, or a free one]")
    ] = None,
    browser: Annotated[bool, typer.Option(help="Open the pages, if run from a terminal.")] = True,
    verbose: Verbose = False,
) -> None:
    """Serve the MLflow UI and TensorBoard on --results, and find the Ray dashboard."""
    from orchestrator.ui import show

    show_logs(verbose)
    show(lookup.absolute(results), port, tensorboard_port, browser and sys.stdout.isatty(), verbose)


def main(arguments: Sequence[str] | None = None) -> None:
    with exit_codes():
        app(arguments, prog_name="dsgd")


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
        print(strict_json({"status": "dry_run", **report, "config": config}))
    else:
        tables.print_estimate(headline(plan.problem), plan)


def _report(done: "Run", json: bool) -> None:
    if json:
        keys = ("status", "folder", "mlflow_run_id", "actors", "step", "metrics")
        print(strict_json({key: getattr(done, key) for key in keys}))
    else:
        tables.print_run(done)
