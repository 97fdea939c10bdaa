"""A picture of a graph beside its spectrum."""

from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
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


def draw_topology(topology: Topology, name: str, gap: float, path: Path) -> None:
    figure = Figure(figsize=(10, 4.6), layout="constrained")
    graph, spectrum = figure.subplots(1, 2)
    title = f"{name}, {counted(topology.workers, 'worker')}: spectral gap {gap:.4g}"
    figure.suptitle(title, parse_math=False)
    _draw_graph(graph, topology, name)
    _draw_spectrum(spectrum, topology)
    try:
        figure.savefig(path, dpi=150, format=path.suffix[1:] or "png")
    except (OSError, ValueError) as error:
        raise InputError(f"--picture: cannot write {path}: {error}.") from error


def _draw_graph(axes: Axes, topology: Topology, name: str) -> None:
    workers, matrix = topology.workers, topology.dense()
    directed = not np.array_equal(matrix, matrix.T)
    adjacent = (matrix > 0) & ~np.eye(workers, dtype=bool)
    edges = np.argwhere(adjacent.T if directed else np.triu(adjacent))  # (sender, reader)
    points = _positions(workers, name)
    caption = "Arrows point the way that weights travel" if directed else ""
    if len(edges) > MAX_EDGES:
        caption = f"{MAX_EDGES:,} of {len(edges):,} edges"
        edges = edges[np.random.default_rng(0).choice(len(edges), MAX_EDGES, replace=False)]

    area = float(np.clip(9000 / workers, 2, 330))
    alpha = float(np.clip(4 * workers / max(len(edges), 1), 0.05, 1))
    if workers <= MAX_LABELLED:
        graph = nx.empty_graph(workers, nx.DiGraph if directed else nx.Graph)
        graph.add_edges_from(edges.tolist())
        # Curved edges keep a torus's wraparound from hiding behind its rows.
        curved = {"arrows": True, "connectionstyle": "arc3,rad=0.18"} if name == "torus" else {}
        nx.draw_networkx(
            graph,
            dict(enumerate(points)),
            ax=axes,
            node_size=area,
            node_color=BLUE,
            font_color="white",
            font_size=9 if workers <= 32 else 6.5,
            edge_color=to_hex((GREY, alpha), keep_alpha=True),
            **curved,
        )
    else:
        axes.add_collection(LineCollection(list(points[edges]), color=GREY, alpha=alpha, lw=0.4))
        axes.scatter(points[:, 0], points[:, 1], s=area / 3, color=BLUE, zorder=2, linewidths=0)
    axes.set_title(caption, fontsize=9, color=GREY, y=-0.06)
    axes.set_aspect("equal", adjustable="datalim")
    axes.set_axis_off()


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
