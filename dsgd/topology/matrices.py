"""Checking a user's matrices, and undoing their rounding."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array, csr_array, diags_array, issparse, vstack
from scipy.sparse.linalg import lsqr

from dsgd.errors import InputError
from dsgd.settings.sections import MAX_WORKERS
from dsgd.topology.notes import note

EXACT = 1e-12
SINGLE_PRECISION = 5e-7
PASSES = 20
FEWEST_DIGITS = 2
"""With one digit, 0.5 + 0.4 would pass for a rounded 1."""


def in_round(name: str, turn: int, period: int) -> str:
    return name if period == 1 else f"round {turn} of {name}"


def check_size(workers: int, name: str) -> None:
    if not 1 <= workers <= MAX_WORKERS:
        raise InputError(
            f"topology: {name} has {workers:,} nodes. Use a graph of 1 to {MAX_WORKERS:,}."
        )


def as_matrix(value: Any, name: str) -> csr_array:
    """A dense or sparse array, if it is square, finite and not negative."""
    if value.ndim != 2 or value.shape[0] != value.shape[1]:
        raise InputError(
            f"topology: {name} has the shape {' × '.join(map(str, value.shape))}. "
            "A matrix needs one row and one column for each worker."
        )
    check_size(value.shape[0], name)
    if value.dtype.kind not in "biuf":
        raise InputError(f"topology: {name} holds {value.dtype}. Give real numbers.")
    entries = coo_array(value if issparse(value) else np.asarray(value, float), dtype=float)
    if len(wrong := np.flatnonzero(~(np.isfinite(entries.data) & (entries.data >= 0)))):
        raise InputError(
            f"topology: in {name}, row {entries.row[wrong[0]]} has {entries.data[wrong[0]]:g} in "
            f"column {entries.col[wrong[0]]} (counting from 0). Give finite numbers of at least 0."
        )
    matrix = entries.tocsr()
    matrix.eliminate_zeros()
    return matrix


def stochastic(period: Sequence[csr_array], name: str) -> list[csr_array]:
    """The matrices with columns that sum to 1, and rows too where rounding explains the rest."""
    exact = [
        _stochastic(matrix, in_round(name, turn, len(period))) for turn, matrix in enumerate(period)
    ]
    moved = max(abs(new - old).max() for new, old in zip(exact, period, strict=True))
    if moved > EXACT:
        note(
            f"the weights in {name} are rounded. They were changed by at most {moved:.2g} "
            "to sum to 1 exactly."
        )
    return exact


def _stochastic(matrix: csr_array, name: str) -> csr_array:
    columns, rows = matrix.sum(axis=0), matrix.sum(axis=1)
    if max(abs(columns - 1).max(), abs(rows - 1).max()) < EXACT:
        return matrix
    units = matrix.copy()
    units.data = _last_place(matrix.data)
    wrong_columns = np.flatnonzero(abs(columns - 1) > units.sum(axis=0) / 2 + EXACT)
    wrong_rows = np.flatnonzero(abs(rows - 1) > units.sum(axis=1) / 2 + EXACT)
    if len(wrong_columns):
        column = f"column {wrong_columns[0]} sums to {columns[wrong_columns[0]]:.9g}"
        fault = f"the rows sum to 1 but {column} (counting from 0), so gossip would shift the mean"
        way_out = "Transpose it for algorithm=gradient_push"
        if len(wrong_rows):
            row = f"row {wrong_rows[0]} sums to {rows[wrong_rows[0]]:.9g}"
            fault, way_out = f"{row} and {column} (counting from 0)", "Make each sum to 1"
        raise InputError(
            f"topology: in {name}, {fault}. {way_out}, or keep only its links with "
            "topology.weights=metropolis or uniform."
        )
    if not len(wrong_rows) and (balanced := _balanced(matrix, units.data)) is not None:
        return balanced
    if abs(columns - 1).max() < EXACT:
        return matrix
    return matrix + units @ diags_array((1 - columns) / units.sum(axis=0))


def _last_place(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """The unit that each was rounded to, whether to decimal places or to significant digits."""
    units = 2 * SINGLE_PRECISION * values
    for scale in (np.ones_like(values), 10 ** np.ceil(np.log10(values))):
        for digits in range(FEWEST_DIGITS, 10):
            counts = values / scale * 10**digits
            if (abs(counts - counts.round()) <= 1e-7 * counts).all():
                units = np.maximum(units, scale / 10**digits)
                break
    return units


def _balanced(matrix: csr_array, units: NDArray[np.float64]) -> csr_array | None:
    """A doubly stochastic matrix with the same links, within a last place of each weight.

    It alternates between the nearest one by least squares and the bounds of the rounding. Scaling
    rows and columns in turn would take m² passes on a ring.
    """
    entries, workers = matrix.tocoo(), matrix.shape[0]
    room, each = np.minimum(units, entries.data), np.arange(matrix.nnz)
    sums = vstack(
        [coo_array((room, (line, each)), (workers, matrix.nnz)) for line in entries.coords]
    ).tocsr()
    missing = 1 - np.concatenate([matrix.sum(axis=1), matrix.sum(axis=0)])
    change = np.zeros(matrix.nnz)
    for _ in range(PASSES):
        if abs(change).max() >= 1:
            change = change.clip(-0.5, 0.5)
        elif abs(missing - sums @ change).max() < EXACT / 100:
            balanced = matrix.copy()
            balanced.data += room * change
            return (balanced + balanced.T) / 2 if (matrix != matrix.T).nnz == 0 else balanced
        rest = missing - sums @ change
        change += lsqr(
            sums / room.max(), rest / room.max(), 0, 1e-12, 1e-12, iter_lim=10 * workers
        )[0]
    return None
