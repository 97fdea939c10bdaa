"""A table with an edge in each row, as a graph."""

import math
import re
from collections import Counter

import networkx as nx

from dsgd.errors import InputError
from dsgd.topology.matrices import check_size
from dsgd.topology.notes import note
from dsgd.topology.table import SPREADSHEET_ERROR, Row, Table, end_columns, number

WEIGHT = re.compile(r"""["']weight["']+: *(?:np\.\w+\()?([^,})]+)""")

Node = int | str


def edge_list(table: Table, directed: bool | None) -> nx.Graph:
    """A row with one cell is a node, which need not have an edge."""
    if len(table.rows) == 1 and end_columns(table.rows[0].cells):
        table.refuse(table.rows[0], "is a header, and no edge follows. Give one on each line.")
    is_named = bool(named := end_columns(table.header))
    if not is_named:
        _check_not_neighbours(table)
    ends = named or (0, 1)
    weight_column = _weight_column(table, ends)
    if is_named and weight_column is not None:
        _check_weights_are_complete(table, weight_column)
    nodes: dict[Node, Row] = {}
    edges: dict[tuple[Node, ...], float] = {}
    for row in table.rows:
        if is_named and row.cells == table.header:  # files were joined
            continue
        edge = tuple(_node(table, row, end) for end in (ends if len(row.cells) > 1 else [0]))
        for node in edge:
            nodes.setdefault(node, row)
        check_size(len(nodes), f"{table.name}, up to line {row.line},")
        if len(row.cells) > (len(table.header) if is_named else 3):
            table.refuse(
                row,
                f"has {len(row.cells)} cells, more than an edge needs, and the file is not a "
                "square matrix. Name every column in a header, two of them source and target.",
            )
        weight = _weight(table, row, weight_column)
        if len(edge) == 2 and edges.setdefault(edge, weight) != weight:
            table.refuse(row, "repeats an edge with another weight. Keep one of them.")
    _check_names(table, nodes, edges)
    if directed is None:
        directed = _is_directed(table, edges)
    elif not directed and any(edges.get(edge[::-1], w) != w for edge, w in edges.items()):
        raise InputError(
            f"topology: {table.name} gives an edge another weight in each direction. "
            "Make them equal, or set topology.args.directed=true."
        )
    graph = nx.empty_graph(0, nx.DiGraph if directed else nx.Graph)
    graph.add_nodes_from(nodes)
    graph.add_weighted_edges_from((*edge, weight) for edge, weight in edges.items())
    return graph


def _check_not_neighbours(table: Table) -> None:
    """Lists of neighbours, and edges after an index, would pass for edges with weights."""
    if re.search(r"^GMT \w{3} ", table.comments, re.M):
        raise InputError(
            f"topology: {table.name} is one of networkx's adjacency lists. Use write_edgelist."
        )
    triples = [[*map(number, row.cells)] for row in table.rows if len(row.cells) == 3]
    firsts, thirds = [cells[0] for cells in triples], {cells[2] for cells in triples}
    counts = any(firsts == [*range(start, start + len(firsts))] for start in (0, 1))
    if counts and len(thirds) > 2 and thirds <= {*range(len(table.rows) + 2)}:
        raise InputError(
            f"topology: the third column of {table.name} may hold weights or nodes. Name the "
            "columns in a header, as in source,target,weight or index,source,target."
        )


def _weight_column(table: Table, ends: tuple[int, int]) -> int | None:
    names = [cell.lower() for cell in table.header]
    if named := [column for column, name in enumerate(names) if name in ("weight", "weights", "w")]:
        return named[0]
    if end_columns(table.header):
        if unread := [name for k, name in enumerate(table.header) if name and k not in ends]:
            note(f"{table.name} has columns that are not read: {', '.join(unread)}.")
        return None
    return 2


def _check_weights_are_complete(table: Table, column: int) -> None:
    """A cell that was left empty would pass for a weight of 1."""
    edges = [row for row in table.rows if len(row.cells) > 1 and not row.attributes]
    empty = [row for row in edges if not any(row.cells[column : column + 1])]
    if 0 < len(empty) < len(edges):
        table.refuse(empty[0], "has no weight, and other edges have one. Fill it in.")


def _node(table: Table, row: Row, column: int) -> Node:
    cell = row.cells[column] if column < len(row.cells) else ""
    if cell.isdecimal():
        return int(cell)
    if (value := number(cell)) is not None and value.is_integer() and value >= 0:
        return int(value)  # numpy writes 1.000000000000000000e+00
    if value is not None or re.fullmatch(rf"[\d\s,;-]*|[(\[]\d+,?|#({SPREADSHEET_ERROR})", cell):
        table.refuse(
            row,
            f"has {cell!r} where a node belongs. Give two names or whole numbers of at least 0, "
            "with the same separator on every line.",
        )
    return cell


def _weight(table: Table, row: Row, column: int | None) -> float:
    cell = row.cells[column] if column is not None and column < len(row.cells) else ""
    if found := WEIGHT.search(row.attributes):
        cell = found[1]
    if (weight := number(cell or "1")) is None or not 0 <= weight < math.inf:
        table.refuse(
            row,
            f"has {cell!r} where a weight belongs. Give a number of at least 0, or name "
            "the columns in a header, two of them source and target. Start other text with #.",
        )
    return weight


def _check_names(
    table: Table, nodes: dict[Node, Row], edges: dict[tuple[Node, ...], float]
) -> None:
    """A header, a title or a footer would otherwise pass for nodes."""
    if not edges and len(nodes) > 1:
        table.refuse(table.rows[0], "has no edge. Separate its two nodes by a space or a comma.")
    numbers = [node for node in nodes if isinstance(node, int)]
    names = [node for node in nodes if isinstance(node, str)]
    degrees = Counter(node for edge in edges for node in set(edge))
    spellings: dict[str, str] = {}
    for name in names:
        if (other := spellings.setdefault(name.casefold().rstrip("."), name)) != name:
            note(f"{table.name} has both {other!r} and {name!r}, and they are two workers.")
        row = nodes[name]
        if len(numbers) > len(names) and degrees[name] < 2:
            table.refuse(row, f"has {name!r} among numbered nodes. Start other text with #.")
        is_outer = row is table.rows[0] and not table.header
        is_apart = all(degrees[cell] == len(row.cells[:2]) - 1 for cell in row.cells[:2])
        if is_outer and is_apart and max(degrees.values(), default=0) > 1:
            table.refuse(
                row,
                "names nodes that no other line has. If it is a header or a title, start it with "
                "#. If not, move it down.",
            )
    if not names and (gaps := set(range(1, min(max(numbers), len(numbers) + 1))) - set(numbers)):
        note(
            f"{table.name} has no node {min(gaps)}, so its {len(numbers)} nodes become workers in "
            "the order of their numbers. A node without edges needs a line of its own."
        )


def _is_directed(table: Table, edges: dict[tuple[Node, ...], float]) -> bool:
    """An undirected graph is written with every edge once, or with every edge both ways."""
    links = [edge for edge in edges if edge[0] != edge[1]]
    both = [edge for edge in links if edge[::-1] in edges]
    if len(both) == len(links) and all(edges[edge] == edges[edge[::-1]] for edge in both):
        return False
    if table.has_arrows or re.search(r"^directed graph", table.comments, re.I | re.M):  # as SNAP
        return True
    if both:
        raise InputError(
            f"topology: {table.name} lists the edge between {both[0][0]} and {both[0][1]} both "
            f"ways, but not every edge alike, so it may be directed. "
            "Set topology.args.directed=true or false."
        )
    return False
