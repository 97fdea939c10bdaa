"""The user's code files, which a run must find unchanged when it is resumed."""

import hashlib
import sys
from collections.abc import Mapping
from pathlib import Path

from dsgd import InputError, lookup
from dsgd.settings.section import Section
from orchestrator.config import as_yaml
from orchestrator.tables import listed


def code_files(settings: Section) -> dict[str, str]:
    """The digest of each imported file that is not installed. The script counts if it is named."""
    names_script = "__main__:" in as_yaml(settings)
    modules = (m for name, m in list(sys.modules.items()) if names_script or name[:2] != "__")
    files = (getattr(module, "__dict__", {}).get("__file__") for module in modules)
    near = (file for file in files if isinstance(file, str) and "-packages" not in file)
    paths = {Path(file).resolve() for file in near if not lookup.is_library(file)}
    return {str(path): digest for path in sorted(paths) if (digest := _digest(path))}


def check_unchanged(files: Mapping[str, str]) -> None:
    if changed := [path for path, digest in files.items() if _digest(Path(path)) != digest]:
        raise InputError(
            f"resume: your code has changed or gone since the run began: {listed(changed)}. "
            "Restore it, or go on with the new code by adding --changed-code."
        )


def _digest(path: Path) -> str | None:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None
