"""Stock PyTorch modules, which every contender gets by import path."""

import torch
from torch import Tensor, nn


def linear() -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 10))


def tabular() -> nn.Module:
    return nn.Linear(32, 10)


def mlp(hidden: int = 128) -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Linear(784, hidden), nn.ReLU(), nn.Linear(hidden, 10))


def lenet() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 6, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()),
        *(nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10)),
    )


def resnet18() -> nn.Module:
    from torchvision import models

    return models.resnet18(num_classes=10)


def vgg11() -> nn.Module:
    """torchvision's layers with BatchNorm, and the one-layer head that is usual on CIFAR."""
    from torchvision.models import vgg

    return nn.Sequential(vgg.make_layers(vgg.cfgs["A"], True), nn.Flatten(), nn.Linear(512, 10))


# No rule or constant of the fast path was chosen by timing the models below.


def cnn() -> nn.Module:
    layers = nn.Sequential()
    for inputs, outputs in ((3, 32), (32, 64), (64, 128), (128, 128)):
        layers.extend([nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs)])
        layers.extend([nn.ReLU(), nn.MaxPool2d(2)])
    return layers.extend([nn.Flatten(), nn.Linear(512, 256), nn.ReLU(), nn.Linear(256, 10)])


class Transformer(nn.Module):
    """A small vision transformer on patches of 8×8 pixels."""

    def __init__(self) -> None:
        super().__init__()
        self.patches, self.head = nn.Conv2d(3, 128, 8, 8), nn.Linear(128, 10)
        self.places = nn.Parameter(0.02 * torch.randn(16, 128))
        layer = nn.TransformerEncoderLayer(128, 4, 512, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2)

    def forward(self, images: Tensor) -> Tensor:
        tokens = self.patches(images).flatten(2).transpose(1, 2) + self.places
        return self.head(self.encoder(tokens).mean(1))


class Lstm(nn.Module):
    """Reads an image row by row."""

    def __init__(self) -> None:
        super().__init__()
        self.lstm, self.head = nn.LSTM(28, 128, 2, batch_first=True), nn.Linear(128, 10)

    def forward(self, images: Tensor) -> Tensor:
        states, _ = self.lstm(images.squeeze(1))
        return self.head(states[:, -1])


transformer, lstm = Transformer, Lstm
