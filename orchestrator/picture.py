"""A picture of a graph, or of a period's graphs, beside how fast it mixes."""

import math
from itertools import islice
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import to_hex
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import MaxNLocator
from scipy.sparse import csr_array

from dsgd import InputError
from dsgd.catalog import BUILT_IN
from dsgd.topology import Topology, eigenvalues
from dsgd.topology.graphs import lattice_shape
from dsgd.topology.links import adjacency, between, is_undirected
from dsgd.topology.spectrum import fourier_modes, shrinkage
from orchestrator.tables import counted

BLUE, ORANGE, GREY = "#1f6fb2", "#d95f02", "#8a8f98"
MAX_LABELLED = 64
MAX_EDGES = 20_000
MAX_VECTOR_EDGES = 2_500
MAX_ROUNDS, MAX_DECAY_ROUNDS = 16, 500
MAX_ARRANGED, MAX_DRAWN, MAX_DECOMPOSED = 128, 256, 1024
"""The most workers that get a layout of their own, lines for edges, and all eigenvalues."""
IRREGULAR = ("hierarchical", "random_regular", "erdos_renyi", "random_directed")
"""The built-in graphs whose shape a circle would hide."""
ARROWS = "Arrows point the way that weights travel"
PIXELS = "Links, by reader (down) and sender (across)"
BEND = 0.18
"""Curved edges keep a torus's wraparound from hiding behind its rows."""


def draw_topology(topology: Topology, name: str, gap: float, path: Path) -> None:
    figure = Figure(figsize=(10, 4.6), layout="constrained")
    halves = figure.add_gridspec(1, 2)
    graphs, mixing = (figure.add_subfigure(half) for half in (halves[0], halves[1]))
    over = f" over {topology.period} rounds" * (topology.period > 1)
    title = f"{name}, {counted(topology.workers, 'worker')}: spectral gap {gap:.4g}{over}"
    figure.suptitle(title, parse_math=False)
    graphs.supxlabel(_draw_rounds(graphs, topology, name), fontsize=9, color=GREY)
    is_quick = topology.workers <= MAX_DECOMPOSED or fourier_modes(topology) is not None
    axes = mixing.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    (_draw_spectrum if topology.period == 1 and is_quick else _draw_decay)(axes, topology)
    try:
        figure.savefig(path, dpi=150, format=path.suffix[1:] or "png")
    except (OSError, ValueError) as error:
        raise InputError(f"--picture: cannot write {path}: {error}.") from error


def _draw_rounds(figure: SubFigure, topology: Topology, name: str) -> str:
    """A panel for each round of the period. Returns their caption."""
    workers, period = topology.workers, topology.period
    shown = min(period, MAX_ROUNDS)
    columns = math.ceil(math.sqrt(shown))
    as_pixels = workers > MAX_DRAWN and name not in ("grid", "torus")
    notes = {f"The first {shown} of {period} rounds": shown < period, PIXELS: as_pixels}
    for turn in range(shown):
        axes = figure.add_subplot(math.ceil(shown / columns), columns, turn + 1)
        if period > 1:
            axes.set_title(f"round {turn}", fontsize=9, pad=2)
        if as_pixels:
            _draw_pixels(axes, topology.sparse(turn), MAX_DRAWN // columns)
            continue
        edges, directed, total = edges_of(topology.sparse(turn))
        layout = name if period == 1 else "ring"  # a worker keeps its place in every round
        draw_graph(axes, workers, edges, directed, layout, BLUE, small=period > 1)
        notes[ARROWS] = notes.get(ARROWS) or has_arrows(workers, directed)
        notes[f"{len(edges):,} of {total:,} edges"] = len(edges) < total
    return ". ".join(note for note, applies in notes.items() if applies)


def _draw_pixels(axes: Axes, matrix: csr_array, side: int) -> None:
    """The edges of a large graph would fill a disc."""
    readers, senders = (ends * side // matrix.shape[0] for ends in adjacency(matrix).nonzero())
    counts = between(side, senders, readers).toarray()
    axes.imshow(counts, cmap="Blues", vmin=0, vmax=max(counts.max(), 1), interpolation="nearest")
    axes.set(xticks=[], yticks=[])


def edges_of(matrix: csr_array) -> tuple[np.ndarray, bool, int]:
    """(sender, reader) pairs to draw, whether they are directed, and how many the graph has."""
    linked = matrix != 0
    directed = not is_undirected(linked)
    edges = np.column_stack(csr_array(linked.T).nonzero())
    edges = edges[edges[:, 0] != edges[:, 1] if directed else edges[:, 0] < edges[:, 1]]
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
    points = _positions(workers, edges, name)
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
    lines = LineCollection(list(ends), color=GREY, alpha=alpha, lw=0.9 if len(ends) <= 32 else 0.5)
    lines.set_rasterized(len(ends) > MAX_VECTOR_EDGES)
    axes.add_collection(lines)
    if arrows:
        lengths = np.linalg.norm(spans, axis=1, keepdims=True)
        middles, ways = starts + 0.62 * spans, spans / lengths * np.ptp(starts) * 0.035
        wings = ways[:, ::-1] * [0.3, -0.3]
        heads = np.stack([middles, middles - ways + wings, middles - ways - wings], axis=1)
        axes.add_collection(PolyCollection(list(heads), color=GREY, alpha=alpha, lw=0))


def _positions(workers: int, edges: np.ndarray, name: str) -> np.ndarray:
    if name in ("grid", "torus"):
        row, column = np.divmod(np.arange(workers), lattice_shape(workers)[1])
        return np.column_stack([column, -row]).astype(float)
    if (name in IRREGULAR or name not in BUILT_IN["topology"]) and 3 < workers <= MAX_ARRANGED:
        graph = nx.empty_graph(workers)
        graph.add_edges_from(edges.tolist())
        if nx.is_connected(graph) and nx.density(graph) < 0.5:
            return np.array(list(nx.kamada_kawai_layout(graph).values()))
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


def _draw_decay(axes: Axes, topology: Topology) -> None:
    """For graphs whose eigenvalues say little, or take minutes to find."""
    shares = islice(shrinkage(topology), max(MAX_DECAY_ROUNDS, topology.period))
    left = np.cumprod([1, *shares])
    left = left[: np.count_nonzero(left > 1e-4) + 1]
    shown = left[left > 0]
    axes.semilogy(shown, color=BLUE, marker="o" if len(left) <= 80 else "", markersize=3)
    if not left[-1]:
        label = f"exact mean after {counted(len(shown), 'round')}"
        axes.axvline(len(shown), color=ORANGE, linestyle="--", linewidth=1, label=label)
        axes.legend(loc="lower left", fontsize=9)
    axes.set(xlabel="rounds", ylabel="share of the disagreement left")
    axes.set_ylim(min(shown[-1] / 2, 0.08), 1.2)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set_title("Gossip from random values", fontsize=10)
