"""Ma & Zhou's constants against values worked by hand, and their bounds against exact moments."""

import math
from functools import reduce
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dsgd import InputError
from dsgd.theory import Incoherence, quadratics_minimizer

SCHEMES = ("reshuffle", "incremental", "random")
HESSIANS, CENTRES = np.reshape([1.0, 2, 3], (3, 1, 1)), np.reshape([0.0, 1, 2], (3, 1))


def exact_distances(hessians, centres, lr, start, sampling, epochs):
    """E‖θ − θ*‖² after each epoch. A step is affine, so second moments evolve linearly."""
    best, size = quadratics_minimizer(hessians, centres), len(start)
    steps = [np.eye(size + 1) for _ in centres]
    for step, hessian, centre in zip(steps, hessians, centres, strict=True):
        step[:size] -= lr * np.column_stack([hessian, hessian @ (best - centre)])
    if sampling == "random":
        stages = [steps] * len(steps)
    else:
        orders = permutations(steps) if sampling == "reshuffle" else [steps]
        stages = [[reduce(lambda done, step: step @ done, order) for order in orders]]
    moments = np.outer(*[np.append(start - best, 1)] * 2)
    for _ in range(epochs):
        for choices in stages:
            moments = np.mean([choice @ moments @ choice.T for choice in choices], axis=0)
        yield np.trace(moments[:size, :size])


def test_the_reference_values():
    exact = Incoherence.of_quadratics(HESSIANS, CENTRES)
    assert quadratics_minimizer(HESSIANS, CENTRES) == pytest.approx([4 / 3])
    assert (*exact.mu, exact.L, exact.epsilon) == pytest.approx((1, 2, 3, 3, 8 / 9))
    found = Incoherence(exact.mu, L=4, epsilon=exact.epsilon)
    factors = found.alpha, found.mean_order_factor(), found.order_factor([0, 1, 2])
    assert factors == pytest.approx((3 / 32, 83 / 48, 11 / 8))
    assert [*map(found.floor, SCHEMES)] == pytest.approx([0.848020, 0.674330, 0.888889], abs=1e-6)
    limits = [[*exact_distances(HESSIANS, CENTRES, 1 / 4, np.zeros(1), s, 60)][-1] for s in SCHEMES]
    assert limits == pytest.approx([0.071498, 0.211389, 0.183007], abs=1e-6)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=5))
def test_the_mean_factor_is_the_mean_over_all_orders(mu):
    found = Incoherence(mu, L=1, epsilon=1)
    every = [found.order_factor(order) for order in permutations(range(len(mu)))]
    assert found.mean_order_factor() == pytest.approx(np.mean(every))


@given(st.integers(0, 10**6), st.integers(1, 4), st.integers(1, 3), st.sampled_from(SCHEMES))
def test_each_bound_holds_on_random_quadratics(seed, count, size, sampling):
    rng = np.random.default_rng(seed)
    roots, centres = rng.normal(size=(count, size, size + 2)), rng.normal(size=(count, size))
    hessians, start = roots @ roots.transpose(0, 2, 1), 10 * rng.normal(size=size)
    found = Incoherence.of_quadratics(hessians, centres)
    first = np.sum((start - quadratics_minimizer(hessians, centres)) ** 2)
    distances = exact_distances(hessians, centres, 1 / found.L, start, sampling, 12)
    for epochs, distance in enumerate(distances, 1):
        assert distance <= found.bound(sampling, epochs, first) + 1e-9


@given(st.lists(st.floats(1e-3, 1), min_size=1, max_size=40))
def test_reshuffling_is_never_behind_random_draws_and_ties_if_all_losses_curve_alike(mu):
    found, alike = Incoherence(mu, 1, 1), Incoherence([mu[0]] * len(mu), 1, 1)
    for figure in (Incoherence.rate, Incoherence.floor):
        assert figure(found, "reshuffle") <= figure(found, "random") * (1 + 1e-9)
        assert figure(alike, "reshuffle") == pytest.approx(figure(alike, "random"))


def test_flat_losses_have_no_floor_and_nearly_flat_ones_an_accurate_one():
    assert Incoherence([0, 0], 1, epsilon=1).bound("reshuffle", 3, 5.0) == math.inf
    assert Incoherence([0, 0], 1, epsilon=0).bound("incremental", 3, 5.0) == 5
    assert Incoherence([1e-18] * 100, 1, 1).floor("reshuffle") == pytest.approx(2e18)


def test_bad_constants_orders_and_schemes_are_refused():
    with pytest.raises(InputError, match="from 0 to L"):
        Incoherence([2], L=1, epsilon=0)
    with pytest.raises(InputError, match="each index"):
        Incoherence([1, 1], 1, 1).order_factor([1, 2])
    with pytest.raises(InputError, match="reshuffle, incremental, random or"):
        Incoherence([1], 1, 1).rate("shuffle")
