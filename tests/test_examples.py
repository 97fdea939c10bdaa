"""The examples behind the docs' tables, at a small size."""

import numpy as np
import pytest

from dsgd import train
from examples import bounds, own_algorithm, python_api, twins_needed


def table(text):
    return {
        cells[1].strip(): cells[2:-1]
        for cells in (row.split("|") for row in text.split("\n\n")[0].splitlines()[2:])
    }


def test_the_bounds_example_orders_the_graphs_as_the_paper_does(capsys):
    bounds.main(twins=4)
    rows = table(capsys.readouterr().out)
    assert list(rows) == ["complete", "exponential", "grid", "ring"]
    assert float(rows["complete"][0]) < float(rows["ring"][0])


@pytest.mark.filterwarnings("ignore:Precision loss")  # resamples of three often repeat one
def test_the_twin_count_example_reports_every_measure(capsys):
    twins_needed.main(twins=3)
    assert len(table(capsys.readouterr().out)) == 4


def test_pairing_finds_a_shift_that_unrelated_samples_miss():
    rng = np.random.default_rng(0)
    a = rng.normal(size=2000)
    assert twins_needed.detected(a + rng.normal(0.02, 0.01, 2000), a, 16) in (
        "100% (5%)",
        "100% (6%)",
    )


def test_the_own_algorithm_is_atc_without_momentum_and_learns_faster_with_it():
    def result(algorithm):
        return train({"workers": 4, "steps": 30, "precision": "float64", "algorithm": algorithm})

    name = f"{own_algorithm.__file__}:DecentLaM"
    plain, fast = (result({"name": name, "args": {"momentum": beta}}) for beta in (0, 0.8))
    assert plain.metrics["train/loss"] == pytest.approx(result("atc").metrics["train/loss"])
    assert fast.metrics["train/loss"] < plain.metrics["train/loss"] / 2
    assert fast.history[0]["algorithm/speed"] == 0 < fast.metrics["algorithm/speed"]


def test_the_python_example_gives_a_frame_with_a_row_for_each_method():
    frame = python_api.summary(python_api.histories(steps=50, seeds=1))
    assert set(frame.index) == set(python_api.METHODS)
    assert frame["val/accuracy"].min() > 0.4
    sent = frame["gossip/bytes"] / frame.loc["awc", "gossip/bytes"]
    assert sent["gradient tracking"] == 2
    assert sent["choco, top 10%"] == pytest.approx(0.2, rel=0.01)
