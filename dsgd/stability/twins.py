"""Each twin's own values, as a run returns and stores them."""

import csv
import io
import zipfile
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np

from dsgd import lookup
from dsgd.errors import InputError

MEASURES = ("distributed", "consensus", "hypothesis", "gap")
PAIR = ("position", "replacement", "data_crc")
"""The columns that say which two training sets a row compares."""
COLUMNS = (
    *("step", "twin", *MEASURES, "control_rounds", "control_capped", "drawn", "worker"),
    *("position", "replacement", "seed", "data_crc", "method_crc"),
)
TABLE_FILE, PROBES_FILE = "twins.csv", "probes.npz"


@dataclass(frozen=True)
class Twins:
    columns: dict[str, np.ndarray] = field(repr=False)
    """A row for each evaluation and twin. `pandas.DataFrame` takes it."""
    probes: np.ndarray | None = field(default=None, repr=False)
    """The probes' indices in the validation split. None unless the run reached its last step."""
    probe_differences: np.ndarray | None = field(default=None, repr=False)
    """[twins, probes] at the last step: the base's loss minus the twin's."""

    @property
    def steps(self) -> list[int]:
        return np.unique(self.columns["step"]).tolist()

    def at(self, step: int | None = None) -> dict[str, np.ndarray]:
        """The rows of one evaluation, by default the last, in the order of the twins."""
        step = self.steps[-1] if step is None else step
        if step not in self.steps:
            raise InputError(f"step: the run has no evaluation at {step}. It has {self.steps}.")
        rows = np.flatnonzero(self.columns["step"] == step)
        rows = rows[np.argsort(self.columns["twin"][rows])]
        return {name: values[rows] for name, values in self.columns.items()}

    def probes_npz(self) -> bytes | None:
        if self.probes is None or self.probe_differences is None:
            return None
        content = io.BytesIO()
        np.savez(content, probes=self.probes, differences=self.probe_differences)
        return content.getvalue()

    @classmethod
    def of(cls, run: Any) -> "Twins":
        """From what `train` or `run` returned, or from a run folder."""
        if isinstance(run, str | PathLike):
            return cls.load(run)
        twins = getattr(run, "twins", run)
        if not isinstance(twins, Twins):
            raise InputError("stability.twins: expected a run with twins, or the folder of one.")
        return twins

    @classmethod
    def load(cls, folder: str | PathLike[str]) -> Self:
        path = lookup.absolute(folder) / TABLE_FILE
        if not path.is_file():
            raise InputError(f"{path} does not exist. Name the folder of a run that had twins.")
        try:
            columns = _read_table(path)
            if not (path := path.with_name(PROBES_FILE)).exists():
                return cls(columns)
            with np.load(path) as stored:
                return cls(columns, stored["probes"], stored["differences"])
        except (ValueError, KeyError, EOFError, csv.Error, zipfile.BadZipFile) as error:
            raise InputError(f"{path} is not as dsgd wrote it: {error}.") from error


def _read_table(path: Path) -> dict[str, np.ndarray]:
    """Columns that a user has added are left out. An empty measure is NaN, as pandas writes it."""
    values: dict[str, list[float]] = {name: [] for name in COLUMNS}
    with path.open(encoding="utf-8-sig", newline="") as file:
        reader = csv.DictReader(file)
        if missing := [name for name in COLUMNS if name not in (reader.fieldnames or [])]:
            raise ValueError(f"its first line has no column {missing[0]} between commas")
        for row in (row for row in reader if any(row[name] for name in COLUMNS)):
            for name, column in values.items():
                try:
                    column.append(float(row[name] or "nan") if name in MEASURES else int(row[name]))
                except (ValueError, TypeError):
                    raise ValueError(f"line {reader.line_num} has no valid {name}") from None
    if not values["step"]:
        raise ValueError("it has no rows")
    return {name: np.array(column) for name, column in values.items()}
