"""The `dsgd` command. Each command checks its input before it imports anything slow."""

import logging
import os
import signal
import sys
import traceback
import webbrowser
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import Annotated

import typer
from rich.text import Text

from dsgd import InputError, lookup
from dsgd.catalog import BUILT_IN
from dsgd.errors import ClusterError
from orchestrator import store, tables
from orchestrator.config import as_plain, load_experiment
from orchestrator.display import headline, stderr
from orchestrator.folder import check_name_is_free, results_folder, strict_json

DEMO = ["run", "workers=16", "topology=ring", "optimizer.lr=0.3"]
MAX_WORKERS_WITH_MATRICES = 64

app = typer.Typer(
    help="Decentralized SGD on Ray actors, tracked in MLflow.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Results = Annotated[Path, typer.Option(metavar="DIR", help="Holds the run folders and mlflow.db.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object on stdout, and no more.")]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Show Ray's and MLflow's logs.")]

RUN_EPILOG = f"""\b
Examples:
  dsgd run workers=32 topology=exponential optimizer.lr=0.3
  dsgd run data=mnist model=lenet cluster.actors=2
  dsgd run my.yaml model=net.py:build data=images.npz

\b
{chr(10).join(f"{kind + ':':<11}{', '.join(names)}" for kind, names in BUILT_IN.items() if names)}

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
    settings: Annotated[
        list[str] | None,
        typer.Argument(metavar="FILE.yaml | key=value", help="Overrides win over files."),
    ] = None,
    results: Results = Path("results"),
    local: Annotated[
        bool, typer.Option("--local", help="Train in this process, without Ray.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the layout, time and memory. Train nothing.")
    ] = False,
    json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Train once."""
    _show_logs(verbose)
    experiment = load_experiment(settings or [])
    check_name_is_free(lookup.absolute(results), experiment.name)
    if dry_run:
        with _stdout_reserved(json):
            from orchestrator.dry_run import estimate

            plan = estimate(experiment, local)
        if json:
            report = {key: value for key, value in vars(plan).items() if key != "problem"}
            config = as_plain(plan.problem.experiment)
            print(strict_json({"status": "dry_run", **report, "config": config}))
        else:
            tables.print_estimate(headline(plan.problem), plan)
        return

    with _stdout_reserved(json):
        from orchestrator import runs

        done = runs.run(experiment, results=results, local=local, verbose=verbose)
    if json:
        keys = ("status", "folder", "mlflow_run_id", "actors", "step", "metrics")
        print(strict_json({key: getattr(done, key) for key in keys}))
    else:
        tables.print_run(done)


@app.command()
def topology(
    name: Annotated[
        str, typer.Argument(help=f"{', '.join(BUILT_IN['topology'])}, or file.py:function.")
    ],
    settings: Annotated[
        list[str] | None, typer.Argument(metavar="key=value", help="Such as topology.args.p=0.2.")
    ] = None,
    workers: Annotated[int | None, typer.Option(help="Nodes of the graph.  [default: 16]")] = None,
    picture: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A .png, .pdf or .svg.  [default: a .png in --results]"),
    ] = None,
    results: Results = Path("results"),
    json: Json = False,
) -> None:
    """Show a graph's spectral gap and degrees, and draw it. Trains nothing."""
    sizes = {} if workers is None else {"workers": workers}
    experiment = load_experiment(settings or [], {"topology": name}, sizes)
    with _stdout_reserved(json):
        from dsgd.topology import build_topology, spectral_gap
        from orchestrator.picture import draw_topology

        graph = build_topology(experiment)
        gap = spectral_gap(graph)
        name = lookup.describe(experiment.topology.name).rpartition(":")[2]
        if picture is None:
            picture = (
                results_folder(lookup.absolute(results)) / f"topology-{name}-{graph.workers}.png"
            )
        picture = lookup.absolute(picture)
        draw_topology(graph, name, gap, picture)
    if not json:
        tables.print_topology(graph, name, gap, picture)
        return
    small = graph.workers <= MAX_WORKERS_WITH_MATRICES
    report = {
        "name": name,
        "workers": graph.workers,
        "spectral_gap": gap,
        "period": graph.period,
        "degrees": graph.degrees().tolist(),
        "matrices": [graph.dense(t).tolist() for t in range(graph.period)] if small else None,
        "picture": picture,
    }
    print(strict_json(report))


@app.command()
def ui(
    results: Results = Path("results"),
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="[default: 5000, or any free one]")
    ] = None,
    browser: Annotated[bool, typer.Option(help="Open the page, if run from a terminal.")] = True,
    verbose: Verbose = False,
) -> None:
    """Open the MLflow UI on the runs in --results."""
    from orchestrator.ui import latest_runs_page, mlflow_ui

    results = lookup.absolute(results)
    if store.is_server(uri := store.tracking_uri(results)):
        print(f"MLflow UI: {store.redacted(uri)}")
        return
    _show_logs(verbose)
    with mlflow_ui(results, port, verbose) as (address, server):
        page = latest_runs_page(address)
        print(f"MLflow UI: {page}", flush=True)
        stderr.print("Press Ctrl-C to stop it.")
        if browser and sys.stdout.isatty():
            webbrowser.open(page)
        with suppress(KeyboardInterrupt):
            raise ChildProcessError(f"MLflow stopped with code {server.wait()}. Try --verbose.")


def main(arguments: Sequence[str] | None = None) -> None:
    """Exits with 0 when done, 2 on bad input, 130 when interrupted, and 1 on any other failure."""
    for stop in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(stop) is signal.SIG_DFL:  # not under nohup
            signal.signal(stop, signal.default_int_handler)
    try:
        app(arguments, prog_name="dsgd")
    except (InputError, ClusterError, ChildProcessError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except Exception as error:
        # An actor's error holds its own traceback, in colour. Ours would only show the call.
        remote = type(error).__name__.startswith("RayTaskError")
        stderr.print(Text.from_ansi(str(error) if remote else traceback.format_exc()))
        sys.exit(1)


def _show_logs(verbose: bool) -> None:
    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            stderr.print(record.getMessage())  # above the progress bar, not through it

    for package in ("dsgd", "actors", "orchestrator"):
        logger = logging.getLogger(package)
        logger.setLevel(logging.DEBUG if verbose else logging.INFO)
        logger.handlers, logger.propagate = [Handler()], False


@contextmanager
def _stdout_reserved(reserved: bool) -> Iterator[None]:
    """Send whatever users' code and libraries print to stderr, so that stdout is only JSON."""
    original = os.dup(1)
    if reserved:
        os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(original, 1)
        os.close(original)
