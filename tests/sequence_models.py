"""Modules that read a digit as a sequence of 8 rows."""

from functools import partial

import torch
from torch import nn
from torch.nn import functional as F


class Encoder(nn.Module):
    """With a class token, learned positions and torch's default dropout."""

    def __init__(self, batch_first=True, **options):
        super().__init__()
        self.token, self.places = (
            nn.Parameter(torch.randn(1, 1, 8)),
            nn.Parameter(torch.randn(9, 8)),
        )
        layer = nn.TransformerEncoderLayer(8, 2, 12, batch_first=batch_first, **options)
        self.body = nn.TransformerEncoder(layer, 2, nn.LayerNorm(8), enable_nested_tensor=False)
        self.out, self.batch_first = nn.Linear(8, 10), batch_first

    def forward(self, x, scale=None):
        x = torch.cat([self.token.expand(x.shape[0], -1, -1), x[:, 0]], dim=1) + self.places
        if self.batch_first:
            return self.out(self.body(x, src_key_padding_mask=x[..., 3] > 2)[:, 0])
        return self.out(self.body(x.transpose(0, 1)).mean(0))


class Causal(nn.Module):
    def __init__(self, dropout=0.0):
        super().__init__()
        self.places, self.out = nn.Embedding(8, 8), nn.Linear(8, 10)
        self.layer = nn.TransformerEncoderLayer(8, 4, 12, dropout, batch_first=True)
        self.register_buffer("mask", nn.Transformer.generate_square_subsequent_mask(8))

    def forward(self, x):
        x = x.squeeze(1) + self.places(torch.arange(x.size(2), device=x.device))
        return self.out(self.layer(x, self.mask, is_causal=True)[:, -1])


class Crossing(nn.Module):
    """Other keys than queries, a mask for each head, and the weights in its output."""

    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(8, 2, 0.2, bias=False, batch_first=True)
        self.out = nn.Linear(8, 10)

    def forward(self, x):
        rows, columns = x[:, 0, :3], x[:, 0].transpose(1, 2)
        mask = x[:, :, 5:].expand(-1, 2, -1, -1).flatten(0, 1)
        mixed, weights = self.attention(rows, columns, columns, attn_mask=mask)
        return self.out((mixed + weights).sum(1))


class ByHand(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.norm, self.drop = nn.Linear(8, 30), nn.RMSNorm(10), nn.Dropout(0.3)

    def forward(self, x):
        q, k, v = self.qkv(x[:, 0]).chunk(3, dim=-1)
        scores = torch.einsum("bqf,bkf->bqk", q, k) / q.size(-1) ** 0.5
        hidden = torch.ones((x.size(2), x.size(2)), dtype=torch.bool).triu(1)
        mixed = F.softmax(scores.masked_fill(hidden, -1e9), dim=-1) @ v
        return self.drop(self.norm(mixed).transpose(1, 2)).max(2).values + self.qkv.bias[:10]


class Recurrent(nn.Module):
    def __init__(self, kind, **options):
        super().__init__()
        self.body, self.out = kind(8, 6, batch_first=True, **options), nn.Linear(6, 10)

    def forward(self, x):
        states, _ = self.body(x[:, 0])
        return self.out(states[:, -1, :6])


class Started(Recurrent):
    def __init__(self):
        super().__init__(nn.LSTM, num_layers=2)

    def forward(self, x):
        start = torch.zeros(2, x.size(0), 6, dtype=x.dtype).to(x.device)
        _, (hidden, cell) = self.body(x[:, 0], (start, start))
        return self.out(hidden[-1] + cell[0])


def along_rows():
    return nn.Sequential(
        *(nn.Flatten(1, 2), nn.Conv1d(8, 6, 3), nn.GroupNorm(2, 6), nn.PReLU(), nn.MaxPool1d(2)),
        *(nn.Flatten(), nn.Linear(18, 10)),
    )


class Padded(nn.Module):
    """In evaluation, torch's fused encoder gives zeros at the padded places that this averages."""

    def __init__(self):
        super().__init__()
        self.embed, self.out = nn.Conv2d(1, 8, (1, 8)), nn.Linear(8, 10)
        self.body = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 12, batch_first=True), 1)

    def forward(self, x):
        padding = torch.arange(x.size(2)) > 3 + (x.mean((1, 2)) > 0).sum(1, keepdim=True) / 2
        rows = self.embed(x).flatten(2).transpose(1, 2)
        return self.out(self.body(rows, src_key_padding_mask=padding).mean(1))


ALL = [
    Padded,
    Encoder,
    partial(Encoder, batch_first=False, norm_first=True, activation="gelu"),
    partial(Encoder, dropout=0.0),
    Causal,
    partial(Causal, 0.2),
    Crossing,
    ByHand,
    partial(Recurrent, nn.GRU, bidirectional=True),
    Started,
    along_rows,
]


class Remembering(nn.Module):
    """A trace would see only the first length of the list."""

    def __init__(self):
        super().__init__()
        self.out, self.calls = nn.Linear(64, 10), []

    def forward(self, x):
        self.calls.append(1)
        return self.out(x.flatten(1)) * (1 if len(self.calls) < 20 else 2)


class Selecting(Remembering):
    """The shape of what it selects depends on the batch."""

    def forward(self, x):
        return self.out(x.flatten(1)) / x[x > 0].size(0)
