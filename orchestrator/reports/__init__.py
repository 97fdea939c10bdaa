"""Reports on stored runs, sweeps and studies. Importing this package is quick."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from dsgd import InputError, lookup
from dsgd.errors import suggest
from orchestrator.reports.places import PAGE, check_destination, new_page


@dataclass(frozen=True, kw_only=True)
class Report:
    report: Path
    """The page."""
    figures: Path | None
    """The folder with each figure's PDF and CSV, if there are figures."""
    findings: Path | None
    """A single study's, as JSON."""


def report(
    *names: str | PathLike[str],
    results: str | PathLike[str] = "results",
    output: str | PathLike[str] | None = None,
) -> Report:
    """Write one page on runs, sweeps or studies, each a name in `results` or a path."""
    if not names or not all(isinstance(name, str | PathLike) and name for name in names):
        raise InputError("report: name one or more runs, sweeps or studies, as in report(a, b).")
    home = lookup.absolute(results)
    folders = list(dict.fromkeys(_find(name, home) for name in names))
    if output is not None:
        return write_report(folders, lookup.absolute(output))
    return write_report(folders, folders[0] / PAGE if len(folders) == 1 else new_page(home))


def write_report(folders: Sequence[Path], destination: Path) -> Report:
    """`destination` is the page. It replaces an earlier report, and no other file."""
    check_destination(destination)
    from orchestrator.reports.page import write_page

    return write_page(folders, destination)


def _find(name: str | PathLike[str], results: Path) -> Path:
    places = [path for path in (results / name, lookup.absolute(name)) if path.is_dir()]
    if not places:
        known = [path.parent.name for path in results.glob("*/summary.json")]
        raise InputError(
            f"{name}: there is no such folder, here or in {results}.{suggest(str(name), known)}"
        )
    return places[0].resolve()
