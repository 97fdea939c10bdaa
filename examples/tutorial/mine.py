import torch
from sklearn.datasets import make_classification
from torch import Tensor, nn


class Net(nn.Module):
    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.first = nn.Linear(24, width)
        self.second = nn.Linear(width, width)
        self.out = nn.Linear(width, 6)

    def forward(self, x: Tensor) -> Tensor:
        x = torch.relu(self.first(x))
        return self.out(x + torch.relu(self.second(x)))


def data() -> tuple[list, list]:
    """Training and validation sets: 24 features of very different scales, and 6 classes."""
    x, y = make_classification(
        12_000, 24, n_informative=12, n_classes=6, class_sep=1.5, scale=None, random_state=0
    )
    items = list(zip(x.astype("float32"), y, strict=True))
    return items[:10_000], items[10_000:]
