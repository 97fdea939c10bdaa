"""The mean of all workers' rows, and how far the rows lie from it."""

import torch
from torch import Tensor

from dsgd.training.exchange import Exchange
from dsgd.training.rows import column_blocks, column_sums


def mean_row(rows: Tensor, exchange: Exchange) -> Tensor:
    """In float64."""
    return exchange.sum(column_sums(rows))[0] / exchange.total_workers


def mean_distance_sq(rows: Tensor, other: Tensor, exchange: Exchange) -> float:
    """(1/m) Σ‖row − other‖², where `other` is one row or one for each worker."""
    total = rows.new_zeros((), dtype=torch.float64)
    for block in column_blocks(rows):
        total += (rows[:, block] - other[..., block]).square_().sum()
    return exchange.total(float(total)) / exchange.total_workers


def consensus_distance_sq(rows: Tensor, exchange: Exchange) -> float:
    """Ξ²."""
    return mean_distance_sq(rows, mean_row(rows, exchange), exchange)
