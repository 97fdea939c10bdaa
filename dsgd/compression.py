"""Compressors: each turns rows into smaller messages Q(x), with E‖Q(x) − x‖² < ‖x‖²."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

Seeds = NDArray[np.uint64]
"""One for each row. Whoever receives a message knows its seed."""
Message = Sequence[Tensor]
"""Tensors with a row for each sender."""

BUCKET = 256
"""Quantized values share a scale in runs of this many, so that one outlier spoils few."""
CHUNK_ELEMENTS = 2**20


class Compressor(Protocol):
    def encode(self, rows: Tensor, seeds: Seeds) -> Message: ...
    def decode(self, message: Message, seeds: Seeds, width: int) -> Tensor: ...


@dataclass(frozen=True)
class TopK:
    """The largest values, each with its index."""

    fraction: float

    def encode(self, rows: Tensor, seeds: Seeds) -> Message:
        indices = rows.abs().topk(_kept(self.fraction, rows.shape[1]), sorted=False).indices
        return rows.gather(1, indices), indices.int()

    def decode(self, message: Message, seeds: Seeds, width: int) -> Tensor:
        values, indices = message
        return values.new_zeros(len(values), width).scatter_(1, indices.long(), values)


@dataclass(frozen=True)
class RandomK:
    """Values at random places, which the receiver draws again from the seed."""

    fraction: float

    def encode(self, rows: Tensor, seeds: Seeds) -> Message:
        return [rows.gather(1, self._indices(seeds, rows.shape[1]).to(rows.device))]

    def decode(self, message: Message, seeds: Seeds, width: int) -> Tensor:
        (values,) = message
        indices = self._indices(seeds, width).to(values.device)
        return values.new_zeros(len(values), width).scatter_(1, indices, values)

    def _indices(self, seeds: Seeds, width: int) -> Tensor:
        count, generators = _kept(self.fraction, width), map(np.random.default_rng, seeds)
        drawn = [own.choice(width, count, replace=False, shuffle=False) for own in generators]
        return torch.from_numpy(np.stack(drawn))


@dataclass(frozen=True)
class Quantize:
    """The nearest of 2ᵇ − 1 even levels up to a bucket's peak. One bit is a scaled sign."""

    bits: int

    def encode(self, rows: Tensor, seeds: Seeds) -> Message:
        width, buckets = rows.shape[1], _bucketed(rows)
        sizes = (width - BUCKET * torch.arange(buckets.shape[1], device=rows.device)).clamp(
            1, BUCKET
        )
        codes, scales = self._codes(buckets, sizes[:, None], seeds)
        each = 8 // self.bits
        codes = (
            codes.flatten(1)[:, : -(-width // each) * each].to(torch.uint8).unflatten(1, (-1, each))
        )
        packed = codes[..., 0].clone()
        for place in range(1, each):
            packed |= codes[..., place] << place * self.bits
        return packed, scales

    def decode(self, message: Message, seeds: Seeds, width: int) -> Tensor:
        packed, scales = message
        shifts = torch.arange(0, 8, self.bits, device=packed.device)
        codes = (torch.arange(256, device=packed.device)[:, None] >> shifts) & (2**self.bits - 1)
        table = (2 * codes - 1 if self.bits == 1 else codes - self._levels).to(scales.dtype)
        values = functional.embedding(packed.int(), table).flatten(1)
        return _bucketed(values).mul_(scales).flatten(1)[:, :width]

    @property
    def _levels(self) -> int:
        """On each side of 0."""
        return 2 ** (self.bits - 1) - 1

    def _codes(self, buckets: Tensor, sizes: Tensor, seeds: Seeds) -> tuple[Tensor, Tensor]:
        if self.bits == 1:
            return buckets >= 0, buckets.abs().sum(2, keepdim=True) / sizes
        scales = buckets.abs().amax(2, keepdim=True) / self._levels
        return self._shifted((buckets / scales).round_()), scales

    def _shifted(self, levels: Tensor) -> Tensor:
        """From 0 up. A bucket of zeros has divided by 0, and a diverged one shows in its scale."""
        return levels.nan_to_num_(0).clamp_(-self._levels, self._levels).add_(self._levels)


class Qsgd(Quantize):
    """Levels up to a bucket's norm, rounded at random (Alistarh et al. 2017).

    That is unbiased. It is then shrunk, as Koloskova et al. 2019 do, to stay shorter than x.
    """

    def _codes(self, buckets: Tensor, sizes: Tensor, seeds: Seeds) -> tuple[Tensor, Tensor]:
        generators, levels = map(np.random.default_rng, seeds), self._levels
        noise = np.stack([own.random(buckets.shape[1:], np.float32) for own in generators])
        scales = torch.linalg.vector_norm(buckets, dim=2, keepdim=True) / levels
        codes = (buckets / scales).add_(torch.from_numpy(noise).to(buckets.device)).floor_()
        sizes = sizes.to(buckets.dtype)
        shrink = 1 + torch.minimum(sizes / levels**2, sizes.sqrt() / levels)
        return self._shifted(codes), scales / shrink


@dataclass(frozen=True)
class Codec:
    """A compressor on a cohort's rows, a few at a time to bound its scratch memory."""

    compressor: Compressor
    order: Tensor | None
    """The columns in the module's own order, so that a private layout changes no message."""

    def encode(self, rows: Tensor, seeds: Seeds) -> Message:
        columns = slice(None) if self.order is None else self.order
        parts = [self.compressor.encode(rows[own][:, columns], seeds[own]) for own in _chunks(rows)]
        return [torch.cat(tensors) for tensors in zip(*parts, strict=True)]

    def decode(self, message: Message, seeds: Seeds, out: Tensor) -> Tensor:
        columns = slice(None) if self.order is None else self.order
        for own in _chunks(out):
            part = [tensor[own] for tensor in message]
            out[own][:, columns] = self.compressor.decode(part, seeds[own], out.shape[1])
        return out


def _chunks(rows: Tensor) -> Iterator[slice]:
    count = max(1, CHUNK_ELEMENTS // rows.shape[1])
    return (slice(start, start + count) for start in range(0, len(rows), count))


def _kept(fraction: float, width: int) -> int:
    return max(1, math.ceil(round(fraction * width, 6)))


def _bucketed(rows: Tensor) -> Tensor:
    return functional.pad(rows, (0, -rows.shape[1] % BUCKET)).unflatten(1, (-1, BUCKET))
