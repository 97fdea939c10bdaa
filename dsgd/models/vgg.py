"""VGG (Simonyan & Zisserman 2015), sized for small images."""

from collections import OrderedDict
from collections.abc import Sequence

from torch import nn

from dsgd.models.arguments import image_shape
from dsgd.models.imagenet import imagenet_model
from dsgd.settings import rules

STAGES = [[64], [128], [256, 256], [512, 512], [512, 512]]


def vgg11(
    input_shape: Sequence[int], classes: int, dropout: float = 0.5, pretrained: bool = False
) -> nn.Module:
    """VGG-11 with BatchNorm. The classifier is 512 wide: ImageNet's would be 120M weights."""
    channels = fan_in = image_shape("vgg11", input_shape)[0]
    dropout = rules.number(below=1).apply("model.args.dropout", dropout)
    features = nn.Sequential()
    for stage in STAGES:
        for width in stage:
            features.append(nn.Conv2d(fan_in, width, 3, padding=1))
            features.append(nn.BatchNorm2d(width)).append(nn.ReLU(inplace=True))
            fan_in = width
        features.append(nn.MaxPool2d(2, ceil_mode=True))  # images under 32 pixels survive
    if rules.FLAG.apply("model.args.pretrained", pretrained):
        body = imagenet_model("vgg11_bn.tv_in1k", channels).get_submodule("features")
        features.load_state_dict(body.state_dict())
    classifier = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
    for _ in range(2):
        classifier.extend([nn.Linear(512, 512), nn.ReLU(inplace=True), nn.Dropout(dropout)])
    classifier.append(nn.Linear(512, classes))
    return nn.Sequential(OrderedDict(features=features, classifier=classifier))
