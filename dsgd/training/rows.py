"""Where each parameter lies in a worker's row."""

from collections.abc import Iterator, Mapping
from functools import cached_property

import torch
from torch import Tensor

BLOCK_ELEMENTS = 2**18
"""Passes over a whole cohort go in blocks of about this size, which stay in the CPU's cache."""
MAX_SCRATCH_BYTES = 2**24
"""A cohort up to this size may be copied whole, where that saves a pass."""


def column_blocks(rows: Tensor, on_cpu: int = BLOCK_ELEMENTS) -> Iterator[slice]:
    elements = on_cpu if rows.device.type == "cpu" else 2**26
    width = max(64, elements // len(rows) // 64 * 64)
    return (slice(start, start + width) for start in range(0, rows.shape[1], width))


def column_sums(rows: Tensor) -> Tensor:
    """In float64, without a float64 copy of the matrix."""
    return torch.cat([rows[:, block].sum(0, dtype=torch.float64) for block in column_blocks(rows)])


class RowLayout:
    def __init__(self, parameters: Mapping[str, Tensor], by_taps: bool = False) -> None:
        """`by_taps` stores a convolution's kernel as [height, width, outputs, inputs]."""
        self._shapes = {name: parameter.shape for name, parameter in parameters.items()}
        self._by_taps = by_taps
        self.columns: dict[str, slice] = {}
        self.width = 0
        for name, shape in self._shapes.items():
            self.columns[name] = slice(self.width, self.width + shape.numel())
            self.width += shape.numel()

    def views(self, rows: Tensor) -> dict[str, Tensor]:
        """Each parameter in the module's shape, after the leading dimensions of `rows`."""
        return {
            name: self._view(rows[..., columns], name) for name, columns in self.columns.items()
        }

    def pack(self, parameters: Mapping[str, Tensor], like: Tensor) -> Tensor:
        row = like.new_empty(self.width)
        for name, view in self.views(row).items():
            view.copy_(parameters[name].detach())
        return row

    def module_order(self, device: torch.device) -> Tensor | None:
        """The column of each weight, in the order of the module's own tensors, if that differs."""
        return None if self._order is None else self._order.to(device)

    @cached_property
    def _order(self) -> Tensor | None:
        columns = torch.arange(self.width)
        order = torch.cat([view.flatten() for view in self.views(columns).values()])
        return None if order.equal(columns) else order

    def _view(self, flat: Tensor, name: str) -> Tensor:
        shape, leading = self._shapes[name], flat.shape[:-1]
        if self._by_taps and len(shape) == 4:
            return flat.view(*leading, *shape[2:], *shape[:2]).movedim((-2, -1), (-4, -3))
        return flat.view((*leading, *shape))
