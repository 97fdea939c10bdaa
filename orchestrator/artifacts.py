"""A folder's files as MLflow artifacts."""

import hashlib
import tempfile
from pathlib import Path
from typing import Any

from orchestrator.folder import SUMMARY
from orchestrator.redaction import redacted_file


def artifacts_in(folder: Path) -> list[Path]:
    """TensorBoard's file is left out, since it would show the copy as a run."""
    return [
        file
        for file in sorted(folder.iterdir())
        if file.is_file() and not file.name.startswith(".") and "tfevents" not in file.name
    ]


def fingerprint(folder: Path) -> str:
    """Changes when the folder's run does, but not when the folder is copied."""
    sizes = [(file.name, file.stat().st_size) for file in artifacts_in(folder)]
    summary = folder / SUMMARY
    content = summary.read_bytes() if summary.is_file() else b""
    return hashlib.sha256(repr(sizes).encode() + content).hexdigest()[:16]


def upload(client: Any, run_id: str, path: Path) -> None:
    """A file, or a folder of files, without the secrets of any URIs in them."""
    files, place = (artifacts_in(path), path.name) if path.is_dir() else ([path], None)
    for file in files:
        if (content := redacted_file(file)) is None:
            client.log_artifact(run_id, str(file), place)
            continue
        with tempfile.TemporaryDirectory() as scratch:
            (copy := Path(scratch, file.name)).write_bytes(content)
            client.log_artifact(run_id, str(copy), place)
