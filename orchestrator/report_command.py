"""`dsgd report`."""

from pathlib import Path
from typing import Annotated

import typer

from orchestrator import reports, tables
from orchestrator.folder import strict_json
from orchestrator.options import Json, Results


def report(
    names: Annotated[
        list[str],
        typer.Argument(metavar="NAME ...", help="Runs, sweeps or studies in --results, or paths."),
    ],
    results: Results = Path("results"),
    output: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE.html",
            help="[default: report.html in the one folder, or a new file in --results]",
        ),
    ] = None,
    json: Json = False,
) -> None:
    """Write one HTML page on runs, sweeps or studies, with each figure as PDF and CSV."""
    done = reports.report(*names, results=results, output=output)
    if json:
        print(strict_json(vars(done)))
    else:
        paths = {name: path for name, path in vars(done).items() if path}
        tables.print_facts({name: tables.shortest(path) for name, path in paths.items()})
