"""Models that train in seconds."""

import math
from collections.abc import Sequence
from itertools import pairwise

from torch import nn

from dsgd.models.arguments import image_shape
from dsgd.settings import rules


def linear(input_shape: Sequence[int], classes: int, bias: bool = True) -> nn.Module:
    bias = rules.FLAG.apply("model.args.bias", bias)
    return nn.Sequential(nn.Flatten(), nn.Linear(math.prod(input_shape), classes, bias))


def mlp(
    input_shape: Sequence[int],
    classes: int,
    hidden: int | Sequence[int] = 128,
    dropout: float = 0.0,
) -> nn.Module:
    widths = [
        math.prod(input_shape),
        *rules.list_of(rules.whole(1)).apply("model.args.hidden", hidden),
    ]
    dropout = rules.number(below=1).apply("model.args.dropout", dropout)
    layers: list[nn.Module] = [nn.Flatten()]
    for fan_in, fan_out in pairwise(widths):
        layers += [nn.Linear(fan_in, fan_out), nn.ReLU()]
        if dropout:
            layers.append(nn.Dropout(dropout))
    return nn.Sequential(*layers, nn.Linear(widths[-1], classes))


def lenet(input_shape: Sequence[int], classes: int) -> nn.Module:
    """LeNet-5 (LeCun et al. 1998), with ReLU and max pooling. Smaller images are padded."""
    channels, *sides = image_shape("lenet", input_shape)
    first, second = (2 if min(sides) < 32 else 0), (2 if min(sides) < 12 else 0)
    height, width = (((side + 2 * first - 4) // 2 + 2 * second - 4) // 2 for side in sides)
    return nn.Sequential(
        nn.Conv2d(channels, 6, 5, padding=first),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(6, 16, 5, padding=second),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(16 * height * width, 120),
        nn.ReLU(),
        nn.Linear(120, 84),
        nn.ReLU(),
        nn.Linear(84, classes),
    )
