"""Image folders: one folder for each class, or Tiny ImageNet's layout."""

import logging
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from dsgd.data.items import pixels_of
from dsgd.errors import InputError
from dsgd.settings import rules

log = logging.getLogger(__name__)

HELD_OUT_FOLDERS = ("val", "valid", "validation", "test", "testing")
GREY_MODES = ("1", "L", "LA")
DECODERS = 4
Listing = list[tuple[Path, str]]
"""Image files, each with its class."""


@dataclass(frozen=True)
class ImageFiles:
    """A Dataset of `uint8` images with their class indices."""

    files: list[str]
    targets: np.ndarray
    size: int | None
    mode: str
    first: tuple[str, tuple[int, int]]
    """The image whose size all must have."""

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        image, (first, size) = _open(self.files[index], self.size), self.first
        if image.size != size:
            raise InputError(
                f"data: {self.files[index]} is {image.width}×{image.height} and {first} is "
                f"{size[0]}×{size[1]}. Set one size, such as data.args.size=64."
            )
        pixels = pixels_of(image if image.mode == self.mode else image.convert(self.mode))
        return pixels, int(self.targets[index])

    def __getitems__(self, indices: list[int]) -> list[tuple[np.ndarray, int]]:
        with ThreadPoolExecutor(DECODERS) as pool:  # decoding releases the interpreter
            parts = pool.map(lambda own: [self[k] for k in own], np.array_split(indices, DECODERS))
            return [item for part in parts for item in part]


@dataclass(frozen=True)
class ImageFolders:
    train: ImageFiles
    held_out: ImageFiles | None
    classes: list[str]


def read_folder(path: Path, size: int | None = None) -> ImageFolders:
    """`size` scales each image and crops its centre to `size` × `size`."""
    size = rules.optional(rules.whole(1, 4096)).apply("data.args.size", size)
    # A class may be called train too, but then it holds images and no folders.
    splits = {folder.name.lower(): folder for folder in _subfolders(path) if _subfolders(folder)}
    train = splits.get("train") or splits.get("training")
    listings = [_by_class(train or path)]
    held_out = [splits[name] for name in HELD_OUT_FOLDERS if name in splits]
    if not train and (odd := [name for name in splits if name.startswith(("train", "test"))]):
        raise InputError(f"data: {splits[odd[0]]} looks like a split. Name them train and val.")
    if train and held_out:
        if len(held_out) > 1:
            log.info("Validating on %s, and not reading %s.", held_out[0], held_out[1])
        annotations = held_out[0] / "val_annotations.txt"
        listings.append(_annotated(annotations) if annotations.exists() else _by_class(held_out[0]))

    files, names = zip(*(entry for listing in listings for entry in listing), strict=True)
    classes, count = sorted({name for _, name in listings[0]}), len(listings[0])
    if len(classes) == 1:
        raise InputError(
            f"data: {train or path} has one class folder, {classes[0]}. Name the folder that "
            "holds train and val, or the one that holds the classes."
        )
    if unknown := set(names) - set(classes):
        raise InputError(f"data: class {min(unknown)} of {held_out[0]} has no training images.")
    paths, labels = [*map(str, files)], np.searchsorted(classes, names)
    alike = (
        size,
        "L" if all(map(_is_grey, paths)) else "RGB",
        (paths[0], _open(paths[0], size).size),
    )
    rest = ImageFiles(paths[count:], labels[count:], *alike) if len(listings) > 1 else None
    return ImageFolders(ImageFiles(paths[:count], labels[:count], *alike), rest, classes)


def _subfolders(path: Path) -> list[Path]:
    visible = (item for item in path.iterdir() if not item.name.startswith((".", "__MACOSX")))
    return sorted(item for item in visible if item.is_dir())


def _by_class(path: Path) -> Listing:
    suffixes = {end for end, kind in Image.registered_extensions().items() if kind in _formats()}
    listing = [
        (file, folder.name)
        for folder in _subfolders(path)
        for file in sorted(folder.rglob("*"))
        if file.suffix.lower() in suffixes
        and not any(part.startswith(".") for part in file.parts[len(folder.parts) :])
    ]
    if not listing:
        raise InputError(f"data: {path} has no images in class folders, such as cat/1.png.")
    return listing


def _annotated(annotations: Path) -> Listing:
    """Tiny ImageNet's validation set: a file name, a class and a box on each line."""
    lines = [line.split() for line in annotations.read_text("utf-8-sig").splitlines()]
    if not any(lines) or any(len(line) == 1 for line in lines):
        raise InputError(f"data: each line of {annotations} must give a file and its class.")
    if _subfolders(annotations.parent) != [annotations.parent / "images"]:
        return _by_class(annotations.parent)  # already sorted into folders, as many scripts do
    return [(annotations.parent / "images" / line[0], line[1]) for line in lines if line]


def _is_grey(file: str) -> bool:
    with _opened(file) as image:  # only its header is read
        return image.mode in GREY_MODES


@cache
def _formats() -> list[str]:
    """Not EPS, which is a program that Pillow would have Ghostscript run."""
    Image.init()
    return [kind for kind in Image.ID if kind != "EPS"]


@contextmanager
def _opened(file: str) -> Iterator[Image.Image]:
    try:
        with Image.open(file, formats=_formats()) as image:
            yield image
    except (OSError, Image.DecompressionBombError) as error:
        raise InputError(f"data: cannot read the image {file}: {error}.") from error


def _open(file: str, size: int | None) -> Image.Image:
    with _opened(file) as opened:
        image = ImageOps.exif_transpose(opened)
    if image.mode.startswith(("I", "F")):  # converting would clip every value above 255
        raise InputError(f"data: {file} has over 8 bits a pixel. Put such images in an .npz.")
    if size is None:
        return image
    return ImageOps.fit(image.convert("L" if image.mode in GREY_MODES else "RGB"), (size, size))
