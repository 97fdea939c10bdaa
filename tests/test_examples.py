"""The examples behind the docs' tables, at a small size."""

import numpy as np
import pytest

from examples import bounds, twins_needed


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
