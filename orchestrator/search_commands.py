"""`dsgd sweep` and `dsgd study`."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from dsgd import lookup
from dsgd.errors import ClusterError
from orchestrator import studies, sweeps
from orchestrator.config import load_space
from orchestrator.folder import check_name_is_free, strict_json
from orchestrator.options import DryRun, Json, Mirror, Results, Verbose
from orchestrator.process import show_logs, stdout_reserved
from orchestrator.redaction import redacted
from orchestrator.studies.definitions import by_source
from orchestrator.studies.spaces import study_space
from orchestrator.sweeps.results import Interrupted, Sweep
from tune_spaces import SHIPPED, STUDIES, SearchSpace
from tune_spaces.points import first_points

Overrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="FILE.yaml | key=value", help="A run's keys go to the space's base."),
]

SWEEP_EPILOG = """\b
Examples:
  dsgd sweep quickstart
  dsgd sweep learning_rates data=mnist model=lenet seeds=[0,1,2]
  dsgd sweep my_space.yaml early_stopping=asha max_seconds=3600

The format is in docs/sweeps.md, and in the space.yaml of any sweep."""

STUDY_EPILOG = f"""\b
{chr(10).join(f"{source + ':':<18}{', '.join(names)}" for source, names in by_source().items())}

\b
Examples:
  dsgd study topology
  dsgd study topology --protocol code data=mnist seeds=[0,1,2]
  dsgd study sampling --scale paper --dry-run

The claims, and the rules for verdicts, are in docs/studies.md."""


def sweep(
    space: Annotated[str, typer.Argument(help=f"A YAML file, or {', '.join(SHIPPED)}.")],
    settings: Overrides = None,
    results: Results = Path("results"),
    dry_run: DryRun = False,
    mirror: Mirror = None,
    json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Search over any settings with Ray Tune."""
    show_logs(verbose)
    loaded, results = load_space(space, settings or []), lookup.absolute(results)
    if dry_run:
        return _estimate(loaded, results, json)
    start = partial(sweeps.start, loaded, sweeps.stem_of(space), results, True, verbose, mirror)
    return run_and_show(start, json, is_study=False)


def study(
    name: Annotated[str, typer.Argument(help=f"{', '.join(STUDIES)}.")],
    settings: Overrides = None,
    scale: Annotated[
        str,
        typer.Option(
            metavar="quick|paper",
            help="quick: minutes, on built-in data. paper: the paper's models, data and length.",
        ),
    ] = "quick",
    protocol: Annotated[
        str | None,
        typer.Option(
            metavar="text|code", help="Follow Zhu et al.'s text, or their code.  [default: text]"
        ),
    ] = None,
    results: Results = Path("results"),
    dry_run: DryRun = False,
    mirror: Mirror = None,
    json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Run one of the papers' experiments, and judge its claims."""
    show_logs(verbose)
    space, results = study_space(name, scale, protocol, settings or []), lookup.absolute(results)
    if dry_run:
        return _estimate(space, results, json)
    return run_and_show(
        partial(studies.start, space, results, True, verbose, mirror), json, is_study=True
    )


def run_and_show(start: Callable[[], Sweep], json: bool, is_study: bool) -> None:
    show = _show_study if is_study else _show_sweep
    try:
        with stdout_reserved(json):
            done = start()
    except Interrupted as interruption:
        with suppress(BrokenPipeError, SystemExit):  # Ctrl-C also ends a pipe's reader
            show(interruption.sweep, json)
        raise
    show(done, json)
    if done.status == "failed":
        from orchestrator.sweeps.files import cause_of

        raise ClusterError(f"every trial failed: {cause_of(done.trials[0].error or '')}")


def _estimate(space: SearchSpace, results: Path, json: bool) -> None:
    check_name_is_free(results, space.name)
    points = first_points(space)
    with stdout_reserved(json):
        from orchestrator.sweeps import dry_run, table

        plan = dry_run.estimate(space, points)
    if json:
        print(redacted(strict_json({"status": "dry_run", **vars(plan)})))
    else:
        table.print_plan(plan)


def _show_sweep(done: Sweep, json: bool) -> None:
    from orchestrator.sweeps import files, table

    if json:
        print(redacted(strict_json(files.as_json(done))))
    else:
        table.print_sweep(done)


def _show_study(done: Sweep, json: bool) -> None:
    from orchestrator.studies.analysis import findings_json
    from orchestrator.studies.table import print_study

    found = studies.of_sweep(done)
    if json:
        facts = {key: getattr(done, key) for key in ("status", "folder", "report", "mlflow_run_id")}
        print(strict_json(facts | {"findings": findings_json(found.findings)}))
    else:
        print_study(found)
