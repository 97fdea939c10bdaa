"""The `dsgd` command. Each command checks its input before it imports anything slow."""

import sys
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Annotated

import typer

from dsgd import lookup
from orchestrator import (
    data_commands,
    report_command,
    resume_command,
    run_commands,
    search_commands,
    topology_command,
)
from orchestrator.options import Results, Verbose
from orchestrator.process import exit_codes, show_logs

DEMO = ["sweep", "quickstart"]

app = typer.Typer(
    help="Decentralized SGD on Ray actors, tracked in MLflow.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.callback(invoke_without_command=True)
def _options(
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    if version:
        print(f"dsgd {metadata.version('dsgd')}")
        raise typer.Exit


app.command(epilog=run_commands.RUN_EPILOG)(run_commands.run)
app.command(epilog=search_commands.SWEEP_EPILOG)(search_commands.sweep)
app.command(epilog=search_commands.STUDY_EPILOG)(search_commands.study)
app.command()(run_commands.baseline)
app.command(epilog=resume_command.EPILOG)(resume_command.resume)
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
