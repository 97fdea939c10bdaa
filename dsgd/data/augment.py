"""The usual CIFAR augmentation (He et al. 2016), for a whole batch at once."""

from collections.abc import Collection

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dsgd.copies import to_device


def augmented(
    images: Tensor,
    kinds: Collection[str],
    bits: NDArray[np.uint64],
    black: Tensor | float,
    channel_axis: int | None = 1,
) -> Tensor:
    """Each image has 64 random `bits`. `black` is what a stored 0 has become."""
    if channel_axis is None:
        return augmented(images[:, None], kinds, bits, black)[:, 0]
    if channel_axis != 1:
        moved = augmented(images.movedim(channel_axis, 1), kinds, bits, black)
        return moved.movedim(1, channel_axis).contiguous()
    count, channels, height, width = images.shape

    def drawn(shift: int, choices: int) -> NDArray[np.int64]:
        return ((bits >> shift) % 2**24 % choices).astype(np.int64)

    def placed(numbers: NDArray[np.int64]) -> Tensor:
        return to_device(torch.from_numpy(numbers), images.device)

    if "crop" in kinds:
        margin = max(1, round(min(height, width) / 8))  # 4 pixels at 28 and 32
        padded = images.new_empty(count, channels, height + 2 * margin, width + 2 * margin)
        padded[:] = black.reshape(-1, 1, 1) if isinstance(black, Tensor) else black
        padded[..., margin:-margin, margin:-margin] = images
        windows = padded.unfold(2, height, 1).unfold(3, width, 1)
        every = torch.arange(count, device=images.device)
        top, left = (placed(drawn(shift, 2 * margin + 1)) for shift in (0, 24))
        images = windows[every, :, top, left].contiguous()
    if "flip" in kinds:
        flipped = placed(drawn(48, 2).nonzero()[0])
        images[flipped] = images[flipped].flip(3)
    return images
