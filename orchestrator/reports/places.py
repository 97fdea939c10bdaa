"""Where a report's files go."""

from collections.abc import Sequence
from datetime import datetime
from itertools import count
from pathlib import Path

from dsgd import InputError

PAGE = "report.html"
SIGNATURE = b'<meta name="generator" content="dsgd">'


def new_page(results: Path) -> Path:
    stem = f"report-{datetime.now():%Y%m%d-%H%M%S}"
    names = (stem if attempt == 1 else f"{stem}-{attempt}" for attempt in count(1))
    return next(results / f"{name}.html" for name in names if not any(results.glob(f"{name}*")))


def check_destination(page: Path) -> None:
    if page.suffix.lower() not in (".html", ".htm") or page.is_dir():
        raise InputError(f"--output: expected a file that ends in .html, got {page}.")
    if page.is_file() and page.stat().st_size:
        with page.open("rb") as file:
            if SIGNATURE not in file.read(1000):
                raise InputError(f"--output: {page} exists and is no report. Name another file.")


def beside(page: Path, folders: Sequence[Path], name: str) -> Path:
    """Only a folder's own report uses plain names, so that no two reports share a file."""
    is_own = page.name == PAGE and [page.parent.resolve()] == [path.resolve() for path in folders]
    return page.with_name(name if is_own else f"{page.stem}-{name}")
