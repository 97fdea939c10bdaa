"""A graph or a matrix written out in the setting itself, so that config.yaml repeats the run.

`edges:0-1,1-2=0.5,3` is two edges, one of them with a weight, and a lone node. `0>1` is directed,
and `;` starts the next round of a period. A matrix is nested lists, as JSON.
"""

import json
import re
import zlib
from collections.abc import Iterable
from numbers import Integral
from typing import TYPE_CHECKING, Any

from dsgd.errors import InputError

if TYPE_CHECKING:
    import networkx as nx

PREFIX = "edges:"
ITEM = re.compile(r"(\d{1,18})(?:([->])(\d{1,18})(?:=([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?))?)?")
MAX_ENTRIES = 2**18


def is_graph(text: str) -> bool:
    return bool(re.match(rf"{PREFIX}\s*\d|\[\s*\[", text))


def label(text: str) -> str:
    return f"{'graph' if text.startswith(PREFIX) else 'matrix'}-{zlib.crc32(text.encode()):08x}"


def worker_numbers(period: "Iterable[nx.Graph]") -> dict[Any, int]:
    """Numbered nodes go in the order of their numbers, and others as they were added.

    A round need not name the workers that sit it out.
    """
    nodes = list(dict.fromkeys(node for graph in period for node in graph))
    if all(isinstance(n, Integral) or (isinstance(n, str) and n.isdecimal()) for n in nodes):
        nodes.sort(key=int)
    return {node: worker for worker, node in enumerate(nodes)}


def edge_weight(value: Any, sender: Any, reader: Any) -> float:
    try:
        if 0 <= (weight := float(value)) < float("inf"):
            return weight
    except (TypeError, ValueError):
        pass
    raise InputError(
        f"topology: the edge from {sender} to {reader} has the weight {value!r}. "
        "Give a finite number of at least 0, or no weight."
    )


def frame_values(frame: Any) -> Any:
    """Rows that have the columns' labels go in their order, since they may have been sorted."""
    places = {str(label): place for place, label in enumerate(frame.index)}
    columns = [str(label) for label in getattr(frame, "columns", [])]
    if len(frame) == len(places) and sorted(places) == sorted(columns):
        frame = frame.iloc[[places[label] for label in columns]]
    return frame.to_numpy()


def written(value: Any) -> str | None:
    """The text of a networkx graph, a matrix or a list of either. None for anything else."""
    period = value if isinstance(value, list | tuple) else [value]
    if period and all(hasattr(graph, "is_directed") for graph in period):
        _check_size(sum(graph.number_of_edges() for graph in period), "edges")
        if not (number := worker_numbers(period)):
            raise InputError("topology: the graph has no nodes. Add one for each worker.")
        return PREFIX + ";".join(_edges(graph, number) for graph in period)
    try:
        text = json.dumps(value, default=_lists, separators=(",", ":"))
    except TypeError:
        return None
    _check_size(text.count(",") + 1, "entries")
    return text if is_graph(text) else None


def parsed(text: str) -> Any:
    if text.startswith(PREFIX):
        return [_graph(part) for part in text.removeprefix(PREFIX).split(";")]
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"topology: not a matrix like [[0, 1], [1, 0]]: {error}.") from None


def _check_size(count: int, noun: str) -> None:
    if count > MAX_ENTRIES:
        raise InputError(
            f"topology: {count:,} {noun} are more than the {MAX_ENTRIES:,} that config.yaml keeps. "
            "Save them in a file, or return them from a function."
        )


def _lists(array: Any) -> Any:
    if hasattr(array, "toarray") or len(getattr(array, "shape", ())) > 1:
        _check_size(array.shape[-2] * array.shape[-1], "entries")
    if hasattr(array, "to_numpy"):
        return frame_values(array)
    for method in ("toarray", "tolist"):
        if hasattr(array, method):
            return getattr(array, method)()
    raise TypeError


def _edges(graph: "nx.Graph", number: dict[Any, int]) -> str:
    sign, order = (">", list) if graph.is_directed() else ("-", sorted)
    edges = sorted(
        (*order((number[u], number[v])), edge_weight(weight, u, v))
        for u, v, weight in graph.edges(data="weight", default=1)
    )
    items = [f"{u}{sign}{v}" + f"={weight!r}" * (weight != 1) for u, v, weight in edges]
    lone = set(number.values()) - {worker for edge in edges for worker in edge[:2]}
    return ",".join([*items, *map(str, sorted(lone))])


def _graph(text: str) -> "nx.Graph":
    import networkx as nx  # not at the top: checking settings must be instant

    directed = ">" in text
    graph = nx.MultiDiGraph() if directed else nx.MultiGraph()
    for item in text.replace(",", " ").split():
        if not (match := ITEM.fullmatch(item)):
            raise InputError(f"topology: {item!r} is not an edge. Write 0-1, 0>1 or 0-1=0.25.")
        u, sign, v, weight = match.groups()
        graph.add_node(int(u))
        if sign:
            graph.add_edge(int(u), int(v), weight=weight or 1)
        if sign == "-" and directed and u != v:
            graph.add_edge(int(v), int(u), weight=weight or 1)
    return graph
