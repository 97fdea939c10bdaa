"""`.npz` files, as Keras and most tutorials write them."""

import re
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dsgd.data.examples import Corpus, Examples, channels_first, looks_like_images
from dsgd.errors import InputError
from dsgd.machine import check_room
from dsgd.settings import rules

READ = r"(?i)[xy]_(train|test|val)(\.npy)?"
COPIES = 2
"""The arrays as they are stored, and as they are split or sent to the actors."""
TOO_LARGE = "Save the arrays as .npy files, and return Datasets over np.load(..., mmap_mode='r')."
DAMAGE = (
    OSError,
    ValueError,
    EOFError,
    RuntimeError,
    zipfile.BadZipFile,
    zlib.error,
    MemoryError,
    OverflowError,
)
"""The last two come from a header that claims more than its entry holds."""


def read_npz(path: Path, images: bool | None = None) -> Corpus:
    """`images` says whether the inputs are images, where their shape does not."""
    arrays = _arrays(path)
    if "x_train" not in arrays or "y_train" not in arrays:
        raise InputError(
            f"data: {path} must hold x_train and y_train (and x_test and y_test to validate on), "
            f"and holds {', '.join(arrays) or 'nothing'}."
        )
    held_out = [part for part in ("test", "val") if {f"x_{part}", f"y_{part}"} & set(arrays)]
    if len(held_out) > 1:
        raise InputError(
            f"data: {path} holds both x_val and x_test. Keep one as the held-out set; "
            "data.val_fraction splits a validation set off x_train."
        )
    parts = [_pair(path, arrays, part) for part in ["train", *held_out]]
    images = rules.optional(rules.FLAG).apply("data.args.images", images)
    if images is None:
        images = looks_like_images(parts[0].inputs)
    if images:
        if any(part.inputs.ndim not in (3, 4) for part in parts):
            raise InputError(f"data: the inputs in {path} need 3 or 4 dimensions to be images.")
        parts = [Examples(channels_first(part.inputs), part.targets) for part in parts]
    return Corpus(parts[0], parts[1] if held_out else None, images)


def _arrays(path: Path) -> dict[str, NDArray[Any]]:
    if not zipfile.is_zipfile(path):
        raise InputError(
            f"data: {path} is not a whole .npz file. Write one with "
            "numpy.savez(path, x_train=..., y_train=..., x_test=..., y_test=...)."
        )
    try:
        with np.load(path, allow_pickle=False) as archive:
            names = [name for name in archive.files if re.fullmatch(READ, name)]
            if len({name.lower() for name in names}) < len(names):
                raise InputError(f"data: {path} holds an array twice: {', '.join(names)}.")
            # An entry never unpacks to more than the size that the archive states for it.
            entries = (e for e in archive.zip.infolist() if re.fullmatch(READ, e.filename))
            size = COPIES * sum(entry.file_size for entry in entries)
            check_room(size, f"data: unpacking and splitting {path}", TOO_LARGE)
            unread = {name: np.empty(0) for name in archive.files if name not in names}
            return unread | {name.lower(): np.asarray(archive[name]) for name in names}
    except InputError:
        raise
    except DAMAGE as error:
        if "allow_pickle" not in str(error):
            raise InputError(f"data: {path} is damaged: {error}.") from error
        raise InputError(
            f"data: cannot read {path}: {error}. Arrays of Python objects could run code; "
            "save them with .astype(float), or labels with .astype(str)."
        ) from error


def _pair(path: Path, arrays: dict[str, NDArray[Any]], part: str) -> Examples:
    for name in (f"x_{part}", f"y_{part}"):
        if name not in arrays or arrays[name].ndim == 0 or arrays[name].size == 0:
            raise InputError(f"data: {name} is missing or empty in {path}.")
    inputs, targets = arrays[f"x_{part}"], arrays[f"y_{part}"]
    if len(inputs) != len(targets):
        raise InputError(
            f"data: x_{part} has {len(inputs)} examples and y_{part} has {len(targets)} in {path}."
        )
    if inputs.dtype.kind not in "biuf":
        raise InputError(f"data: x_{part} must hold real numbers, and holds {inputs.dtype}.")
    return Examples(inputs[:, None] if inputs.ndim == 1 else inputs, targets)
