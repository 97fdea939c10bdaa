"""A run's curves as a TensorBoard event file, written as they come."""

import io
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from tune_spaces.dimensions import as_cells


class Board:
    """Not torch's writer, whose thread dies with a traceback of its own on a full disk."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._description: Any = None
        self._ranked_by: str | None = None

    def describe(self, trial: str, params: Mapping[str, Any], metric: str) -> None:
        """The HParams view has a row for each trial, with the mean over its runs."""
        self._description, self._ranked_by = hparams_pb(as_cells(params), trial), metric

    def begin(self) -> None:
        """With no curves, whatever was written before."""
        for file in self._folder.glob("events.out.tfevents.*"):
            file.unlink()
        # A TensorBoard that is open moves on only to a file whose name sorts later.
        self._file = self._folder / f"events.out.tfevents.{time.time():.6f}"
        self._append(file_version="brain.Event:2")
        if self._description:
            self._append(summary=self._description)

    def add(self, step: int, metrics: Mapping[str, float]) -> None:
        if ranked := self._ranked_by:  # again, under a name that TensorBoard's views list first
            metrics = {**metrics, f"_ranked/{ranked}": metrics[ranked]}
        values = [Summary.Value(tag=name, simple_value=value) for name, value in metrics.items()]
        self._append(step=step, summary=Summary(value=values))

    def _append(self, **fields: Any) -> None:
        record = io.BytesIO()
        RecordWriter(record).write(Event(wall_time=time.time(), **fields).SerializeToString())
        with self._file.open("ab") as file:
            file.write(record.getvalue())
