"""`dsgd report`."""

import re
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from dsgd import InputError
from orchestrator import reports, tables
from orchestrator.config import load_experiment
from orchestrator.folder import strict_json
from orchestrator.options import Json, Results


def report(
    names: Annotated[
        list[str],
        typer.Argument(
            metavar="NAME ... [network.KEY=VALUE ...]",
            help="Runs, sweeps or studies in --results, or paths. To price them on other links: "
            "network.gbps, network.latency_ms, network.step_ms and network.target.",
        ),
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
    settings = [w for w in names if re.match(r"[\w.]+=", w) and not reports.is_folder(w, results)]
    folders = [word for word in names if word not in settings]
    done = reports.report(*folders, results=results, output=output, network=_network(settings))
    if json:
        print(strict_json(asdict(done)))
    else:
        tables.print_facts({name: tables.shortest(path) for name, path in done.files.items()})


def _network(settings: list[str]) -> dict[str, Any]:
    """The keys that were typed, read as a run reads them."""
    keys = [word.partition("=")[0] for word in settings]
    for word, key in zip(settings, keys, strict=True):
        if not key.startswith("network."):
            raise InputError(
                f"{word}: there is no such folder, and a report takes no settings but "
                "network.gbps, network.latency_ms, network.step_ms and network.target."
            )
    network = load_experiment(settings).network.to_dict()
    return {name: value for name, value in network.items() if f"network.{name}" in keys}
