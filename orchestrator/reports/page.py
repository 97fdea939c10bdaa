"""Putting a report together, and writing its files."""

import base64
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2

from dsgd import InputError
from orchestrator.folder import strict_json
from orchestrator.redaction import redacted
from orchestrator.reports import Report, listings
from orchestrator.reports.chart import Chart, Rendered
from orchestrator.reports.curves import curves
from orchestrator.reports.front import front
from orchestrator.reports.graphs import graphs
from orchestrator.reports.network.section import Worth, worth
from orchestrator.reports.places import beside
from orchestrator.reports.series import MAX_DRAWN, Series, Source, drawn, gather, problem_names
from orchestrator.reports.stability import stability
from orchestrator.reports.style import looks
from orchestrator.tables import counted

if TYPE_CHECKING:
    from orchestrator.studies.analysis import Analysis


@dataclass(frozen=True)
class Exhibit:
    stem: str
    chart: Chart
    files: Rendered


class Gallery:
    """Draws charts, and gives each a file name of its own."""

    def __init__(self) -> None:
        self.exhibits: dict[str, Exhibit] = {}

    def add(self, chart: Chart, prefix: str = "") -> Exhibit:
        wanted = re.sub(r"[^a-z0-9_-]+", "_", f"{prefix}{chart.name}".lower())[:100].strip("-")
        stems = (wanted if number == 1 else f"{wanted}-{number}" for number in count(1))
        stem = next(stem for stem in stems if stem and stem not in self.exhibits)
        return self.exhibits.setdefault(stem, Exhibit(stem, chart, chart.render()))


def write_page(folders: Sequence[Path], page: Path, network: Mapping[str, Any]) -> Report:
    sources = [Source.read(folder) for folder in folders]
    series, gallery = gather(sources), Gallery()
    analyses = {source: found for source in sources if (found := _analysis(source))}
    studies = []
    for source, analysis in analyses.items():
        prefix = f"{source.folder.name}-" * (len(sources) > 1)
        studies.append((analysis, [gallery.add(chart, prefix) for chart in analysis.charts]))
    priced, races = worth(series, network), []
    for part in priced.parts if priced else ():
        prefix = f"{part.race.name}-" * bool(part.race.name)
        races.append((part, [gallery.add(chart, prefix) for chart in part.charts]))
    general = _charts(series, [one for one in series if one.source not in analyses], priced)
    sections = {title: list(map(gallery.add, found)) for title, found in general.items()}
    html = _template().render(
        title=studies[0][0].title if studies and len(sources) == 1 else _title(sources),
        sources=sources,
        studies=studies,
        results=listings.results(series),
        problems=len(set(problem_names(series).values())),
        failures=listings.failures(sources),
        worth=priced,
        races=races,
        sections=sections,
        differences=listings.differences(series),
        shared=listings.shared(series),
        versions=series[0].runs[0].summary.get("versions", {}) if series else {},
    )

    figures = beside(page, folders, "figures") if gallery.exhibits else None
    findings = beside(page, folders, "findings.json") if studies and len(sources) == 1 else None
    if figures:
        for stem, exhibit in gallery.exhibits.items():
            _write(figures / f"{stem}.pdf", exhibit.files.pdf)
            _write(figures / f"{stem}.csv", exhibit.files.csv)
    if findings:
        _write(findings, f"{strict_json(studies[0][0].as_json(), 2)}\n".encode())
    _write(page, html.encode(errors="replace"))
    numbers = priced.as_json() if priced else None
    return Report(report=page, figures=figures, findings=findings, network=numbers)


def _analysis(source: Source) -> "Analysis | None":
    if not (source.is_study and source.sweep):
        return None
    from orchestrator.studies.analysis import analyse

    return analyse(source.runs)


def _charts(
    series: Sequence[Series], outside_studies: Sequence[Series], priced: Worth | None
) -> dict[str, list[Chart]]:
    """By section. A study brings its own curves."""
    curved, note = drawn(outside_studies)
    named = series if len(series) <= MAX_DRAWN else curved
    hues = looks([one.label for one in named], priced.looks_of(named) if priced else None)
    return {
        "Curves": list(curves(curved, hues, note)),
        "Graphs": list(graphs(series)),
        "Stability and communication": [*stability(series, curved), *front(series, hues)],
    }


def _title(sources: Sequence[Source]) -> str:
    names = [source.folder.name for source in sources]
    return ", ".join(names[:3]) + f" and {len(names) - 3} more" * (len(names) > 3)


def _template() -> jinja2.Template:
    def data_address(content: bytes, kind: str) -> str:
        return f"data:{kind};base64,{base64.b64encode(content).decode()}"

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("orchestrator.reports", "."),
        autoescape=True,
        finalize=lambda value: redacted(value) if type(value) is str else value,  # such as notes
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"data_address": data_address, "counted": counted}
    return environment.get_template("report.html")


def _write(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError as error:
        raise InputError(
            f"cannot write {path}: {error.strerror}. Choose another place with --output."
        ) from error
