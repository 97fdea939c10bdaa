"""A figure with the numbers in it, and its files."""

import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from matplotlib import style
from matplotlib.figure import Figure

from orchestrator.reports.style import PAPER
from orchestrator.sweeps.files import as_csv


@dataclass(frozen=True, kw_only=True)
class Rendered:
    svg: bytes
    pdf: bytes
    csv: bytes
    inches: float
    """Its width."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Chart:
    name: str
    """The stem of its files."""
    title: str
    caption: str
    table: pd.DataFrame = field(repr=False)
    """What is drawn."""
    draw: Callable[[Figure], None] = field(repr=False)
    """Sizes and fills an empty figure."""

    def render(self) -> Rendered:
        svg, pdf = io.BytesIO(), io.BytesIO()
        with (
            style.context(["default", PAPER]),
            warnings.catch_warnings(),
            np.errstate(all="ignore"),
        ):
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure = Figure(layout="constrained")
            self.draw(figure)
            if engine := figure.get_layout_engine():  # once, rather than for each format
                engine.execute(figure)
                figure.set_layout_engine(None)
            figure.savefig(svg, format="svg", dpi=300, metadata={"Date": None})
            figure.savefig(pdf, format="pdf", dpi=300, metadata={"CreationDate": None})
        cells = self.table.astype(object).where(self.table.notna(), None)
        csv = as_csv([cells.columns, *cells.itertuples(index=False)])
        return Rendered(
            svg=svg.getvalue(), pdf=pdf.getvalue(), csv=csv, inches=figure.get_figwidth()
        )
