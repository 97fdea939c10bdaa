"""Bringing one folder's copy up to date, in an order that leaves it fit to resume at any time."""

import io
import json
import os
from collections import defaultdict
from contextlib import ExitStack, suppress
from pathlib import Path, PurePosixPath
from typing import IO, Any

from dsgd import InputError
from orchestrator.folder import SUMMARY
from orchestrator.redaction import redacted_uri
from orchestrator.remote import Remote

CHECKPOINTS, MANIFEST = "checkpoints", "checkpoint.json"
OVER = ("finished", "diverged", "stopped")
"""A run that ended so needs no checkpoint that it has dropped."""


class Replica:
    def __init__(self, remote: Remote, folder: Path) -> None:
        self._remote, self.folder = remote, folder
        self._found: dict[str, Any] | None = None
        """What the store had before this process wrote to it."""
        self._sent: dict[Path, tuple[int, int]] = {}
        self._summaries: dict[Path, bytes] = {}
        self._checkpoints: defaultdict[Path, set[str]] = defaultdict(set)
        """The names of those in the store, whole or not, by the folder that holds them."""
        self._is_checked = False

    def check_owner(self) -> bool:
        """Returns whether the store has this run already. Refuses if it has another."""
        name = self.folder.name
        theirs = self._remote.read(f"{name}/{SUMMARY}")
        if theirs is None and all(map(is_hidden, self._remote.listing(name))):
            return False
        ours = _parsed(_content(self.folder / SUMMARY))
        if _is_same_run(_parsed(theirs), ours):
            lineage = _parsed(theirs).get("lineage", [])
            if ours.get("lineage", [])[: len(lineage)] == lineage:
                return True
            raise InputError(
                f"--mirror: {name!r} has gone on elsewhere, and {self.folder} lacks that work. "
                "Move this folder away, and resume again to fetch the mirror's."
            )
        raise InputError(
            f"--mirror: {redacted_uri(self._remote.uri)} already has a {name!r} from another run, "
            "which is never overwritten. Choose another name or another mirror."
        )

    def update(self) -> None:
        """Asks the store nothing unless something has changed."""
        self._is_checked = False
        if (self.folder / SUMMARY).is_file():  # until then, nothing would say whose copy it is
            if self._found is None:
                self._claim()
            self._update(self.folder)

    def _claim(self) -> None:
        """Once for each update, since another machine may have chosen the same name meanwhile."""
        if self._is_checked:
            return
        if not self.check_owner():
            begun = _parsed(_content(self.folder / SUMMARY)) | {"status": "running"}
            content = io.BytesIO(json.dumps(begun).encode())
            self._remote.upload(self._name(self.folder / SUMMARY), content)
            if self._found is not None:
                self._found, self._sent, self._summaries = None, {}, {}
                self._checkpoints.clear()
                raise OSError("the copy was deleted, so it is made again")
        if self._found is None:
            self._found = self._remote.listing(self.folder.name)
            for path in filter(None, map(checkpoint_of, self._found)):
                self._checkpoints[self.folder.parent / path.parent].add(path.name)
        self._is_checked = True

    def _update(self, folder: Path) -> None:
        """What speaks for other files is read before them and written after them."""
        summary, saves = _content(folder / SUMMARY), folder / CHECKPOINTS
        with ExitStack() as stack:
            newest, parts = self._open_newest(saves, stack)
            for path in _entries(folder):
                if path.is_dir() and path != saves:
                    self._update(path)
            manifest = parts.pop(newest / MANIFEST, None) if newest else None
            for path, part in parts.items():
                self._put(path, part)
            for path in _entries(folder):  # so the tables reach at least to the checkpoint's step
                if path.name != SUMMARY and (file := self._open_if_changed(path)):
                    with file:
                        self._put(path, file)
            if newest and manifest:
                self._put(newest / MANIFEST, manifest)
        if summary is not None and summary != self._summaries.get(folder):
            self._claim()
            self._remote.upload(self._name(folder / SUMMARY), io.BytesIO(summary))
            self._summaries[folder] = summary
        for name in sorted(self._checkpoints[saves]):
            is_spare = (newest and int(name) < int(newest.name)) or (
                _parsed(summary).get("status") in OVER
            )
            if is_spare and not (saves / name).exists():
                self._delete(saves / name)

    def _open_newest(
        self, saves: Path, stack: ExitStack
    ) -> tuple[Path | None, dict[Path, IO[bytes]]]:
        """The newest checkpoint, and its files unless the store has them.

        Open files outlive their deletion, so an upload ends even if it is slower than the saves.
        """
        names = [path for path in _entries(saves) if path.name.isdecimal()]
        if not names:
            return None, {}
        newest = max(names, key=lambda path: int(path.name))
        manifest, name = newest / MANIFEST, self._name(newest / MANIFEST)
        try:
            signature = _signature(manifest.stat())
            if self._sent.get(manifest) == signature:
                return newest, {}
            files = [path for path in newest.rglob("*") if path.is_file() and _is_copied(path)]
            parts = {path: stack.enter_context(path.open("rb")) for path in files}
            content = manifest.read_bytes()  # still there, so the list of parts was whole
        except FileNotFoundError:
            return None, {}  # a newer one has taken its place, for the next update
        self._claim()
        theirs = self._remote.read(name) if newest.name in self._checkpoints[saves] else None
        if theirs == content:
            self._sent[manifest] = signature
            return newest, {}
        if theirs is not None:  # of a save that a resumed run has made again
            self._remote.delete(name)
        self._checkpoints[saves].add(newest.name)
        return newest, dict(parts)

    def _open_if_changed(self, path: Path) -> IO[bytes] | None:
        with suppress(FileNotFoundError, IsADirectoryError):
            size, changed = signature = _signature(path.stat())
            old = None if path in self._sent else (self._found or {}).get(self._name(path))
            is_there = old and old.size == size and (old.mtime_ns or 0) >= changed
            if not is_there and self._sent.get(path) != signature:
                return path.open("rb")
        return None

    def _put(self, path: Path, file: IO[bytes]) -> None:
        self._claim()
        signature = _signature(os.fstat(file.fileno()))  # before, since the file may grow meanwhile
        self._remote.upload(self._name(path), file)
        self._sent[path] = signature

    def _delete(self, checkpoint: Path) -> None:
        self._claim()
        with suppress(FileNotFoundError):  # first, so that the rest never passes for whole
            self._remote.delete(self._name(checkpoint / MANIFEST))
        with suppress(FileNotFoundError):
            self._remote.delete_folder(self._name(checkpoint))
        self._checkpoints[checkpoint.parent].discard(checkpoint.name)
        self._sent = {path: s for path, s in self._sent.items() if path.parent != checkpoint}

    def _name(self, path: Path) -> str:
        return path.relative_to(self.folder.parent).as_posix()


def checkpoint_of(name: str) -> PurePosixPath | None:
    """The checkpoint that a file in the store is a part of."""
    ups = PurePosixPath(name).parents[:-3]  # not in a run that is itself named "checkpoints"
    return next((up for up in ups if up.parent.name == CHECKPOINTS and up.name.isdecimal()), None)


def is_hidden(name: str) -> bool:
    """Also true of every name that could lead out of a folder."""
    return any(not part or part.startswith(".") or "\\" in part for part in name.split("/"))


def _is_same_run(one: dict[str, Any], other: dict[str, Any]) -> bool:
    keys = [(summary.get("tracking") or {}).get("key") for summary in (one, other)]
    ids = keys if all(keys) else [summary.get("mlflow_run_id") for summary in (one, other)]
    return bool(ids[0]) and ids[0] == ids[1]


def _is_copied(path: Path) -> bool:
    return not is_hidden(path.name) and not path.is_symlink()


def _entries(folder: Path) -> list[Path]:
    with suppress(FileNotFoundError, NotADirectoryError):
        return sorted(filter(_is_copied, folder.iterdir()))
    return []


def _content(path: Path) -> bytes | None:
    with suppress(FileNotFoundError):
        return path.read_bytes()
    return None


def _parsed(content: bytes | None) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(summary := json.loads(content or b"{}"), dict):
            return summary
    return {}


def _signature(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns
