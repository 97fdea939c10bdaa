"""Runs as their folders hold them. Reading one needs neither its code nor its data."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import pandas as pd
from yaml import YAMLError

from dsgd import Experiment, InputError
from orchestrator.config import as_plain
from orchestrator.folder import FORMAT, SUMMARY, summary_of, with_nans
from orchestrator.yaml_text import read_yaml
from tune_spaces.dotted import dotted


@dataclass(frozen=True, eq=False, kw_only=True)
class StoredRun:
    folder: Path
    settings: dict[str, Any] = field(repr=False)
    """config.yaml, by dotted keys and with lists as tuples. A newer key has its default."""
    summary: dict[str, Any] = field(repr=False)
    variant: str | None
    """Its trial's, once the sweep has recorded that trial."""

    @property
    def status(self) -> str:
        return self.summary["status"]

    @property
    def seed(self) -> int:
        return self.settings["seed"]

    @cached_property
    def history(self) -> pd.DataFrame:
        """metrics.csv, indexed by step."""
        table = self.table("metrics")
        with reading(self.folder / "metrics.csv"):
            if table.empty:
                return pd.DataFrame(index=pd.Index([], dtype=int, name="step"))
            return table.set_index("step").astype(float)

    @cached_property
    def metrics(self) -> dict[str, float]:
        """The latest evaluation."""
        if stored := self.summary.get("metrics"):
            return with_nans(stored)
        return self.history.iloc[-1].to_dict() if len(self.history) else {}

    def table(self, name: str) -> pd.DataFrame:
        """`name`.csv. Empty if the run has none."""
        path = self.folder / f"{name}.csv"
        with reading(path):
            if not path.is_file() or not path.stat().st_size:
                return pd.DataFrame()
            return pd.read_csv(path)


def stored_runs(folder: Path) -> list[StoredRun]:
    """Of a run, a trial or a sweep, by trial and then by seed."""
    if not folder.is_dir():
        raise InputError(f"{folder}: there is no such folder.")
    folder = folder.resolve()
    if _is_run(folder):
        home, found = folder.parent.parent, [folder]
    elif sweep_summary(folder):
        home, found = folder, list(filter(_is_run, folder.glob("trial-*/seed-*")))
    elif found := list(filter(_is_run, folder.glob("seed-*"))):
        home = folder.parent
    else:
        raise InputError(f"{folder}: this is not the folder of a run, a trial or a sweep.")
    with reading(home / SUMMARY):
        trials = sweep_summary(home).get("trials", [])
        variants = {trial["folder"]: trial["params"].get("variant") for trial in trials}
    runs = [_read(path, variants.get(path.parent.name)) for path in found]
    return sorted(runs, key=lambda run: (trial_number(run.folder.parent) or 0, run.seed))


def sweep_summary(folder: Path) -> dict[str, Any]:
    """Empty unless the folder is a sweep's."""
    is_sweep = (folder / "space.yaml").is_file() and (folder / SUMMARY).is_file()
    summary = _summary(folder) if is_sweep else {}
    return summary if summary.get("kind") == "sweep" else {}


def trial_number(folder: Path) -> int | None:
    found = re.match(r"trial-(\d+)", folder.name)
    return int(found[1]) if found else None


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Blames a damaged file."""
    try:
        yield
    except InputError:
        raise
    except (
        OSError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        RecursionError,
        YAMLError,
    ) as error:
        reason = f"it has no {error}" if isinstance(error, KeyError) else str(error).strip()
        raise InputError(f"{path}: cannot be read: {reason.splitlines()[0]}.") from error


def _is_run(folder: Path) -> bool:
    return (folder / "config.yaml").is_file() and (folder / SUMMARY).is_file()


def _summary(folder: Path) -> dict[str, Any]:
    with reading(path := folder / SUMMARY):
        summary = summary_of(folder)
        if summary.get("format") != FORMAT or "status" not in summary:
            raise InputError(f"{path}: this is not in dsgd's format {FORMAT}.")
    return summary


def _read(folder: Path, variant: str | None) -> StoredRun:
    path = folder / "config.yaml"
    with reading(path):
        settings = {key: _as_given(v) for key, v in dotted(read_yaml(path, typed=False))}
        if missing := {"seed", "workers", "topology.name"} - settings.keys():
            raise KeyError(min(missing))
    settings |= {key: value for key, value in _defaults().items() if key not in settings}
    return StoredRun(folder=folder, settings=settings, summary=_summary(folder), variant=variant)


@cache
def _defaults() -> dict[str, Any]:
    return {key: _as_given(value) for key, value in dotted(as_plain(Experiment()))}


def _as_given(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_as_given, value))
    if isinstance(value, str):  # config.yaml escapes what would be an interpolation
        return re.sub(r"(\\*)\1\\\$\{", r"\1${", value)
    return value
