"""Residual networks (He et al. 2016)."""

from collections.abc import Sequence

from torch import nn
from torchvision.models import resnet

from dsgd.models.arguments import image_shape
from dsgd.models.imagenet import imagenet_model
from dsgd.settings import rules


def resnet18(input_shape: Sequence[int], classes: int, pretrained: bool = False) -> nn.Module:
    """torchvision's ResNet-18, as Zhu et al. use it. A pretrained one gets a new classifier."""
    channels = image_shape("resnet18", input_shape)[0]
    model = resnet.resnet18(num_classes=classes)
    if channels != 3:
        model.conv1 = nn.Conv2d(channels, 64, 7, stride=2, padding=3, bias=False)
        nn.init.kaiming_normal_(model.conv1.weight, mode="fan_out", nonlinearity="relu")
    if rules.FLAG.apply("model.args.pretrained", pretrained):
        # torchvision's weights. timm's own are ten times as large, so SGD barely moves them.
        body = imagenet_model("resnet18.tv_in1k", channels).state_dict()
        model.load_state_dict(body | model.fc.state_dict(prefix="fc."))
    return model


def resnet20(input_shape: Sequence[int], classes: int) -> nn.Module:
    """The CIFAR ResNet: three stages of three blocks, with projection shortcuts."""
    channels = image_shape("resnet20", input_shape)[0]
    layers = [resnet.conv3x3(channels, 16), nn.BatchNorm2d(16), nn.ReLU()]
    for fan_in, width in [(16, 16), (16, 32), (32, 64)]:
        stride = width // fan_in
        shortcut = None
        if stride > 1:
            shortcut = nn.Sequential(resnet.conv1x1(fan_in, width, stride), nn.BatchNorm2d(width))
        layers.append(resnet.BasicBlock(fan_in, width, stride, shortcut))
        layers += [resnet.BasicBlock(width, width) for _ in range(2)]
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, classes))
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    return model
