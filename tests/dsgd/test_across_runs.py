"""Comparing runs pair by pair, and uniform stability across seeds."""

import numpy as np
import pytest
import scipy.stats

from dsgd import InputError
from dsgd.stability import Twins, compare, uniform
from tests.reference import SMALL, run

SETTINGS = SMALL | {"model": "linear", "stability": {"seed": 3, "twins": 6}, "data.seed": 4}


@pytest.fixture(scope="module")
def seeds():
    return [run(SETTINGS, {"seed": seed}) for seed in range(3)]


def test_a_comparison_is_the_paired_t_interval(seeds):
    ring, complete = seeds[0], run(SETTINGS, {"topology": "complete", "stability.twins": 9})
    a, b = ring.twins.at(8)["consensus"], complete.twins.at(8)["consensus"][:6]
    found = compare(ring, complete, "consensus", step=8)
    assert (found.twins, found.step) == (6, 8)
    assert (found.first, found.second) == pytest.approx((a.mean(), b.mean()))
    assert found.interval == pytest.approx(scipy.stats.ttest_rel(a, b).confidence_interval())
    assert found.se == pytest.approx(scipy.stats.sem(a - b))
    assert compare(ring, ring).twins_needed == np.inf


def test_the_twins_needed_give_the_power_that_is_stated():
    def twins(values):
        count = len(values)
        same = dict.fromkeys(("step", "position", "replacement", "data_crc"), np.zeros(count))
        return Twins(same | {"twin": np.arange(count), "distributed": values})

    rng = np.random.default_rng(0)
    values = scipy.stats.zscore(rng.normal(size=50), ddof=1) + 0.5
    needed = compare(twins(values), twins(np.zeros(50))).twins_needed
    trials = scipy.stats.ttest_1samp(rng.normal(0.5, size=(20_000, needed)), 0, axis=1)
    assert (trials.pvalue < 0.05).mean() == pytest.approx(0.8, abs=0.025)


def test_uniform_stability_is_the_largest_mean_over_seeds(seeds):
    differences = np.array([result.twins.probe_differences for result in seeds], float)
    found = uniform(seeds)
    column = seeds[0].twins.probes.tolist().index(found.probe)
    assert found.value == pytest.approx(np.abs(differences.mean(0)).max())
    assert found.value == pytest.approx(abs(differences[:, found.twin, column].mean()))
    assert found.se == pytest.approx(scipy.stats.sem(differences[:, found.twin, column]))
    assert found.value < np.abs(differences).max()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"stability.seed": None}, "stability.seed: the runs replace different examples"),
        ({"data.seed": None}, "data: the runs have different training or validation examples"),
        ({"stability.twins": 0}, "expected a run with twins"),
        ({"steps": 8}, "step"),
    ],
)
@pytest.mark.parametrize("function", [compare, lambda *runs: uniform(runs)])
def test_runs_that_are_not_paired_are_refused(seeds, function, changes, message):
    with pytest.raises(InputError, match=message):
        function(seeds[0], run(SETTINGS, {"seed": 1}, changes))


def test_uniform_stability_needs_one_method(seeds):
    with pytest.raises(InputError, match="differ in other settings too"):
        uniform([seeds[0], run(SETTINGS, {"seed": 1, "topology": "star"})])


def test_more_twins_leave_the_first_ones_as_they_were(seeds):
    more = run(SETTINGS, {"stability.twins": 9})
    assert compare(seeds[0], more, "hypothesis").interval == (0, 0)


def test_uniform_stability_needs_different_seeds(seeds):
    for runs in (seeds[:1], seeds[:1] * 2):
        with pytest.raises(InputError, match="seed: "):
            uniform(runs)
