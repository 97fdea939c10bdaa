"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Results = Annotated[Path, typer.Option(metavar="DIR", help="Holds the run folders and mlflow.db.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object on stdout, and no more.")]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Show Ray's and MLflow's logs.")]
DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Print the layout, time and memory. Train nothing.")
]
Picture = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="A .png, .pdf or .svg.  [default: a .png in --results]"),
]
Mirror = Annotated[
    str | None,
    typer.Option(
        metavar="URI",
        envvar="DSGD_MIRROR",
        help="Keep a copy of the folder there, as in s3://b/runs.",
    ),
]
Settings = Annotated[
    list[str] | None,
    typer.Argument(metavar="FILE.yaml | key=value", help="Overrides win over files."),
]
