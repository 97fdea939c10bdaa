"""A run's curves as a TensorBoard event file, written as they come."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from torch.utils.tensorboard import SummaryWriter

from tune_spaces.dimensions import as_cells


class Board:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._writer: Any = None
        self._description: Any = None
        self._ranked_by: str | None = None

    def describe(self, trial: str, params: Mapping[str, Any], metric: str) -> None:
        """The HParams view has a row for each trial, with the mean over its runs."""
        self._description, self._ranked_by = hparams_pb(as_cells(params), trial), metric

    def begin(self) -> None:
        """With no curves, whatever was written before."""
        self.close()
        for file in self._folder.glob("events.out.tfevents.*"):
            file.unlink()
        self._writer = SummaryWriter(str(self._folder))
        if self._description:
            self._writer._get_file_writer().add_summary(self._description)

    def add(self, step: int, metrics: Mapping[str, float]) -> None:
        for name, value in metrics.items():
            self._writer.add_scalar(name, value, step)
        if ranked := self._ranked_by:  # again, under a name that TensorBoard's views list first
            self._writer.add_scalar(f"_ranked/{ranked}", metrics[ranked], step)
        self._writer.flush()

    def close(self) -> None:
        writer, self._writer = self._writer, None
        if writer:
            writer.close()
