"""The matrix forms of a convolution give torch's outputs and gradients."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import conv2d

from dsgd.stacked import taps, winograd
from dsgd.stacked.pixel_maps import Geometry


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def errors(form, geometry, channels=(3, 2), dtype=torch.float64):
    """Of the output and both gradients, relative to torch's in float64."""
    torch.manual_seed(0)
    x = torch.randn(4, *geometry.inputs, channels[1]).double().requires_grad_()
    weight = torch.randn(*geometry.kernel, *channels).double().requires_grad_()
    options = geometry.stride, geometry.padding, geometry.dilation
    theirs = conv2d(x.movedim(-1, 1), weight.permute(2, 3, 0, 1), None, *options).movedim(1, -1)
    ours, direction = form(x.to(dtype), weight.to(dtype), None, geometry), torch.randn_like(theirs)
    results = (
        [y, *torch.autograd.grad((y * direction).sum(), (x, weight))] for y in (ours, theirs)
    )
    return [((a - b).norm() / (b.norm() + 1e-30)).item() for a, b in zip(*results, strict=True)]


@given(pairs(1, 5), pairs(1, 4), pairs(1, 3), pairs(0, 2), pairs(1, 2))
def test_tap_by_tap(extra, kernel, stride, padding, dilation):
    sides = zip(extra, kernel, padding, dilation, strict=True)
    inputs = tuple(max(0, d * (k - 1) - 2 * p) + n for n, k, p, d in sides)
    assert max(errors(taps.convolve, Geometry(inputs, kernel, stride, padding, dilation))) < 1e-12


@given(pairs(1, 9), st.sampled_from([3, 5]), pairs(0, 3))
def test_winograd(extra, kernel, padding):
    inputs = tuple(max(0, kernel - 1 - 2 * p) + n for n, p in zip(extra, padding, strict=True))
    geometry = Geometry(inputs, (kernel, kernel), (1, 1), padding, (1, 1))
    assert max(errors(winograd.convolve, geometry)) < 1e-12


@pytest.mark.parametrize(("form", "limit"), [(taps.convolve, 1e-6), (winograd.convolve, 3e-6)])
def test_rounding_in_float32(form, limit):
    geometry = Geometry((16, 16), (3, 3), (1, 1), (1, 1), (1, 1))
    assert max(errors(form, geometry, (256, 256), torch.float32)) < limit
