import pytest

from orchestrator.sweeps.journal import Journal
from tune_spaces import SearchSpace
from tune_spaces.points import first_points
from tune_spaces.searches import search_of


@pytest.mark.parametrize("search", ["random", "optuna"])
def test_a_resumed_search_repeats_its_open_trials_and_then_finds_new_ones(tmp_path, search):
    dimensions = {"optimizer.lr": {"loguniform": [0.01, 1]}, "topology": {"grid": ["ring", "star"]}}
    space = SearchSpace(space=dimensions, search=search, samples=9)

    def journal():
        return Journal(search_of(space, first_points(space)), tmp_path)

    first, asked = journal(), {}
    for _ in range(7):
        number, asked[len(asked)] = first.ask()
        if number not in (2, 6):
            first.tell(number, asked[number].values["optimizer.lr"], 0.25 if number == 3 else None)
    with (tmp_path / "search.jsonl").open("a") as file:
        file.write('\n{"trial": 7, "dra')

    def settle(number, point, stopped):
        assert (point, stopped) == (asked[number], number == 3)
        return None if number in (2, 6) else point.values["optimizer.lr"]

    (second := journal()).replay(settle)
    rest = dict(iter(second.ask, None))
    assert list(rest) == [2, 6, *range(7, 9 if search == "optuna" else 18)]
    assert [rest.pop(2), rest.pop(6)] == [asked[2], asked[6]]
    assert not [point for point in rest.values() if point in asked.values()]
