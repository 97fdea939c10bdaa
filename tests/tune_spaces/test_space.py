"""The format of search spaces, and the points that they give."""

import math
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dsgd import InputError
from orchestrator.config import as_yaml, load_space
from tune_spaces import SHIPPED, SearchSpace
from tune_spaces.dimensions import Dimension
from tune_spaces.overrides import overridden
from tune_spaces.points import first_points

GRAPHS = {"topology": {"grid": ["ring", "complete"]}}
RATES = {"optimizer.lr": {"loguniform": [0.01, 1.0]}}


def points(**space):
    return first_points(SearchSpace.of(space))


def test_the_same_draws_are_made_at_every_grid_point_and_in_every_variant():
    found = points(space=GRAPHS | RATES, samples=3, variants={"a": {}, "b": {"steps": 7}})
    rates = Counter(point.experiment.optimizer.lr for point in found)
    assert list(rates.values()) == [4, 4, 4]
    assert {(p.variant, p.experiment.steps) for p in found} == {("a", 500), ("b", 7)}
    again = points(space=RATES | {"workers": {"randint": [2, 9]}}, samples=3)
    assert {point.experiment.optimizer.lr for point in again} == set(rates)
    other = points(space=RATES, samples=3, search_seed=1)
    assert not {point.experiment.optimizer.lr for point in other} & set(rates)


@given(st.integers(1, 40), st.integers(0, 1000))
def test_draws_cover_each_part_of_a_range_once(samples, seed):
    found = points(
        space={"steps": {"randint": [1, 1 + 100 * samples]}}, samples=samples, search_seed=seed
    )
    assert sorted((point.experiment.steps - 1) // 100 for point in found) == [*range(samples)]


@given(
    st.sampled_from(["uniform", "loguniform"]),
    st.floats(1e-9, 1e3),
    st.floats(1e-6, 1e6),
    st.floats(0, 1, exclude_max=True),
)
def test_a_rounded_draw_stays_in_its_range_and_near_its_quantile(kind, low, spread, share):
    dimension = Dimension(kind, (low, high := low * (1 + spread)))
    assert low <= dimension.at(share) <= high
    assert dimension.share_of(dimension.at(share)) == pytest.approx(share, abs=0.011)


def test_the_median_of_a_log_range_is_its_geometric_mean():
    assert Dimension("loguniform", (0.01, 1.0)).at(0.5) == 0.1
    assert Dimension("randint", (1, 3)).at(math.nextafter(1, 0)) == 2


def test_a_grid_search_covers_choices_and_a_random_one_repeats_no_point():
    space = GRAPHS | {"control.t_gamma": {"choice": [0, 0.5, None]}}
    for search in ("grid", "random"):
        found = points(space=space, search=search, samples=30)
        assert len(found) == len({str(point.params) for point in found}) == 6


def test_a_trial_budget_reaches_every_variant_and_compared_value_first():
    rates = {"optimizer.lr": {"grid": [0.1, 0.2, 0.3]}}
    variants = {"a": {}, "b": {"workers": 4}}
    found = points(space=GRAPHS | rates, variants=variants, compare="topology", max_trials=4)
    assert len({point.group for point in found}) == len(found) == 4


def test_a_variant_does_not_vary_what_it_sets_and_may_vary_more():
    variants = {"star": {"topology": "star"}, "more": {"space": {"workers": {"grid": [2, 3]}}}}
    found = points(space=GRAPHS, variants=variants)
    assert sorted((p.experiment.topology.name, p.experiment.workers) for p in found) == [
        ("complete", 2), ("complete", 3), ("ring", 2), ("ring", 3), ("star", 16)
    ]  # fmt: skip


def test_nested_keys_lists_and_whole_groups_can_be_varied():
    space = {
        "optimizer": {"milestones": {"grid": [[], [0.5]]}},
        "model": {"grid": [{"name": "mlp", "args": {"hidden": [4]}}, {"name": "linear"}]},
    }
    found = [point.experiment for point in points(space=space)]
    assert {(e.optimizer.milestones, e.model.name, len(e.model.args)) for e in found} == {
        (milestones, *model) for milestones in ((), (0.5,)) for model in (("mlp", 1), ("linear", 0))
    }


def test_overrides_fix_a_varied_key_and_reach_the_sweeps_own(caplog):
    caplog.set_level("INFO")
    words = ["topology=torus", "seed=7", "metric=val/accuracy", "space.workers={grid: [4, 9]}"]
    space = load_space("Quick-Start", [*words, "name=007", "optimizer.lr=1e-1"])
    assert space.keys == ["control.t_gamma", "workers"]
    assert (space.trial_seeds, space.metric, space.name) == ((7,), "val/accuracy", "007")
    assert {(p.experiment.topology.name, p.experiment.seed) for p in first_points(space)} == {
        ("torus", 7)
    }
    assert "topology.name is set, so it is no longer varied" in caplog.text


@pytest.mark.parametrize(
    "word",
    [
        "optimizer.lr={grid: [0.01, 2e-2]}",
        "optimizer.lr={grid:[0.01,0.02]}",
        "space.optimizer.lr.grid=[0.01,0.02]",
        "space.optimizer={grid: [{lr: 0.01}, {lr: 0.02}]}",
    ],
)
def test_new_values_to_try_replace_the_old_ones(word):
    found = first_points(load_space("quickstart", [word]))
    assert Counter(point.experiment.optimizer.lr for point in found) == {0.01: 8, 0.02: 8}


def test_overrides_reach_into_variants_and_leave_the_baselines_alone():
    words = ["space.control.scale={grid: [2, 3]}", "variants.early=null", "control.t_gamma=0.3"]
    found = first_points(load_space("consensus_schedules", [*words, "variants.complete.workers=4"]))
    settings = [(p.variant, p.experiment.workers, p.experiment.control) for p in found]
    assert [(name, workers, c.t_gamma, c.scale) for name, workers, c in settings] == [
        ("uncontrolled", 16, None, 0.5),
        ("complete", 4, None, 0.5),
        ("late", 16, 0.3, 2),
        ("late", 16, 0.3, 3),
    ]


def test_an_override_that_a_varied_group_would_replace_is_refused():
    space = SearchSpace.of({"space": {"optimizer": {"grid": [{"lr": 0.1}, {"lr": 0.2}]}}})
    with pytest.raises(InputError, match=r"both set optimizer\.lr"):
        overridden(space, {"optimizer.lr": 0.5})


def test_values_are_read_as_a_run_would_read_them():
    space = {"topology": {"grid": ["Ring", "ring"]}, "steps": {"grid": [1e2]}}
    (point,) = points(space=space | {"data.root": {"grid": ["None"]}})
    assert point.words == ["topology=ring", "steps=100", "root=null"]


def test_another_metric_does_not_inherit_the_files_mode():
    space = SearchSpace.of({"space": GRAPHS, "mode": "min"})
    assert overridden(space, {"metric": "val/accuracy"}).mode is None


def test_a_runs_file_goes_to_the_base_and_fixes_nothing(tmp_path):
    (file := tmp_path / "mine.yaml").write_text("name: a\nworkers: 9\ntopology: star\n")
    found = first_points(load_space("quickstart", [str(file)]))
    assert (len(found), {point.experiment.workers for point in found}) == (24, {9})


@pytest.mark.parametrize("name", SHIPPED)
def test_a_shipped_space_is_valid_and_survives_being_written(name, tmp_path):
    space = load_space(name)
    (file := tmp_path / "space.yaml").write_text(as_yaml(space))
    assert len(first_points(space)) > 4
    assert first_points(load_space(file)) == first_points(space)


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({}, "nothing to vary"),
        ({"space": GRAPHS, "workers": 4}, "workers: unknown key. A run's settings go under base"),
        ({"space": GRAPHS, "sample": 4}, "Did you mean samples"),
        ({"space": GRAPHS, "seeds": 3}, "seeds: expected a list"),
        ({"space": GRAPHS, "seeds": [1, 1]}, "different seeds"),
        ({"space": GRAPHS, "metric": "test/loss"}, "never ranks"),
        ({"space": RATES, "compare": "optimizer.lr"}, "is a range"),
        ({"space": RATES, "compare": "workers"}, "the space has no workers"),
        ({"space": RATES, "search": "grid"}, "cannot cover a loguniform"),
        ({"space": {"workers": [2, 4]}}, r"space.workers: expected one of grid"),
        ({"space": {"workers": {"grid_search": [2]}}}, "Did you mean grid"),
        ({"space": {"workers": {"grid": []}}}, "takes a list"),
        ({"space": {"workers": {"randint": [2, 4.5]}}}, "two whole numbers"),
        ({"space": {"optimizer.lr": {"loguniform": [0, 1]}}}, "0 < low < high"),
        ({"space": {"optimizer.lr": {"uniform": [1, math.inf]}}}, "low < high"),
        ({"space": {"optimizer.rate": {"grid": [1]}}}, "optimizer.rate: unknown key"),
        ({"space": {"seed": {"grid": [1, 2]}}}, "Set it as seeds"),
        ({"variants": {"a": {"tracking.experiment": "x"}}}, "variants.a: tracking.experiment"),
        ({"variants": {"a": {"seeds": [1]}}}, "seeds cannot differ between trials"),
        ({"space": RATES, "variants": {"a": RATES}}, "optimizer.lr has values to try"),
        ({"space": GRAPHS, "base": {"workers": {"grid": [1]}}}, "workers has values to try"),
        ({"space": GRAPHS | {"topology.name": {"grid": ["star"]}}}, "listed twice"),
        ({"space": RATES | {"optimizer": {"grid": [{"lr": 1}]}}}, "both set optimizer.lr"),
        ({"space": {"model": {"grid": [lambda: 1, lambda: 2]}}}, "are both named"),
        ({"space": {"workers": {"values": [2]}}}, "Did you mean grid"),
        ({"space": GRAPHS, "method": "bayes"}, "Did you mean search"),
        ({"variants": {"a": 3}}, "variants.a: expected a mapping"),
        ({"space": {"workers": {"grid": [4, 0]}}}, r"workers: expected .* \(At workers=0.\)"),
        ({"space": {"optimizer.momentum": {"uniform": [0, 1]}}, "search": "optuna"}, "below 1"),
        ({"space": {k: {"grid": range(1, 200)} for k in ("steps", "workers")}}, "10,000 points"),
    ],
)
def test_a_bad_space_is_refused_with_its_cause(space, message):
    with pytest.raises(InputError, match=message):
        points(**space)
