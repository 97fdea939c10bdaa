"""`dsgd topology`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dsgd import Experiment, InputError, lookup
from dsgd.catalog import BUILT_IN
from orchestrator.config import load_experiment
from orchestrator.folder import results_folder, strict_json
from orchestrator.options import Json, Picture, Results
from orchestrator.process import stdout_reserved
from orchestrator.tables import counted, print_facts, shortest

if TYPE_CHECKING:
    from dsgd.topology import Topology

MAX_WORKERS_WITH_MATRICES = 64
DECAYS = [0.0, 0.9, 0.99]


def topology(
    name: Annotated[
        str,
        typer.Argument(help=f"{', '.join(BUILT_IN['topology'])}, a file, or file.py:function."),
    ],
    settings: Annotated[
        list[str] | None, typer.Argument(metavar="key=value", help="Such as topology.args.p=0.2.")
    ] = None,
    workers: Annotated[
        int | None, typer.Option(help="Nodes of the graph.  [default: its own count, or 16]")
    ] = None,
    decay: Annotated[
        list[float] | None,
        typer.Option(
            help="The γ of the effective number of neighbours. Repeat it for several.  "
            "[default: 0, 0.9 and 0.99]"
        ),
    ] = None,
    picture: Picture = None,
    results: Results = Path("results"),
    json: Json = False,
) -> None:
    """Show how fast a graph mixes and what that costs, and draw it. Trains nothing."""
    settings, sizes = settings or [], {} if workers is None else {"workers": workers}
    experiment = load_experiment(settings, {"topology": name}, sizes)
    is_set = sizes or any(re.match(r"workers *=", word) for word in settings)
    any_size = not is_set and experiment.workers == Experiment().workers
    with stdout_reserved(json):
        from dsgd.topology import build_topology
        from orchestrator.picture import draw_topology

        graph = build_topology(experiment, any_size)
        name = lookup.short_name(experiment.topology.name)
        try:
            report = {"name": name, **_figures(graph, decay or DECAYS)}
        except InputError as error:
            raise InputError(f"--{error}") from None
        if picture is None:
            picture = (
                results_folder(lookup.absolute(results)) / f"topology-{name}-{graph.workers}.png"
            )
        report["picture"] = picture = lookup.absolute(picture)
        draw_topology(graph, name, report["spectral_gap"], picture)
    if not json:
        print_facts(_facts(graph, report))
        return
    small = graph.workers <= MAX_WORKERS_WITH_MATRICES
    matrices = [graph.dense(turn).tolist() for turn in range(graph.period)] if small else None
    print(strict_json(report | {"matrices": matrices}))


def _figures(graph: "Topology", decays: list[float]) -> dict[str, Any]:
    from dsgd.topology import effective_neighbours, neighbours, rate, rounds_to, spectral_gap

    turns = range(graph.period)
    counts = effective_neighbours(graph, decays)
    return {
        "workers": graph.workers,
        "period": graph.period,
        "symmetric": graph.is_symmetric,
        "balanced": graph.is_balanced,
        "spectral_gap": spectral_gap(graph),
        "rate": rate(graph),
        "rounds_to_1_percent": rounds_to(graph, 0.01),
        "degrees": [int(max(own)) for own in zip(*map(graph.degrees, turns), strict=True)],
        "models_sent": sum(map(graph.rows_sent, turns)) / graph.period,
        "effective_neighbours": [
            {"decay": decay, "neighbours": count, "estimated": neighbours.is_estimated(graph)}
            for decay, count in zip(decays, counts, strict=True)
        ],
    }


def _facts(graph: "Topology", report: dict[str, Any]) -> dict[str, str]:
    degrees = [graph.degrees(turn) for turn in range(graph.period)]
    low, high = min(own.min() for own in degrees), max(own.max() for own in degrees)
    varies, rounds, rate = graph.period > 1, report["rounds_to_1_percent"], report["rate"]
    about = "about " * (not graph.is_balanced)
    facts = {
        "topology": f"{report['name']}, {counted(graph.workers, 'worker')}",
        "period": counted(graph.period, "round") * varies,
        "unbalanced": "" if graph.is_balanced else "it needs algorithm=gradient_push",
        "spectral gap": f"{report['spectral_gap']:.6g}" + " over the period" * varies,
        "degree": (f"{low}" if low == high else f"{low} to {high}") + " in a round" * varies,
        "models sent a round": f"{report['models_sent']:,.8g}" + " on average" * varies,
        "rate per round": f"{rate:.8g}" if rate else "0: the exact mean" + " in a period" * varies,
        "disagreement to 1%": about + counted(rounds, "round") if rounds else _unsure(graph),
        "effective neighbours": ", ".join(
            f"{'about ' * at['estimated']}{at['neighbours']:,.4g} at γ = {at['decay']:g}"
            for at in report["effective_neighbours"]
        ),
        "picture": shortest(report["picture"]),
    }
    return {name: text for name, text in facts.items() if text}


def _unsure(graph: "Topology") -> str:
    from dsgd.topology.links import is_connected

    if is_connected(graph.matrices):
        return "no bound: a period can leave some disagreement as large as it was"
    return "never: the graph is not connected"
