"""Reports on stored runs, sweeps and studies. Importing this package is quick."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from dsgd import InputError, lookup
from dsgd.errors import suggest
from dsgd.settings.communication import NetworkSettings
from orchestrator.folder import names_in
from orchestrator.reports.places import PAGE, check_destination, new_page


@dataclass(frozen=True, kw_only=True)
class Report:
    report: Path
    """The page."""
    figures: Path | None
    """The folder with each figure's PDF and CSV, if there are figures."""
    findings: Path | None
    """A single study's, as JSON."""
    network: dict[str, Any] | None
    """What "Is gossip worth it?" shows, if the page has that section."""

    @property
    def files(self) -> dict[str, Path]:
        return {name: path for name, path in vars(self).items() if isinstance(path, Path)}


def report(
    *names: str | PathLike[str],
    results: str | PathLike[str] = "results",
    output: str | PathLike[str] | None = None,
    network: Mapping[str, Any] | NetworkSettings | None = None,
) -> Report:
    """Write one page on runs, sweeps or studies, each a name in `results` or a path.

    The keys in `network`, such as `gbps`, take the place of the runs' own.
    """
    if not names or not all(isinstance(name, str | PathLike) and name for name in names):
        raise InputError("report: name one or more runs, sweeps or studies, as in report(a, b).")
    home, given = lookup.absolute(results), _checked(network)
    folders = list(dict.fromkeys(_find(name, home) for name in names))
    if output is None:
        output = folders[0] / PAGE if len(folders) == 1 else new_page(home)
    return write_report(folders, lookup.absolute(output), given)


def write_report(folders: Sequence[Path], destination: Path, network: Mapping[str, Any]) -> Report:
    """`destination` is the page. It replaces an earlier report, and no other file."""
    check_destination(destination)
    from orchestrator.reports.page import write_page

    return write_page(folders, destination, network)


def is_folder(name: str, results: Path) -> bool:
    return bool(_places(name, lookup.absolute(results)))


def _checked(network: Mapping[str, Any] | NetworkSettings | None) -> dict[str, Any]:
    """Only the keys that were given, by their last word."""
    if isinstance(network, NetworkSettings):
        return network.to_dict()
    if not isinstance(network, Mapping | None):
        raise InputError(f'network: expected a mapping such as {{"gbps": 0.1}}, got {network!r}.')
    given = {str(key).removeprefix("network."): value for key, value in (network or {}).items()}
    settings = NetworkSettings.coerce(given)
    return {key: getattr(settings, key) for key in given}


def _places(name: str | PathLike[str], results: Path) -> list[Path]:
    return [path for path in (results / name, lookup.absolute(name)) if path.is_dir()]


def _find(name: str | PathLike[str], results: Path) -> Path:
    if not (places := _places(name, results)):
        hint = suggest(str(name), names_in(results))
        raise InputError(f"{name}: there is no such folder, here or in {results}.{hint}")
    return places[0].resolve()
