"""Modules of the kinds that users bring. Those that take no arguments are for digits."""

import random

import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parametrizations
from torch.utils.data import StackDataset


def normed():
    """BatchNorm and dropout, which make a worker's state and draws matter."""
    return nn.Sequential(
        *(nn.Conv2d(1, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(True), nn.MaxPool2d(2)),
        *(nn.Dropout(0.2), nn.Flatten(), nn.Linear(64, 16), nn.BatchNorm1d(16), nn.Tanh()),
        *(nn.Dropout(0.3), nn.Linear(16, 10)),
    )


class Functional(nn.Module):
    """As tutorials write it."""

    def __init__(self):
        super().__init__()
        self.conv, self.grouped = nn.Conv2d(1, 4, 3), nn.Conv2d(4, 6, 2, groups=2, padding=1)
        self.out = nn.Linear(96, 10)

    def forward(self, x):
        x = F.max_pool2d(F.relu(self.conv(x), inplace=True), 2)
        x = F.dropout(torch.tanh(self.grouped(x)) * 2, 0.25, self.training)
        return F.log_softmax(self.out(x.view(x.size(0), -1)), dim=1)


class Odd(nn.Module):
    """Frozen, tied, reused and unused parameters."""

    def __init__(self):
        super().__init__()
        self.frozen = nn.Linear(64, 12).requires_grad_(False)
        self.first, self.second, self.twice = (nn.Linear(12, 12) for _ in range(3))
        self.second.weight = self.first.weight
        self.unused = nn.Linear(3, 3)
        self.out = nn.Linear(12, 10, bias=False)

    def forward(self, x):
        x = self.first(self.frozen(x.flatten(1))).tanh()
        return self.out(self.twice(self.twice(self.second(x)).relu()) + x)


class Branching(nn.Module):
    """Which parameters get a gradient depends on the batch."""

    def __init__(self):
        super().__init__()
        self.body, self.left, self.right = nn.Linear(64, 8), nn.Linear(8, 10), nn.Linear(8, 10)

    def forward(self, x):
        head = self.left if x.mean() > 0 else self.right
        return head(self.body(x.flatten(1)).tanh())


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.out = nn.LSTM(8, 6, batch_first=True), nn.Linear(6, 10)

    def forward(self, x):
        return self.out(self.lstm(x[:, 0])[0][:, -1])


class _Wrapped(nn.Module):
    """The base of modules that a naive trace or copy would get wrong."""

    def __init__(self):
        super().__init__()
        self.out = nn.Linear(64, 10)


class Counting(_Wrapped):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return self.out(x.flatten(1)) * (1 if self.calls < 20 else 2)


class Flipping(_Wrapped):
    def forward(self, x):
        return self.out(x.flatten(1)) * random.choice([1.0, 1.0, 1.0, 0.5])


class Averaging(_Wrapped):
    """Assigns its buffer anew, instead of updating it in place."""

    def __init__(self):
        super().__init__()
        self.register_buffer("centre", torch.zeros(64))

    def forward(self, x):
        x = x.flatten(1)
        if self.training:
            self.centre = 0.5 * self.centre + 0.5 * x.mean(0)
        return self.out(x - self.centre)


class Aliasing(_Wrapped):
    def forward(self, x):
        y = self.out(x.flatten(1))
        return F.relu(y, inplace=True) + y


class _TwoLayers(_Wrapped):
    def __init__(self):
        super().__init__()
        self.body = nn.Linear(64, 64)


class Probing(_TwoLayers):
    def forward(self, x):
        with torch.no_grad():
            features = self.body(x.flatten(1))
        return self.out(features)


class _Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


class Reversing(_TwoLayers):
    def forward(self, x):
        return self.out(_Reverse.apply(self.body(x.flatten(1))))


class Clamping(_Wrapped):
    def forward(self, x):
        for parameter in self.parameters():
            parameter.data.clamp_(-1, 1)
        return self.out(x.flatten(1))


class Accumulating(_TwoLayers):
    """`+=` also changes `skip`, which shows only once the zero weights have moved."""

    def __init__(self):
        super().__init__()
        self.block = nn.Linear(64, 64)
        nn.init.zeros_(self.block.weight), nn.init.zeros_(self.block.bias)

    def forward(self, x):
        skip = h = self.body(x.flatten(1))
        h += self.block(x.flatten(1))
        return self.out(h + skip)


class MaxNorm(_Wrapped):
    def forward(self, x):
        self.out.weight.data = torch.renorm(self.out.weight.data, 2, 0, 0.5)
        return self.out(x.flatten(1))


class Teaching(_Wrapped):
    def __init__(self):
        super().__init__()
        self.teacher = nn.Parameter(self.out.bias.detach().clone(), requires_grad=False)

    def forward(self, x):
        self.teacher.data.lerp_(self.out.bias.data, 0.1)
        return self.out(x.flatten(1))


class Closure(_Wrapped):
    def __init__(self):
        super().__init__()
        self.head = lambda x: self.out(x)

    def forward(self, x):
        return self.head(x.flatten(1))


def hooked():
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 10))
    model[1].register_forward_hook(lambda layer, inputs, output: output * 2)
    return model


def parametrized():
    return nn.Sequential(nn.Flatten(), parametrizations.weight_norm(nn.Linear(64, 10)))


def scripted():
    return torch.jit.script(nn.Sequential(nn.Flatten(), nn.BatchNorm1d(64), nn.Linear(64, 10)))


def lazy():
    return nn.Sequential(nn.Flatten(), nn.LazyLinear(10))


class Tokens(nn.Module):
    """Predicts a token at each position, with the embedding tied to the output layer."""

    def __init__(self, classes, sparse=False):
        super().__init__()
        self.embedding = nn.Embedding(classes, 8, sparse=sparse)
        self.out = nn.Linear(8, classes)
        if not sparse:
            self.out.weight = self.embedding.weight

    def forward(self, ids):
        return self.out(self.embedding(ids))


class Named(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.out = nn.Embedding(5, 1), nn.Linear(3, 1)

    def forward(self, ids, values):
        return {"sum": self.out(values) + self.embedding(ids)}


def named_data():
    ids, values = torch.randint(5, (300,)), torch.randn(300, 3)
    targets = StackDataset(total=values.sum(1) + ids)
    whole = StackDataset(StackDataset(ids=ids, values=values), targets)
    return torch.utils.data.random_split(whole, [250, 50])


def named_loss(output, target, reduction):
    return F.mse_loss(output["sum"][:, 0], target["total"], reduction=reduction)


def least_squares():
    x = torch.randn(200, 10)
    whole = StackDataset(x, x @ torch.randn(10) + torch.randn(200))
    return torch.utils.data.random_split(whole, [100, 100])


def zero_scalar():
    model = nn.Sequential(nn.Linear(1, 1, bias=False))
    nn.init.zeros_(model[0].weight)
    return model


def half_square(output, target, reduction):
    return (output[:, 0] - target) ** 2 / 2


def batch_relative(output, target, reduction):
    """Each example's loss depends on the rest of its batch."""
    return F.cross_entropy(output - output.mean(0), target, reduction=reduction)


class TwoHeads(_TwoLayers):
    def __init__(self):
        super().__init__()
        self.side = nn.Linear(64, 10)

    def forward(self, x):
        features = self.body(x.flatten(1)).tanh()
        return {"main": self.out(features), "side": self.side(features)}


def by_the_batch(output, target, reduction):
    """Reads one head, both or neither, and changes what it is given."""
    main, choice = output.pop("main"), int(target.sum()) % 4
    main /= 2
    target[target == 0] = -100
    losses = F.cross_entropy(main, target, reduction=reduction)
    if choice == 1:
        return losses + output["side"].square().mean(1)
    return losses if choice else losses.detach()


def viewing(output, target, reduction):
    return F.cross_entropy(output.view(len(output), -1), target, reduction=reduction)


class Masking(_Wrapped):
    """`*=` also changes `x`, but only at a value that few batches have."""

    def forward(self, x):
        x = x.flatten(1) * 1
        part = x[:, :6]
        part *= part < 100
        return self.out(x)


class Sampling(nn.Module):
    """Drops out in evaluation too, where the masks follow the order in memory."""

    def __init__(self):
        super().__init__()
        self.conv, self.out = nn.Conv2d(1, 4, 5), nn.Linear(64, 10)

    def forward(self, x):
        return self.out(F.dropout(self.conv(x)).flatten(1))
