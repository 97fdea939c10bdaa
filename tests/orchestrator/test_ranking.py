"""Ranking, on scores made up so that the answer is known."""

import math
from pathlib import Path

import pytest
import scipy.stats

from orchestrator.sweeps.ranking import Interval, Ranking
from orchestrator.sweeps.results import Trial
from tune_spaces import SearchSpace
from tune_spaces.points import first_points

GRAPHS = {"topology": {"grid": ["ring", "grid", "complete"]}}


def ranking(space, scores, mode="min", statuses=None):
    """`scores` gives a trial's scores, from its experiment."""
    found = [scores(point.experiment) for point in first_points(SearchSpace.of({"space": space}))]
    space = SearchSpace.of({"space": space, "seeds": range(len(found[0]))})
    trials = [
        Trial(
            number=number,
            params=point.params,
            status=(statuses or {}).get(number, "finished"),
            metrics={"gossip/bytes": 0},
            scores=found[number],
            mlflow_run_ids=[],
            folder=Path(),
            error=None,
            group=point.group,
            experiment=point.experiment,
        )
        for number, point in enumerate(first_points(space))
    ]
    return Ranking(space, mode, trials)


def by_graph(**scores):
    return lambda experiment: scores[experiment.topology.name]


def test_the_mean_ranks_and_not_the_luckiest_seed():
    scores = by_graph(ring=[0, 9, 9], grid=[2, 3, 4], complete=[4, 4, 7])
    assert [t.params["topology.name"] for t in ranking(GRAPHS, scores).leaders] == [
        "grid",
        "complete",
        "ring",
    ]
    assert ranking(GRAPHS, scores, "max").best.params == {"topology.name": "ring"}


def test_intervals_are_scipys_and_pairing_sees_what_overlapping_ones_hide():
    ring, grid, complete = [10, 20, 30], [10.9, 21, 31.1], [14, 17, 33]
    found = ranking(GRAPHS, by_graph(ring=ring, grid=grid, complete=complete))
    paired, alone = found.difference(found.ranked[1]), Interval.of(grid)
    expected = scipy.stats.ttest_rel(grid, ring).confidence_interval()
    assert (paired.mean - paired.half, paired.mean + paired.half) == pytest.approx(expected)
    assert alone.half == pytest.approx(scipy.stats.t.ppf(0.975, 2) * scipy.stats.sem(grid))
    assert alone.half > 20
    ahead, note = found.notes()
    assert "the best is ahead of topology=grid" in ahead
    assert note.endswith("no difference between the best and topology=complete.")


def test_one_seed_claims_nothing():
    (note,) = ranking(GRAPHS, by_graph(ring=[1], grid=[2], complete=[3])).notes()
    assert note.startswith("One seed gives no intervals")


@pytest.mark.parametrize("status", ["diverged", "failed", "stopped", "interrupted"])
def test_only_a_finished_trial_with_a_finite_score_wins(status):
    scores = by_graph(ring=[0, 0], grid=[-math.inf, 1], complete=[5, 6])
    found = ranking(GRAPHS, scores, statuses={0: status})
    assert [trial.number for trial in found.ranked] == [2]
    assert f"1 {status}" in found.notes()[0]
    assert found.notes()[1] == "No trial ranks for topology=ring and topology=grid."


def edges(space, loss):
    return [note for note in ranking(space, lambda e: [loss(e)]).notes() if "range" in note]


def test_an_edge_is_named_for_each_group_that_lies_there():
    best = {"ring": 0.1, "grid": 0.2, "complete": 5}
    space = GRAPHS | {"optimizer.lr": {"grid": [0.4, 0.1, 0.2]}}
    low, high = edges(space, lambda e: abs(e.optimizer.lr - best[e.topology.name]))
    assert "optimizer.lr is at the low end of its range (0.1 for topology=ring)" in low
    assert "high end of its range (0.4 for topology=complete)" in high


def test_the_edge_of_a_continuous_range_is_its_outer_tenth():
    space = {"optimizer.lr": {"loguniform": [1e-3, 10]}}
    assert "low end" in edges(space, lambda e: e.optimizer.lr)[0]
    assert not edges(space, lambda e: abs(math.log(e.optimizer.lr / 0.1)))


def test_a_value_that_can_go_no_further_is_no_edge():
    space = {"optimizer.momentum": {"grid": [0, 0.5, 0.9]}}
    assert not edges(space, lambda e: e.optimizer.momentum)
    assert edges(space, lambda e: -e.optimizer.momentum)


def test_a_value_that_met_no_rival_is_no_edge():
    space, cut_short = {"optimizer.lr": {"grid": [0.1, 0.2]}}, {1: "stopped"}
    notes = ranking(space, lambda e: [e.optimizer.lr], statuses=cut_short).notes()
    assert notes == ["Of 2 trials, 1 stopped early."]
