"""The graphs that the runs mixed by, from their stored matrices."""

import math
from collections.abc import Iterator, Sequence

import pandas as pd
from matplotlib.figure import Figure

from dsgd import lookup
from dsgd.topology.links import between
from orchestrator.matrix_file import read_matrices
from orchestrator.picture import ARROWS, MAX_EDGES, draw_graph, edges_of, has_arrows
from orchestrator.reports.chart import Chart
from orchestrator.reports.labels import labels, signature
from orchestrator.reports.panels import PAGE_INCHES
from orchestrator.reports.series import Series
from orchestrator.reports.stored import StoredRun, reading
from orchestrator.reports.style import BLUE, TOPOLOGIES, wrapped

MAX_GRAPHS, COLUMNS = 12, 4


def graphs(series: Sequence[Series]) -> Iterator[Chart]:
    distinct: dict[str, Series] = {}
    for one in series:
        if one.has_graph and any(one.runs[0].folder.glob("mixing_matrix.*")):
            distinct.setdefault(signature(_settings(one)), one)
    if not (chosen := sorted(list(distinct.values())[:MAX_GRAPHS], key=_order)):
        return
    details = labels([_settings(one) | {"topology.name": None} for one in chosen])
    names = [
        ", ".join(filter(None, [_name(one), words]))
        for one, words in zip(chosen, details, strict=True)
    ]
    found = [_edges(one.runs[0]) for one in chosen]
    table = pd.concat(
        edges.assign(graph=name)[["graph", *edges]]
        for name, (edges, _) in zip(names, found, strict=True)
    )

    def draw(figure: Figure) -> None:
        rows = math.ceil(len(chosen) / COLUMNS)
        columns = math.ceil(len(chosen) / rows)
        figure.set_size_inches(PAGE_INCHES / COLUMNS * columns, 1.95 * rows)
        for index, (one, name, (edges, directed)) in enumerate(
            zip(chosen, names, found, strict=True)
        ):
            axes = figure.add_subplot(rows, columns, index + 1)
            pairs, colour = edges[["sender", "reader"]].to_numpy(), TOPOLOGIES.get(one.graph, BLUE)
            draw_graph(
                axes, one.settings["workers"], pairs, directed, one.graph, colour, small=True
            )
            gap = "".join(f"\nspectral gap {gap:.3g}" for gap in _gap(one))
            axes.set_title(wrapped(name, 26) + gap, parse_math=False)

    sizes = [one.settings["workers"] for one in chosen]
    notes = {
        f"{sizes[0]:,} workers.": len(set(sizes)) == 1,
        "An edge is a positive weight in the first seed's mixing matrix.": True,
        "A time-varying graph shows the edges, and the gap, of its whole period.": bool(
            (table["period"] > 1).any()
        ),
        f"{ARROWS}.": any(map(has_arrows, sizes, (d for _, d in found))),
        f"A graph shows at most {MAX_EDGES:,} edges.": any(len(e) == MAX_EDGES for e, _ in found),
        f"Shown are {len(chosen)} of {len(distinct):,} graphs.": len(chosen) < len(distinct),
    }
    caption = " ".join(note for note, applies in notes.items() if applies)
    yield Chart(
        name="graphs", title="Communication graphs", caption=caption, table=table, draw=draw
    )


def _settings(series: Series) -> dict[str, object]:
    args = {key: v for key, v in series.settings.items() if key.startswith("topology.")}
    return args | {"workers": series.settings["workers"]}


def _name(series: Series) -> str:
    return lookup.short_name(series.settings["topology.name"])


def _gap(series: Series) -> list[float]:
    return list(series.finals("topology/spectral_gap")[:1])


def _order(series: Series) -> tuple[int, list[float]]:
    return series.settings["workers"], _gap(series)


def _edges(run: StoredRun) -> tuple[pd.DataFrame, bool]:
    """Those of a whole period with their mean weights, and whether they are directed."""
    workers, path = run.settings["workers"], run.folder / "mixing_matrix.csv"
    with reading(path if path.exists() else (path := path.with_suffix(".npz"))):
        stacked = read_matrices(path).tocoo()
        period = stacked.shape[0] // workers
        matrix = between(workers, stacked.col, stacked.row % workers, stacked.data / period)
    edges, directed, _ = edges_of(matrix)
    senders, readers = edges.T
    weights = matrix[readers, senders] if len(edges) else []
    columns = {"sender": senders, "reader": readers, "weight": weights}
    return pd.DataFrame(columns).assign(directed=directed, period=period), directed
