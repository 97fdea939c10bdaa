import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dsgd.compression import Codec, Qsgd, Quantize, RandomK, TopK

CERTAIN = [TopK(0.1), RandomK(0.1), *map(Quantize, (1, 2, 4, 8))]
"""These never lengthen the error, whatever they draw."""


def compressed(compressor, rows):
    codec, seeds = Codec(compressor, None), np.arange(len(rows), dtype=np.uint64)
    message = codec.encode(rows, seeds)
    return codec.decode(message, seeds, torch.empty_like(rows)), message


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


@given(st.sampled_from(CERTAIN), st.integers(1, 700), st.integers(0, 99))
def test_what_is_lost_is_shorter_than_what_was_given(compressor, width, seed):
    rows = noise(3, width, seed=seed) ** 3
    assert ((compressed(compressor, rows)[0] - rows).norm(dim=1) <= rows.norm(dim=1)).all()


@pytest.mark.parametrize(
    ("compressor", "size"),
    [
        (TopK(0.01), 256 * (4 + 4)),
        (RandomK(0.01), 256 * 4),
        (Quantize(1), 3200 + 100 * 4),
        (Quantize(4), 12_800 + 100 * 4),
        (Qsgd(2), 6400 + 100 * 4),
    ],
)
def test_a_message_has_the_size_that_it_has_on_paper(compressor, size):
    assert sum(part.nbytes for part in compressed(compressor, noise(1, 25_600))[1]) == size


def test_random_k_keeps_each_value_equally_often():
    kept = compressed(RandomK(0.2), torch.ones(4000, 10))[0]
    assert (kept.sum(1) == 2).all()
    assert kept.mean(0).tolist() == pytest.approx([0.2] * 10, abs=0.025)


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_qsgd_is_unbiased_but_for_its_stated_shrinking(bits):
    row, levels = noise(1, 16), 2 ** (bits - 1) - 1
    shrink = 1 + min(16 / levels**2, 4 / levels)
    draws = compressed(Qsgd(bits), row.expand(3000, 16))[0]
    assert ((shrink * draws.mean(0) - row).abs() < 4 * row.norm() / levels / 2 / 3000**0.5).all()
    assert (draws - row).square().sum(1).mean() <= (1 - 1 / shrink) * row.square().sum()


@pytest.mark.parametrize("compressor", [TopK(0.1), Quantize(1), Quantize(4), Qsgd(4)])
def test_zeros_stay_zeros_and_divergence_shows(compressor):
    rows = torch.zeros(2, 300)
    rows[1, 7] = torch.nan
    zeros, diverged = compressed(compressor, rows)[0]
    assert not zeros.any()
    assert diverged.isnan().any()


def test_rows_are_compressed_alike_in_any_chunks():
    rows, seeds = noise(3, 600_000), np.arange(3, dtype=np.uint64)
    whole = RandomK(0.01).decode(RandomK(0.01).encode(rows, seeds), seeds, 600_000)
    assert compressed(RandomK(0.01), rows)[0].equal(whole)
