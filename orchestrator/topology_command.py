"""`dsgd topology`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dsgd import lookup
from dsgd.catalog import BUILT_IN
from orchestrator.config import load_experiment
from orchestrator.folder import results_folder, strict_json
from orchestrator.options import Json, Results
from orchestrator.process import stdout_reserved
from orchestrator.tables import counted, print_facts, shortest

if TYPE_CHECKING:
    from dsgd.topology import Topology

MAX_WORKERS_WITH_MATRICES = 64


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
    with stdout_reserved(json):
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
        _print(graph, name, gap, picture)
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


def _print(graph: "Topology", name: str, gap: float, picture: Path) -> None:
    low, high = graph.degrees().min(), graph.degrees().max()
    rounds = "never: the graph is not connected"
    if gap > 0:
        rounds = counted(1 if gap > 0.99 else math.ceil(math.log(0.01) / math.log1p(-gap)), "round")
    print_facts(
        {
            "topology": f"{name}, {counted(graph.workers, 'worker')}",
            "spectral gap": f"{gap:.6g}",
            "degree": f"{low}" if low == high else f"{low} to {high}",
            "models sent a round": f"{graph.rows_sent():,}",
            "disagreement to 1%": rounds,
            "picture": shortest(picture),
        }
    )
