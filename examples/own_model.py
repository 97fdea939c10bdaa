"""Your own model, data and metric.

dsgd run examples/own_model.yaml
"""

import torch
from torch import Tensor, nn
from torch.utils.data import TensorDataset


class Classifier(nn.Module):
    def __init__(self, input_shape: tuple[int, ...], classes: int, width: int = 32) -> None:
        super().__init__()
        self.hidden = nn.Linear(input_shape[0], width)
        self.norm = nn.BatchNorm1d(width)
        self.out = nn.Linear(width, classes)

    def forward(self, points: Tensor) -> Tensor:
        return self.out(torch.relu(self.norm(self.hidden(points))))


def circles(examples: int = 2000) -> tuple[TensorDataset, TensorDataset]:
    """Is a point outside the unit circle? `seed` fixes these draws too."""
    points = torch.randn(examples + 500, 2)
    outside = (points.norm(dim=1) > 1).long()
    return TensorDataset(points[500:], outside[500:]), TensorDataset(points[:500], outside[:500])


def recall(outputs: Tensor, targets: Tensor) -> Tensor:
    return outputs.argmax(1)[targets == 1].float().mean()
