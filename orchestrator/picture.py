"""A picture of a graph beside its spectrum."""

from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from dsgd import InputError
from dsgd.topology import Topology, eigenvalues
from dsgd.topology.graphs import lattice_shape
from orchestrator.tables import counted

BLUE, ORANGE, GREY = "#1f6fb2", "#d95f02", "#8a8f98"
MAX_LABELLED = 64
MAX_EDGES = 20_000
MAX_VECTOR_EDGES = 2_500
BEND = 0.18
"""Curved edges keep a torus's wraparound from hiding behind its rows."""


def draw_topology(topology: Topology, name: str, gap: float, path: Path) -> None:
    figure = Figure(figsize=(10, 4.6), layout="constrained")
    graph, spectrum = figure.subplots(1, 2)
    title = f"{name}, {counted(topology.workers, 'worker')}: spectral gap {gap:.4g}"
    figure.suptitle(title, parse_math=False)
    edges, directed, total = edges_of(topology.dense())
    draw_graph(graph, topology.workers, edges, directed, name, BLUE)
    caption = "Arrows point the way that weights travel" * has_arrows(topology.workers, directed)
    if len(edges) < total:
        caption = f"{len(edges):,} of {total:,} edges"
    graph.set_title(caption, fontsize=9, color=GREY, y=-0.06)
    _draw_spectrum(spectrum, topology)
    try:
        figure.savefig(path, dpi=150, format=path.suffix[1:] or "png")
    except (OSError, ValueError) as error:
        raise InputError(f"--picture: cannot write {path}: {error}.") from error


def edges_of(matrix: np.ndarray) -> tuple[np.ndarray, bool, int]:
    """(sender, reader) pairs to draw, whether they are directed, and how many the graph has."""
    directed = not np.array_equal(matrix, matrix.T)
    adjacent = (matrix > 0) & ~np.eye(len(matrix), dtype=bool)
    edges = np.argwhere(adjacent.T if directed else np.triu(adjacent))
    if (total := len(edges)) > MAX_EDGES:
        edges = edges[np.random.default_rng(0).choice(total, MAX_EDGES, replace=False)]
    return edges, directed, total


def has_arrows(workers: int, directed: bool) -> bool:
    return directed and workers <= MAX_LABELLED


def draw_graph(
    axes: Axes,
    workers: int,
    edges: np.ndarray,
    directed: bool,
    name: str,
    colour: str,
    small: bool = False,
) -> None:
    """A `small` picture, one of several across a page, does not number its nodes."""
    points = _positions(workers, name)
    area = float(np.clip(9000 / workers, 2, 330))
    alpha = float(np.clip(4 * workers / max(len(edges), 1), 0.05, 1))
    if workers <= MAX_LABELLED and not small:
        graph = nx.empty_graph(workers, nx.DiGraph if directed else nx.Graph)
        graph.add_edges_from(edges.tolist())
        curved = {"arrows": True, "connectionstyle": f"arc3,rad={BEND}"} if name == "torus" else {}
        nx.draw_networkx(
            graph,
            dict(enumerate(points)),
            ax=axes,
            node_size=area,
            node_color=colour,
            font_color="white",
            font_size=9 if workers <= 32 else 6.5,
            edge_color=to_hex((GREY, alpha), keep_alpha=True),
            **curved,
        )
    else:
        _draw_edges(axes, points[edges], has_arrows(workers, directed), name, alpha)
        size = area / (14 if small else 3)
        axes.scatter(points[:, 0], points[:, 1], s=size, color=colour, zorder=3, linewidths=0)
    axes.set_aspect("equal", adjustable="datalim")
    axes.set_axis_off()


def _draw_edges(axes: Axes, ends: np.ndarray, arrows: bool, name: str, alpha: float) -> None:
    """All at once, which is much quicker than networkx's patch for each."""
    starts, spans = ends[:, 0], ends[:, 1] - ends[:, 0]
    if name == "torus":
        along = np.linspace(0, 1, 13)[:, None]
        aside = 2 * BEND * along * (1 - along) * (spans[:, ::-1] * [1, -1])[:, None]
        ends = starts[:, None] + along * spans[:, None] + aside
    lines = LineCollection(list(ends), color=GREY, alpha=alpha, lw=0.5)
    lines.set_rasterized(len(ends) > MAX_VECTOR_EDGES)
    axes.add_collection(lines)
    if arrows:
        lengths = np.linalg.norm(spans, axis=1, keepdims=True)
        middles, ways = starts + 0.62 * spans, spans / lengths * np.ptp(starts) * 0.035
        wings = ways[:, ::-1] * [0.3, -0.3]
        heads = np.stack([middles, middles - ways + wings, middles - ways - wings], axis=1)
        axes.add_collection(PolyCollection(list(heads), color=GREY, alpha=alpha, lw=0))


def _positions(workers: int, name: str) -> np.ndarray:
    if name in ("grid", "torus"):
        row, column = np.divmod(np.arange(workers), lattice_shape(workers)[1])
        return np.column_stack([column, -row]).astype(float)
    hubs = int(name == "star")
    angles = np.linspace(0, 2 * np.pi, workers - hubs, endpoint=False)
    return np.vstack([np.zeros((hubs, 2)), np.column_stack([np.sin(angles), np.cos(angles)])])


def _draw_spectrum(axes: Axes, topology: Topology) -> None:
    values = eigenvalues(topology)
    slowest = abs(values[1]) if len(values) > 1 else 0.0
    size = float(np.clip(1500 / len(values), 3, 30))
    line: dict[str, Any] = {"color": ORANGE, "linestyle": "--", "linewidth": 1}
    label = f"second largest modulus, {slowest:.4g}"
    if np.abs(values.imag).max() > 1e-9:
        circle = np.exp(1j * np.linspace(0, 2 * np.pi, 200))
        axes.plot(circle.real, circle.imag, color=GREY, linewidth=0.6)
        axes.plot(slowest * circle.real, slowest * circle.imag, label=label, **line)
        axes.scatter(values.real, values.imag, s=size, color=BLUE, zorder=2)
        axes.set(xlabel="real part", ylabel="imaginary part", aspect="equal")
    else:
        ranks = np.arange(1, len(values) + 1)
        axes.axhline(0, color=GREY, linewidth=0.6)
        axes.axhline(slowest, label=label, **line)
        axes.scatter(ranks, np.sort(values.real)[::-1], s=size, color=BLUE, zorder=2)
        axes.set(xlabel="rank", ylabel="eigenvalue", ylim=(-1.08, 1.08))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set_title("Eigenvalues of the mixing matrix", fontsize=10)
    axes.legend(loc="lower left", fontsize=9)
    axes.spines[["top", "right"]].set_visible(False)
