"""Image folders: one folder for each class, or Tiny ImageNet's layout."""

import logging
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from dsgd.data.examples import Corpus, Examples
from dsgd.errors import InputError
from dsgd.settings import rules

log = logging.getLogger(__name__)

HELD_OUT_FOLDERS = ("val", "valid", "validation", "test", "testing")
GREY_MODES = ("1", "L", "LA")
Listing = list[tuple[Path, str]]
"""Image files, each with its class."""


def read_folder(path: Path, size: int | None = None) -> Corpus:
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
    pixels, labels = _decode(files, size), np.searchsorted(classes, names)
    rest = Examples(pixels[count:], labels[count:]) if len(listings) > 1 else None
    return Corpus(Examples(pixels[:count], labels[:count]), rest, True, classes)


def _subfolders(path: Path) -> list[Path]:
    visible = (item for item in path.iterdir() if not item.name.startswith((".", "__MACOSX")))
    return sorted(item for item in visible if item.is_dir())


def _by_class(path: Path) -> Listing:
    suffixes = {end for end, kind in Image.registered_extensions().items() if kind in Image.OPEN}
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


def _decode(files: tuple[Path, ...], size: int | None) -> np.ndarray:
    first = _open(files[0], size)
    pixels = np.empty((len(files), 3, first.height, first.width), np.uint8)

    def fill(start: int) -> bool:
        grey = True
        for index in range(start, min(start + 256, len(files))):
            image = _open(files[index], size)
            if image.size != first.size:
                raise InputError(
                    f"data: {files[index]} is {image.width}×{image.height} and {files[0]} is "
                    f"{first.width}×{first.height}. Set one size, such as data.args.size=64."
                )
            pixels[index] = np.asarray(image.convert("RGB")).transpose(2, 0, 1)
            grey &= image.mode in GREY_MODES
        return grey

    with ThreadPoolExecutor(4) as pool:
        all_grey = all(list(pool.map(fill, range(0, len(files), 256))))
    return pixels[:, :1].copy() if all_grey else pixels


def _open(file: Path, size: int | None) -> Image.Image:
    try:
        with Image.open(file) as opened:
            image = ImageOps.exif_transpose(opened)
    except OSError as error:
        raise InputError(f"data: cannot read the image {file}: {error}.") from error
    if image.mode.startswith(("I", "F")):  # converting would clip every value above 255
        raise InputError(f"data: {file} has over 8 bits a pixel. Put such images in an .npz.")
    if size is None:
        return image
    return ImageOps.fit(image.convert("L" if image.mode in GREY_MODES else "RGB"), (size, size))
