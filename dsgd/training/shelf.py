"""Where the tensors of waiting runs are kept: in memory up to a budget, and then on disk."""

import os
import shutil
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import IO

import numpy as np
import torch
from torch import Tensor

from dsgd.data.examples import shared_tensor
from dsgd.errors import InputError

ALIGNMENT = 64


@dataclass(frozen=True)
class _Extent:
    """A tensor's place in the file."""

    offset: int
    shape: torch.Size
    dtype: torch.dtype


class Shelf:
    def __init__(self, memory_bytes: float, folder: str | None) -> None:
        self._room = memory_bytes
        self._folder = folder or os.environ.get("TMPDIR") or "/var/tmp"  # /tmp is often memory
        self._places: dict[Hashable, dict[str, Tensor | _Extent]] = defaultdict(dict)
        self.bytes_on_disk = 0

    def check_room(self, needed: float) -> None:
        """Refuse now what would fill the disk later."""
        if needed > self._room:
            with self._explained():
                self._file.flush()
                free = shutil.disk_usage(self._folder).free
            if needed - self._room > free:
                raise InputError(
                    f"stability.twins: they need {(needed - self._room) / 1e9:,.1f} GB in "
                    f"{self._folder}, which has {free / 1e9:,.1f} GB free. Use fewer, or set "
                    "stability.folder."
                )

    def put(self, key: Hashable, tensors: Mapping[str, Tensor]) -> None:
        places = self._places[key]
        for name, tensor in tensors.items():
            if name not in places:
                places[name] = self._allocate(tensor)
            if isinstance(place := places[name], Tensor):
                place.copy_(tensor)
                continue
            with self._explained():  # written, not mapped: a full disk must raise, not kill
                self._file.seek(place.offset)
                self._file.write(tensor.cpu().flatten().view(torch.uint8).numpy().data)
                self._file.flush()

    def get(self, key: Hashable, name: str) -> Tensor | None:
        """On the CPU, and only to be read."""
        place = self._places[key].get(name)
        if not isinstance(place, _Extent):
            return place
        size = place.shape.numel() * place.dtype.itemsize
        mapped = np.memmap(self._file, np.uint8, "r", place.offset, size)
        return shared_tensor(mapped).view(place.dtype).view(place.shape)

    def _allocate(self, tensor: Tensor) -> Tensor | _Extent:
        if tensor.nbytes <= self._room:
            self._room -= tensor.nbytes
            return torch.empty_like(tensor, device="cpu")
        extent = _Extent(self.bytes_on_disk, tensor.shape, tensor.dtype)
        self.bytes_on_disk += -(-tensor.nbytes // ALIGNMENT) * ALIGNMENT
        return extent

    @cached_property
    def _file(self) -> IO[bytes]:
        """It has no name, so it goes with the process however that ends."""
        file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(
                f"stability.folder: the twins cannot wait in {self._folder}: {error.strerror}. "
                "Name another folder, or raise stability.memory_gb."
            ) from error
