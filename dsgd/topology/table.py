"""Text as rows of cells, and whether they are a matrix or a list of edges."""

import csv
import re
import unicodedata
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple, NoReturn

import numpy as np

from dsgd import lookup
from dsgd.errors import InputError

SPREADSHEET_ERROR = r"N/A|NAME\?|[A-Z/0]+!"
COMMENT = re.compile(rf'^[\s"]*(#(?!{SPREADSHEET_ERROR})|%|//|```)|^sep=.$|\s#\s')
ATTRIBUTES = re.compile(r"""[\s,;]"?(\{.*\})"?[\s,;]*$""")
ARROW = re.compile(r"\s*(->|→|<->|--)\s*")
SOURCE = re.compile(r"(source|src|from|sender|start|u|i)(node)?(id)?|(node|worker|vertex)(1|a)")
TARGET = re.compile(
    r"(target|dst|dest|destination|to|reader|receiver|end|v|j)(node)?(id)?"
    r"|(node|worker|vertex)(2|b)"
)
MAX_TITLE_ROWS = 10


@lru_cache(maxsize=2**16)
def number(cell: str) -> float | None:
    """Also a fraction, a percentage, a truth value or a decimal comma. None for other text."""
    text = cell.lower().replace(",", ".").replace("−", "-")
    text = {"true": "1", "false": "0"}.get(text, text)
    top, slash, bottom = re.sub(r"\s*%$", "/100", text).partition("/")
    try:
        return None if "_" in text else float(top) / (float(bottom) if slash else 1)
    except (ValueError, ZeroDivisionError):
        return None


class Row(NamedTuple):
    line: int
    cells: list[str]
    attributes: str
    """The dict that networkx writes after an edge."""


@dataclass(frozen=True)
class Table:
    name: str
    header: list[str]
    rows: list[Row]
    comments: str
    has_arrows: bool

    @classmethod
    def of(cls, text: str, name: str) -> "Table":
        lines, comments = [], []
        for place, line in enumerate(unicodedata.normalize("NFKC", text).splitlines(), 1):
            if found := COMMENT.search(line):
                line, comment = line[: found.start()], line[found.end() :]
                comments.append(comment.strip())
            found = ATTRIBUTES.search(line) if "{" in line else None
            if line.strip(' \t,;|"\x1a'):
                lines.append(
                    (place, line[: found.start()], found[1]) if found else (place, line, "")
                )
        if not lines:
            raise InputError(f"topology: {name} is empty. Give an edge on each line, as in 0 1.")
        sample = [line for _, line, _ in lines[-100:]]
        delimiter = next(
            (mark for mark in "\t;|," if 2 * sum(mark in s.strip() for s in sample) > len(sample)),
            " ",
        )
        rows = [Row(place, _cells(line, delimiter), more) for place, line, more in lines]
        has_arrows = all(re.search("(?<!<)->|→", line) for line in sample)
        return cls(name, *_header_and_body(rows), "\n".join(comments), has_arrows)

    def refuse(self, row: Row, fault: str) -> NoReturn:
        raise InputError(f"topology: line {row.line} of {self.name} {fault}")

    @cached_property
    def is_matrix(self) -> bool:
        """Two columns of names, or of whole numbers beyond 0 and 1, are the ends of edges."""
        rows = [row.cells for row in self.rows]
        if _names_rows(self.header, self.rows):
            return True
        is_named = 2 * sum(number(cells[:2][-1]) is None for cells in rows) > len(rows)
        if is_named or end_columns(self.header) or any(row.attributes for row in self.rows):
            return False
        ends = {number(cell) or 0 for cells in rows for cell in cells[:2]}
        if self._has_labels or any(end % 1 for end in ends) or rows == [["1"]]:
            return True
        if max(ends) <= 1:
            return len(rows) > 1
        is_square = all(len(cells) == len(rows) for cells in rows)
        is_symmetric = is_square and rows == [*map(list, zip(*rows, strict=True))]
        return (is_square and len(rows) > 3) or (is_symmetric and len(rows) == 3)

    def matrix(self) -> np.ndarray:
        skip, values = int(self._has_labels), []
        width = int(np.median([len(row.cells) for row in self.rows]) + 0.5)
        for row in self.rows:
            if len(row.cells) != width:
                self.refuse(
                    row, f"has {len(row.cells)} cells, and others {width}. Write 0 for no link."
                )
            values.append([number(cell) for cell in row.cells[skip:]])
            if None in values[-1]:
                cell = row.cells[skip + values[-1].index(None)]
                self.refuse(row, f"has {cell!r} where a number belongs. Write 0 for no link.")
        if _names_rows(self.header, self.rows):  # they may have been sorted since
            place = {row.cells[0]: place for place, row in enumerate(self.rows)}
            values = [values[place[label]] for label in self.header[-len(values) :]]
        return np.array(values, float)

    @cached_property
    def _has_labels(self) -> bool:
        first, width = [row.cells[0] for row in self.rows], len(self.rows[0].cells)
        is_index = all(number(cell) is None for cell in first) or (width > 3 and _counts(first))
        return _names_rows(self.header, self.rows) or (len(first) == width - 1 and is_index)


def end_columns(header: list[str]) -> tuple[int, int] | None:
    """The columns that the header calls an edge's source and target."""
    words = [lookup.spelling(cell) for cell in header[:16]]
    sources, targets = (
        [column for column, word in enumerate(words) if pattern.fullmatch(word)]
        for pattern in (SOURCE, TARGET)
    )
    return (sources[0], targets[0]) if sources and targets else None


def _cells(line: str, delimiter: str) -> list[str]:
    if delimiter == " " or delimiter not in line:
        line = ARROW.sub(" ", line)
        line, delimiter = " ".join(line.split()), " "
    cells = [
        cell.strip()
        for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    ]
    while cells and not cells[-1]:
        cells.pop()
    return cells or [""]


def _header_and_body(rows: list[Row]) -> tuple[list[str], list[Row]]:
    """Empty columns at the left and titles are dropped, and so is an index without a name."""
    while all(len(row.cells) > 1 and not row.cells[0] for row in rows):
        rows = _without_first_column(rows)
    start = _first_data_row(rows)
    header, body = rows[start - 1].cells if start else [], rows[start:]
    if header[:1] in ([""], ["Unnamed: 0"]) and not _names_rows(header, body):
        return header[1:], _without_first_column(body)
    return header, body


def _first_data_row(rows: list[Row]) -> int:
    top = rows[: min(len(rows) - 1, MAX_TITLE_ROWS)]
    for place, row in enumerate(top):
        if _is_header(row.cells, rows[place + 1 :]):
            return place + 1
        if _is_numeric(row):
            return place
    return len(top) if _is_numeric(rows[len(top)]) else 0


def _is_header(cells: list[str], below: list[Row]) -> bool:
    if _names_rows(cells, below):
        return True
    if ends := end_columns(cells):  # unless nodes have those names
        names = {cells[end] for end in ends}
        return not any(names & {*row.cells} for row in below if row.cells != cells)
    if len(cells) < 2 or len(cells) != len(below[0].cells):
        return False
    if _counts(cells) and len(below) % len(cells) == 0:  # pandas numbers a matrix's columns
        return len(cells) > 3 or all((number(c) or 0) <= 1 for row in below for c in row.cells)
    return not cells[0] and len(set(cells)) == len(cells)


def _names_rows(header: list[str], body: list[Row]) -> bool:
    """Whether a header has the labels in the first column of a square matrix."""
    size = len(body)
    has_corner = len(header) == size + 1 and number(header[0]) is None
    if len(body[0].cells) != size + 1 or not (has_corner or len(header) == size) or size < 2:
        return False
    return sorted(set(header[-size:])) == sorted(row.cells[0] for row in body)


def _without_first_column(rows: list[Row]) -> list[Row]:
    return [row._replace(cells=row.cells[1:] or [""]) for row in rows]


def _is_numeric(row: Row) -> bool:
    """The second cell is a number in a list of numbered edges, and in any row of a matrix."""
    is_number = [number(cell) is not None for cell in row.cells]
    return all(is_number[:2]) or (len(is_number) > 2 and all(is_number[1:]))


def _counts(cells: list[str]) -> bool:
    return any(cells == [str(k + first) for k in range(len(cells))] for first in (0, 1))
