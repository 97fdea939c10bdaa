"""Datasets as users write them, and what trains on them."""

import random

import numpy as np
import torch
from torch import nn
from torch.utils.data import Dataset


class Pictures(Dataset):
    """Noise, with the class in its brightness. It counts what is read."""

    def __init__(self, size=60, seed=0, listed=True):
        self.classes_of = np.arange(size) % 3
        noise = np.random.default_rng(seed).integers(100, size=(size, 2, 8, 8))
        self.images = (noise + 50 * self.classes_of[:, None, None, None]).astype(np.uint8)
        self.reads = 0
        if listed:
            self.targets = (self.classes_of + 5).tolist()

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        self.reads += 1
        return self.images[index], int(self.classes_of[index]) + 5


class Jittered(Pictures):
    """It draws from every global generator, and more often for some items than for others."""

    def __getitem__(self, index):
        image, label = super().__getitem__(index)
        noise = torch.randn(1 + index % 4, 8).mean(0).numpy() + np.random.rand() + random.random()
        return image + 20 * noise, label


class Sentences(Dataset):
    """Tokens from 1 to 6, each labelled with its remainder by 3."""

    def __init__(self, size=40):
        self.size = size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        ids = np.random.default_rng(index).integers(1, 7, 2 + index % 5).tolist()
        return {"input_ids": ids, "mask": [1] * len(ids), "labels": [k % 3 for k in ids]}


class Tagger(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.table = nn.Embedding(7, classes)

    def forward(self, input_ids, mask):
        return self.table(input_ids) * mask[..., None]


def pictures(listed=True):
    return Pictures(listed=listed), Pictures(21, seed=1, listed=listed)


def jittered():
    return Jittered(), Jittered(21, seed=1)


def sentences():
    return Sentences(), Sentences(19)


def dropping(classes):
    layers = nn.Linear(128, 8), nn.Dropout(0.3), nn.ReLU(), nn.Linear(8, classes)
    return nn.Sequential(nn.Flatten(), *layers)
