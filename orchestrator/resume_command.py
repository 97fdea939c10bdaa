"""`dsgd resume`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from dsgd import lookup
from orchestrator import resuming, search_commands
from orchestrator.config import read_overrides
from orchestrator.options import Json, Mirror, Results, Verbose
from orchestrator.process import show_logs, stdout_reserved
from orchestrator.run_commands import show_run

EPILOG = """\b
Examples:
  dsgd resume my-run
  dsgd resume my-run steps=2000 cluster.actors=4
  dsgd resume my-sweep --mirror s3://bucket/results"""


def resume(
    name: Annotated[str, typer.Argument(help="A run, a sweep or a study in --results.")],
    settings: Annotated[
        list[str] | None,
        typer.Argument(metavar="key=value", help="More steps for a run, or another cluster.*."),
    ] = None,
    results: Results = Path("results"),
    local: Annotated[
        bool | None,
        typer.Option("--local/--on-ray", help="Where a run goes on.  [default: as it began]"),
    ] = None,
    changed_code: Annotated[
        bool, typer.Option("--changed-code", help="Go on although your code files have changed.")
    ] = False,
    mirror: Mirror = None,
    json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Go on with a run, a sweep or a study from its checkpoints."""
    show_logs(verbose)
    overrides, results = read_overrides(settings or []), lookup.absolute(results)
    options: dict[str, Any] = {"progress": True, "verbose": verbose, "mirror": mirror}
    with resuming.opened(name, results, mirror) as folder:
        arguments = folder, overrides, local, changed_code
        if (kind := resuming.kind_of(folder)) != "run":
            start = partial(resuming.resume_sweep, *arguments, **options)
            search_commands.run_and_show(start, json, is_study=kind == "study")
            return
        with stdout_reserved(json):
            done = resuming.resume_run(*arguments, **options)
    show_run(done, json)
