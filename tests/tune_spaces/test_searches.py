"""Optuna's search, on objectives whose best point is known."""

import math
from collections import Counter
from itertools import count

from tune_spaces import SearchSpace
from tune_spaces.searches import OptunaSearch

RATES = {"optimizer.lr": {"loguniform": [1e-4, 1e2]}}


def searched(loss, **space):
    search, found = OptunaSearch(SearchSpace.of({"search": "optuna", **space})), []
    for number in count():
        if (point := search.ask(number)) is None:
            break
        search.tell(number, loss(point.experiment))
        found.append(point)
    return found


def test_it_closes_in_on_the_best_point_and_keeps_away_from_divergence():
    def loss(experiment):
        if experiment.optimizer.lr > 1:
            return math.nan
        return math.log10(experiment.optimizer.lr / 0.01) ** 2 + (
            experiment.topology.name == "ring"
        )

    space = RATES | {"topology": {"grid": ["ring", "complete"]}}
    late = [point.experiment for point in searched(loss, space=space, samples=60)[30:]]
    assert len(late) == 30
    assert sum(1e-3 < e.optimizer.lr < 1e-1 for e in late) >= 18  # a third by chance
    assert sum(e.optimizer.lr > 1 for e in late) <= 4  # and another third
    assert sum(e.topology.name == "complete" for e in late) > 18


def test_variants_get_equal_shares_of_a_budget():
    variants = {"a": {}, "b": {"workers": 4}}
    found = searched(lambda e: e.workers, space=RATES, variants=variants, max_trials=8)
    assert Counter(point.variant for point in found) == {"a": 4, "b": 4}


def test_a_small_space_is_covered_without_repeating_a_point():
    found = searched(lambda e: e.workers, space={"workers": {"randint": [1, 31]}}, samples=40)
    assert sorted(point.experiment.workers for point in found) == [*range(1, 31)]


def test_each_compared_group_is_tried_before_any_is_tried_again():
    graphs = ["ring", "grid", "star", "torus", "complete"]
    found = searched(lambda e: 0, space=RATES | {"topology": {"grid": graphs}}, samples=5)
    assert [point.experiment.topology.name for point in found] == graphs


def test_an_early_score_does_not_pass_for_a_final_one():
    search = OptunaSearch(SearchSpace.of({"search": "optuna", "space": RATES, "samples": 40}))
    rates = []
    for number in range(40):
        rates.append(search.ask(number).experiment.optimizer.lr)
        final = 1 + math.log10(rates[-1] / 1e-3) ** 2
        search.tell(number, *((0.0, 0.25) if rates[-1] > 0.1 else (final, None)))
    assert sum(rate > 0.1 for rate in rates[20:]) <= 4
