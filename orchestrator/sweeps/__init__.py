"""Sweeps on Ray Tune. Importing this package is quick, and so are a space's errors."""

import re
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dsgd import lookup
from orchestrator.config import load_space
from orchestrator.folder import Folder, check_name_is_free
from tune_spaces import SearchSpace
from tune_spaces.overrides import overridden
from tune_spaces.points import first_points

if TYPE_CHECKING:
    from orchestrator.sweeps.results import Sweep


def sweep(
    space: SearchSpace | Mapping[str, Any] | str | PathLike[str],
    overrides: Mapping[str, Any] | None = None,
    *,
    results: str | PathLike[str] = "results",
    progress: bool = True,
    verbose: bool = False,
    mirror: str | None = None,
) -> "Sweep":
    """Run a search space, given as such, as a dict, as a file or by a shipped one's name.

    Writes a sweep folder, and an MLflow run with a child for each trial and seed.
    """
    stem = "sweep"
    if isinstance(space, str | PathLike):
        stem, space = stem_of(space), load_space(space)
    space = overridden(SearchSpace.of(space), overrides or {})
    return start(space, stem, lookup.absolute(results), progress, verbose, mirror)


def start(
    space: SearchSpace,
    stem: str,
    results: Path,
    progress: bool,
    verbose: bool,
    mirror: str | None,
    earlier: Folder | None = None,
) -> "Sweep":
    """`stem` begins the folder's name, unless the space has one or an `earlier` sweep goes on."""
    check_name_is_free(results, space.name)
    points = first_points(space)
    from orchestrator.sweeps.driver import run_sweep

    return run_sweep(space, points, stem, results, progress, verbose, mirror, earlier)


def stem_of(source: str | PathLike[str]) -> str:
    return re.sub(r"\W+", "-", Path(source).stem).strip("-")[:40] or "sweep"
