"""The built-in datasets. Readers import what they need, since each import takes a second."""

import gzip
import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPException
from pathlib import Path

import numpy as np

from dsgd import randomness
from dsgd.data.examples import Corpus, Examples, channels_first
from dsgd.data.folders import ImageFolders, read_folder
from dsgd.errors import InputError

log = logging.getLogger(__name__)

TINY_IMAGENET_URL = "http://cs231n.stanford.edu/tiny-imagenet-200.zip"
TINY_IMAGENET_MD5 = "90528d7ca1a48142e341f4ef8d21d0de"
MAX_IDX_BYTES = 2**30
IDX_FILES = [
    f"{part}-{kind}-ubyte" for part in ("train", "t10k") for kind in ("images-idx3", "labels-idx1")
]


def digits() -> Corpus:
    """scikit-learn's 8×8 digits: 1,437 to train on and 360 held out, the same for every seed."""
    from sklearn.datasets import load_digits

    bunch = load_digits()
    examples = Examples(channels_first(bunch.images.astype(np.uint8)), bunch.target)
    order = randomness.permutation(0, randomness.Purpose.DATASET, len(examples))
    train, held_out = np.sort(order[360:]), np.sort(order[:360])
    return Corpus(examples.subset(train), examples.subset(held_out), images=True)


def mnist(root: Path) -> Corpus:
    return _loose_idx(root) or _torchvision("MNIST", root)


def fashion_mnist(root: Path) -> Corpus:
    return _loose_idx(root) or _torchvision("FashionMNIST", root)


def cifar10(root: Path) -> Corpus:
    return _torchvision("CIFAR10", root.parent if root.name == "cifar-10-batches-py" else root)


def cifar100(root: Path) -> Corpus:
    return _torchvision("CIFAR100", root.parent if root.name == "cifar-100-python" else root)


def tiny_imagenet(root: Path, size: int | None = None) -> ImageFolders:
    folder = root if (root / "wnids.txt").exists() else root / "tiny-imagenet-200"
    if not folder.exists():
        from torchvision.datasets.utils import download_and_extract_archive

        with _downloading("Tiny ImageNet", root), tempfile.TemporaryDirectory(dir=root) as scratch:
            download_and_extract_archive(TINY_IMAGENET_URL, root, scratch, md5=TINY_IMAGENET_MD5)
            (Path(scratch) / folder.name).rename(folder)  # never leave half a dataset in place
    return read_folder(folder, size)


def _torchvision(name: str, root: Path) -> Corpus:
    from torchvision import datasets

    kind = getattr(datasets, name)
    try:
        parts = [kind(root, train=train) for train in (True, False)]
    except RuntimeError:  # how torchvision says that the files are absent
        with _downloading(name, root):
            parts = [kind(root, train=train, download=True) for train in (True, False)]
    train, held_out = (
        Examples(channels_first(np.asarray(part.data)), np.asarray(part.targets)) for part in parts
    )
    return Corpus(train, held_out, True, list(parts[0].classes))


def _loose_idx(root: Path) -> Corpus | None:
    """The four original files side by side, gzipped or not."""
    from torchvision.datasets.mnist import read_sn3_pascalvincent_tensor as read_idx

    if not all((root / name).is_file() or (root / f"{name}.gz").is_file() for name in IDX_FILES):
        return None
    arrays = []
    with tempfile.TemporaryDirectory() as scratch:
        for name in IDX_FILES:
            path = root / name
            try:
                if not path.is_file():
                    path = Path(scratch) / name
                    with gzip.open(root / f"{name}.gz") as packed, path.open("wb") as unpacked:
                        unpacked.write(packed.read(MAX_IDX_BYTES))
                arrays.append(read_idx(str(path)).numpy())
            except (OSError, EOFError, AssertionError, ValueError) as error:
                raise InputError(f"data.root: {root / name} is damaged or cut short.") from error
    train, held_out = (Examples(channels_first(arrays[i]), arrays[i + 1]) for i in (0, 2))
    return Corpus(train, held_out, images=True)


@contextmanager
def _downloading(name: str, root: Path) -> Iterator[None]:
    log.info("Downloading %s to %s.", name, root)
    try:
        root.mkdir(parents=True, exist_ok=True)
        yield
    except (RuntimeError, OSError, HTTPException) as error:
        raise InputError(
            f"data: {name} is not in {root}, and downloading it failed "
            f"({' '.join(str(error).split())}). Set data.root to a folder that holds it."
        ) from error
