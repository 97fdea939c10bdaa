"""A copy of a folder in object storage."""

from pathlib import Path


def fetch(uri: str, name: str, results: Path) -> Path:
    raise NotImplementedError
