"""The folder that is the record of a run or a sweep. It needs nothing but itself to be read."""

import csv
import json
import math
import os
import secrets
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from dsgd import Experiment, InputError
from dsgd.catalog import BUILT_IN

FORMAT = 1
SUMMARY = "summary.json"
LOCK = ".lock"
LOCK_SECONDS = 2.0
"""Another command may hold a folder for a moment, to fill in MLflow."""


def strict_json(value: Any, indent: int | None = None) -> str:
    """JSON has no NaN or infinity, so they become null."""

    def finite(item: Any) -> Any:
        if isinstance(item, Mapping):
            return {key: finite(entry) for key, entry in item.items()}
        if isinstance(item, list | tuple):
            return [finite(entry) for entry in item]
        return None if isinstance(item, float) and not math.isfinite(item) else item

    return json.dumps(finite(value), indent=indent, allow_nan=False, default=str)


def with_nans(metrics: Mapping[str, float | None]) -> dict[str, float]:
    """Metrics as they were before `strict_json`."""
    return {name: math.nan if value is None else value for name, value in metrics.items()}


def summary_of(folder: Path) -> dict[str, Any]:
    """Unchecked, and empty if the driver was killed before it wrote one."""
    path = folder / SUMMARY
    return json.loads(path.read_bytes()) if path.is_file() else {}


def names_in(results: Path) -> list[str]:
    return [path.parent.name for path in results.glob(f"*/{SUMMARY}")]


def results_folder(path: Path) -> Path:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"--results: cannot use {path} as a folder: {error.strerror}.") from error
    return path


def check_name_is_free(results: Path, name: str | None) -> None:
    if results.is_file():
        raise InputError(f"--results: {results} is a file. Name a folder.")
    if name is not None and (results / name).exists():
        raise InputError(
            f"name: {results / name} already exists. Choose another name, or use dsgd resume."
        )


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """One command at a time works on a folder. The lock goes with its process, however it ends."""
    lock = FileLock(folder / LOCK, thread_local=False)
    try:
        lock.acquire(timeout=LOCK_SECONDS)
    except Timeout:
        raise InputError(f"{folder} is in use by another command. Stop that, or wait.") from None
    try:
        yield
    finally:
        lock.release()


class Folder:
    """A run's or a sweep's."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    def create(cls, parent: Path, name: str | None, stem: str) -> Self:
        """Without a `name`, it is the stem and the time."""
        wanted, attempt = name or f"{stem}-{datetime.now():%Y%m%d-%H%M%S}", 1
        while True:
            path = parent / (wanted if attempt == 1 else f"{wanted}-{attempt}")
            try:
                path.mkdir(parents=True)  # claims the name, even against another process
                return cls(path)
            except FileExistsError:
                check_name_is_free(parent, name)
                attempt += 1

    def read_summary(self) -> dict[str, Any]:
        """Empty if there is none yet."""
        if not (path := self.path / SUMMARY).exists():
            return {}
        try:
            summary = summary_of(self.path)
            is_newer = summary["format"] > FORMAT
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path} is not as dsgd wrote it: {error}.") from error
        if is_newer:
            raise InputError(f"{path} has format {summary['format']}. Upgrade dsgd to read it.")
        return summary

    def append(self, table: str, columns: Mapping[str, Iterable[float]]) -> None:
        """Add rows to `table`.csv."""
        with (self.path / f"{table}.csv").open("a", newline="", encoding="utf-8") as file:
            writer = csv.writer(file, lineterminator="\n")
            if file.tell() == 0:
                writer.writerow(columns)
            writer.writerows(zip(*columns.values(), strict=True))

    def write_summary(self, summary: Mapping[str, Any]) -> None:
        text = strict_json({"format": FORMAT, **summary}, indent=2)
        self.write(SUMMARY, f"{text}\n".encode())

    def write(self, name: str, content: bytes) -> None:
        """A reader sees the old file or the new one, never a part."""
        draft = self.path / f".{name}.partial"
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self.path / name)


def next_lineage(summary: Mapping[str, Any]) -> list[str]:
    """A token for each command that has trained here. A copy with other tokens went on apart."""
    return [*summary.get("lineage", []), secrets.token_hex(4)]


def run_stem(experiment: Experiment) -> str:
    sources = {"model": experiment.model.name, "topology": experiment.topology.name}
    words = [name for kind, name in sources.items() if name in BUILT_IN[kind]]
    return "-".join(map(str, [*words, experiment.workers]))
