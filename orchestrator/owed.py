"""The marker of a folder that a store may not have in full.

It is written before training and removed after, so a killed driver leaves it too.
"""

from contextlib import suppress
from pathlib import Path

MARKER = ".mlflow-owed"


def mark(folder: Path, store: str) -> None:
    with suppress(OSError):  # a full disk is for the folder's own writer to report
        (folder / MARKER).write_text(store, "utf-8")


def clear(folder: Path) -> None:
    with suppress(OSError):
        (folder / MARKER).unlink()


def is_owed(folder: Path, store: str) -> bool:
    with suppress(OSError):
        return (folder / MARKER).read_text("utf-8") == store
    return False


def folders(results: Path, store: str) -> list[Path]:
    """What is owed to a team's server does not go to the next command's local database."""
    marked = (marker.parent for marker in results.glob(f"*/{MARKER}"))
    return sorted(folder for folder in marked if is_owed(folder, store))
