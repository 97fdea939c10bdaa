"""Carrying the user's code to actors, whose nodes may never have seen it."""

import hashlib
import sys
import tempfile
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path

from dsgd.errors import InputError
from dsgd.lookup import is_library

MAX_BYTES = 100 * 2**20
DATA_SUFFIXES = {".json", ".toml", ".txt", ".yaml", ".yml"}
MAX_DATA_FILE_BYTES = 2**20


@dataclass(frozen=True)
class File:
    origin: Path
    content: bytes


def user_code() -> dict[str, File]:
    """The files of each imported module that is not installed, by their path from `sys.path`.

    A package goes whole, with its small text files. Code in `__main__` is pickled by value.
    """
    packages: dict[str, dict[str, Path]] = defaultdict(dict)
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if not isinstance(file, str) or name.startswith("__") or is_library(file):
            continue
        path, parts = Path(file), name.split(".")
        if path.name == "__init__.py":
            for member in path.parent.rglob("*"):
                inside = member.relative_to(path.parent)
                if _travels(member) and not any(part.startswith(".") for part in inside.parts):
                    packages[parts[0]][Path(*parts, inside).as_posix()] = member
        elif path.is_file():
            packages[parts[0]]["/".join(parts) + path.suffix] = path

    # A package with compiled parts only works where it was built, so nodes must have their own.
    portable = (p for p in packages.values() if not any(n.endswith((".so", ".pyd")) for n in p))
    files = {name: path for package in portable for name, path in package.items()}
    if sum(path.stat().st_size for path in files.values()) > MAX_BYTES:
        raise InputError(
            f"your code ({', '.join(sorted(packages))}) is over {MAX_BYTES >> 20} MB, too much to "
            "send to the actors. Move data out of its packages, or install them on every node."
        )
    return {name: File(path.resolve(), path.read_bytes()) for name, path in files.items()}


def install(code: Mapping[str, File], parent: Path) -> None:
    """Make the code importable, ahead of any older copy on this node.

    Where the node has the very same files, those are used: they have their neighbours beside
    them, and tracebacks name them. Actors share one copy under `parent`.
    """
    digest = hashlib.sha256(repr(sorted((name, f.content) for name, f in code.items())).encode())
    folder = parent / f"dsgd-code-{digest.hexdigest()[:16]}"
    if not code or str(folder) in sys.path:
        return
    with tempfile.TemporaryDirectory(dir=parent) as scratch:
        for name, file in code.items():
            (draft := Path(scratch, "draft", name)).parent.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(file.content)
        Path(scratch, "draft").chmod(0o700)
        with suppress(OSError):  # another actor was first
            Path(scratch, "draft").rename(folder)
    present = all(f.origin.is_file() and f.origin.read_bytes() == f.content for f in code.values())
    paths = {name: file.origin if present else folder / name for name, file in code.items()}
    sys.meta_path.insert(0, _Finder(paths))
    sys.path.append(str(folder))  # for packages that have no __init__.py


class _Finder(MetaPathFinder):
    def __init__(self, paths: Mapping[str, Path]) -> None:
        self._paths = paths

    def find_spec(self, fullname: str, *_: object, **__: object) -> ModuleSpec | None:
        stem = fullname.replace(".", "/")
        path = self._paths.get(f"{stem}/__init__.py") or self._paths.get(f"{stem}.py")
        return spec_from_file_location(fullname, path) if path else None


def _travels(path: Path) -> bool:
    if path.suffix in DATA_SUFFIXES:
        return path.is_file() and path.stat().st_size <= MAX_DATA_FILE_BYTES
    return path.suffix == ".py" and path.is_file()
