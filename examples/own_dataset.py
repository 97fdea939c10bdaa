"""Your own Dataset, with a random transform. It is read batch by batch, so it may be of any size.

dsgd run examples/own_dataset.yaml
"""

import torch
from torch import Tensor
from torch.utils.data import Dataset
from torchvision.transforms import v2

SIZE = 16


class Shapes(Dataset):
    """Discs, squares and diamonds. They are drawn here, where yours would be read from files."""

    def __init__(self, numbers: range, transform: v2.Transform | None = None) -> None:
        self.numbers, self.transform = numbers, transform
        # With this list, a partition by class reads no image.
        self.targets = [number % 3 for number in numbers]

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        fixed = torch.Generator().manual_seed(self.numbers[index])
        radius, *centre = torch.rand(3, generator=fixed)
        axes = [torch.linspace(-1, 1, SIZE) + 0.2 * (place - 0.5) for place in centre]
        offsets = torch.stack(torch.meshgrid(axes, indexing="ij"))
        distances = offsets.norm(p=(2, torch.inf, 1)[self.targets[index]], dim=0)
        image = (distances < 0.55 + 0.2 * radius).float()[None]
        return self.transform(image) if self.transform else image, self.targets[index]


def shapes(examples: int = 1200) -> tuple[Shapes, Shapes]:
    """The transform draws from torch's global generator, which dsgd seeds for each item."""
    noise = v2.GaussianNoise(sigma=0.2)
    return Shapes(range(examples), noise), Shapes(range(examples, examples + 300))
