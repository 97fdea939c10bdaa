"""A small transformer on dict inputs of ragged length, with a collate function and a metric.

dsgd run examples/transformer.yaml
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

PAD, WORDS, LONGEST = 0, 8, 12
Item = dict[str, Any]


def sentences(examples: int = 2000) -> tuple[list[Item], list[Item]]:
    """Does word 1 come before word 2? A bag of words cannot tell. Any list is a Dataset."""
    items = []
    for length in torch.randint(2, LONGEST + 1, (examples + 300,)).tolist():
        words, places = torch.randint(3, WORDS, (length,)), torch.randperm(length)[:2]
        words[places] = torch.tensor([1, 2])
        items.append({"words": words, "label": int(places[0] < places[1])})
    return items[300:], items[:300]


def collate(items: list[Item]) -> dict[str, Tensor]:
    """One worker's batch. `labels` is the target, and the rest are `forward`'s arguments."""
    words = pad_sequence([item["words"] for item in items], batch_first=True, padding_value=PAD)
    labels = torch.tensor([item["label"] for item in items])
    return {"input_ids": words, "padding": words == PAD, "labels": labels}


class Transformer(nn.Module):
    def __init__(self, classes: int, width: int = 32) -> None:
        super().__init__()
        self.words, self.places = nn.Embedding(WORDS, width), nn.Embedding(LONGEST, width)
        self.layer = nn.TransformerEncoderLayer(width, 2, 2 * width, 0.0, batch_first=True)
        self.out = nn.Linear(width, classes)

    def forward(self, input_ids: Tensor, padding: Tensor) -> Tensor:
        states = self.words(input_ids) + self.places.weight[: input_ids.shape[1]]
        states = self.layer(states, src_key_padding_mask=padding)
        return self.out(states.masked_fill(padding[..., None], -torch.inf).amax(1))


def f1(outputs: Tensor, targets: Tensor) -> Tensor:
    """It gets the whole split, so it need not be a mean over batches."""
    predicted = outputs.argmax(1)
    return 2 * (predicted * targets).sum() / (predicted.sum() + targets.sum())
