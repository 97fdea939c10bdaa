"""A run's checkpoints on disk. Each is a numbered folder that appears whole, or not at all."""

import json
import logging
import os
import shutil
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from dsgd.checkpoints.checkpoint import Checkpoint, Part, State
from dsgd.errors import InputError

log = logging.getLogger(__name__)

FORMAT = 1
MANIFEST, STATE, ARRAYS = "checkpoint.json", "state.json", "state.safetensors"


class CheckpointFiles:
    def __init__(self, folder: Path) -> None:
        self._folder, self._draft = folder, folder / ".draft"
        self._parts: list[Part] = []
        self._files: dict[str, list[int]] = {}

    def add(self, part: Part, content: bytes) -> None:
        self._write(_part_file(len(self._parts)), content)
        self._parts.append(part)

    def commit(self, state: State) -> None:
        """The parts that were added become the newest checkpoint. The one before it stays."""
        arrays: dict[str, Tensor] = {}
        self._write(STATE, json.dumps(state, default=lambda v: _set_aside(v, arrays)).encode())
        self._write(ARRAYS, safetensors.torch.save(arrays))
        manifest = {"format": FORMAT, "step": state["step"], "parts": self._parts}
        self._write(MANIFEST, json.dumps(manifest | {"files": self._files}).encode())
        _sync(self._draft)
        number = max((int(path.name) for path in self._stored()), default=0) + 1
        self._draft.rename(self._folder / f"{number:06}")
        _sync(self._folder)
        self.keep(2)

    def keep(self, count: int) -> None:
        """Remove all but that many of the newest, and any that is half written."""
        self.abandon()
        for path in self._stored()[count:]:
            path.rename(self._draft)  # so that it is gone at once
            self.abandon()

    def abandon(self) -> None:
        self._parts, self._files = [], {}
        shutil.rmtree(self._draft, ignore_errors=True)

    def newest(self) -> Checkpoint | None:
        """Of those that are whole."""
        for path in self._stored():
            try:
                return _read(path)
            except InputError:
                raise
            except (OSError, ValueError, KeyError, TypeError) as error:
                log.warning("The checkpoint %s is damaged, and is passed over: %s.", path, error)
        return None

    def _stored(self) -> list[Path]:
        """Newest first."""
        numbered = (path for path in self._folder.glob("*") if path.name.isdecimal())
        return sorted(numbered, key=lambda path: -int(path.name))

    def _write(self, name: str, content: bytes) -> None:
        if not self._files:
            self.abandon()  # what a killed process left
            self._draft.mkdir(parents=True)
        (self._draft / name).write_bytes(content)
        _sync(self._draft / name)
        self._files[name] = _seal(content)


def _read(path: Path) -> Checkpoint:
    manifest = json.loads((path / MANIFEST).read_bytes())
    if manifest["format"] > FORMAT:
        raise InputError(f"{path} has format {manifest['format']}. Upgrade dsgd to read it.")
    files = [_part_file(number) for number in range(len(manifest["parts"]))]
    for name in (STATE, ARRAYS, *files):
        if _seal((path / name).read_bytes()) != manifest["files"][name]:
            raise ValueError(f"{name} has changed")
    arrays = safetensors.torch.load((path / ARRAYS).read_bytes())
    state = json.loads((path / STATE).read_bytes(), object_hook=lambda v: _put_back(v, arrays))
    parts = zip(manifest["parts"], files, strict=True)
    return Checkpoint(state, [(Part(*part), (path / name).read_bytes) for part, name in parts])


def _set_aside(value: Any, arrays: dict[str, Tensor]) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    kind, name = "$tensor" if isinstance(value, Tensor) else "$array", str(len(arrays))
    tensor = value.detach() if isinstance(value, Tensor) else torch.from_numpy(np.array(value))
    arrays[name] = tensor.to("cpu", memory_format=torch.contiguous_format, copy=True)
    return {kind: name}


def _put_back(value: dict[str, Any], arrays: dict[str, Tensor]) -> Any:
    if value.keys() == {"$array"}:
        return arrays[value["$array"]].numpy()
    return arrays[value["$tensor"]] if value.keys() == {"$tensor"} else value


def _part_file(number: int) -> str:
    return f"part-{number:04}.safetensors"


def _seal(content: bytes) -> list[int]:
    return [len(content), zlib.crc32(content)]


def _sync(path: Path) -> None:
    """Or else a machine that loses power could keep the name, and lose the content."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
