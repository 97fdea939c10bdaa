"""Making MLflow whole from a folder alone."""

from pathlib import Path

from orchestrator.tracking import Tracker


def fill_in(folder: Path, tracker: Tracker) -> None:
    """The caller holds the folder's lock."""
