"""Reading a graph or its matrices from a file."""

import csv
import gzip
import json
import math
import re
import zlib
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile, ZipFile

import networkx as nx
import numpy as np
import scipy.sparse

from dsgd.errors import InputError
from dsgd.settings import rules
from dsgd.settings.sections import MAX_WORKERS
from dsgd.topology.edge_list import edge_list
from dsgd.topology.matrices import check_size
from dsgd.topology.table import Table
from dsgd.topology.topology import MAX_PERIOD

MAX_TEXT_BYTES = 32 * 2**20
MAX_LINES = 2**18
MAX_ARRAY_BYTES = 512 * 2**20
UNREAD = r"\.(adjlist|dot|gexf|gml|gpickle|json|mat|mtx|net|parquet|pickle|pkl|pt|xlsx?|ya?ml|zip)"
"""Some of these would pass for an edge list, and be misread."""
FORMATS = "Use an edge list, GraphML, or a matrix as CSV, .npy or .npz."
TOO_LARGE = f"Save a graph of up to {MAX_WORKERS:,} nodes as a matrix, with scipy.sparse.save_npz."
DAMAGE = (OSError, ValueError, LookupError, EOFError, BadZipFile, zlib.error, csv.Error)
FALSE_HEADER = (MemoryError, OverflowError)
"""From an array that claims to be larger than its file."""


def read_graph(path: Path, directed: bool | None = None) -> Any:
    """A graph, a matrix or a period of matrices. A run's folder stands for its matrices."""
    if path.is_dir():
        path = next(path.glob("mixing_matrix.*"), path)
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if not path.is_file() or re.fullmatch(UNREAD, suffix):
        raise InputError(f"topology: {path} is not in a format that dsgd reads. {FORMATS}")
    directed = rules.optional(rules.FLAG).apply("topology.args.directed", directed)
    try:
        if suffix in (".npy", ".npz"):
            found = _unstacked(_array(path), path)
        elif (text := _text(path)).lstrip().startswith("<"):
            found = _graphml(text, path)
        elif (table := _table(text, path)).is_matrix:
            found = _unstacked(table.matrix(), path)
        else:
            return edge_list(table, directed)
    except InputError:
        raise
    except (*DAMAGE, *FALSE_HEADER, ParseError, nx.NetworkXError) as error:
        reason = str(error).split(". ")[0].rstrip(".")  # numpy goes on to suggest unpickling
        raise InputError(f"topology: cannot read {path}: {reason}. {FORMATS}") from error
    if directed is not None:
        raise InputError(
            f"topology.args.directed: {path} is not an edge list, and shows its directions "
            "itself. Leave the argument out."
        )
    return found


def _text(path: Path) -> str:
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
        content = file.read(MAX_TEXT_BYTES + 1)
    _check_bytes(len(content), MAX_TEXT_BYTES, path)
    text = content.decode(json.detect_encoding(content), "backslashreplace")
    if "\0" in text:
        raise ValueError("it is not text")
    return text


def _array(path: Path) -> Any:
    if path.suffix.lower() == ".npy":
        _check_bytes(path.stat().st_size, MAX_ARRAY_BYTES, path)
        return np.lib.format.open_memmap(path, "r")
    with ZipFile(path) as archive:
        _check_bytes(sum(item.file_size for item in archive.infolist()), MAX_ARRAY_BYTES, path)
    with np.load(path, allow_pickle=False) as arrays:
        if len(arrays) == 1:
            return arrays[arrays.files[0]]
        if "format" not in arrays:
            raise ValueError(f"it holds {len(arrays)} arrays instead of one")
    matrix = scipy.sparse.load_npz(path)
    check_size(max(matrix.shape[-1], math.ceil(matrix.shape[0] / MAX_PERIOD)), str(path))
    if hasattr(matrix, "check_format"):
        matrix.check_format()  # scipy trusts the stored indices otherwise
    return scipy.sparse.csr_array(matrix)


def _unstacked(array: Any, path: Path) -> Any:
    """The matrices of a period may stand one below the other."""
    if array.ndim != 2 or not 0 < array.shape[1] < array.shape[0]:
        return array
    rows, workers = array.shape
    if not scipy.sparse.issparse(array) and workers == 2 and array.max() > 1:
        raise InputError(
            f"topology: {path} looks like an array of edges, not a matrix. Save it as text."
        )
    return array if rows % workers else [array[k : k + workers] for k in range(0, rows, workers)]


def _graphml(text: str, path: Path) -> nx.Graph:
    if "<!ENTITY" in text:
        raise InputError(
            f"topology: {path} declares XML entities, which are not read. Remove them."
        )
    if len(re.findall(r"<graph[\s>]", text)) > 1:
        raise InputError(f"topology: {path} holds several graphs. Save one graph in a file.")
    return nx.parse_graphml(text.lstrip())


def _check_bytes(size: int, limit: int, path: Path) -> None:
    if size > limit:
        raise InputError(f"topology: {path} holds more than {limit >> 20} MB. {TOO_LARGE}")


def _table(text: str, path: Path) -> Table:
    if max(text.count("\n"), text.count("\r")) > MAX_LINES:
        raise InputError(f"topology: {path} has more than {MAX_LINES:,} lines. {TOO_LARGE}")
    return Table.of(text, str(path))
