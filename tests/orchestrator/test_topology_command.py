import json
import re

import numpy as np
import pytest
from typer.testing import CliRunner

from orchestrator.cli import app
from orchestrator.matrix_file import matrix_file, read_matrices
from tests.graphs import topology


def shown(folder, *words):
    done = CliRunner().invoke(app, ["topology", *map(str, words), "--results", str(folder)])
    if done.exception:
        raise done.exception
    return done.stdout


def test_a_file_brings_its_number_of_workers(tmp_path):
    (file := tmp_path / "square.txt").write_text("1 2\n2 3\n3 4\n4 1\n")
    report = json.loads(shown(tmp_path, file, "--decay", 0, "--json"))
    assert (report["name"], report["workers"]) == ("square.txt", 4)
    assert report["rate"] == pytest.approx(1 / 3)
    assert report["rounds_to_1_percent"] == 5
    assert [at["neighbours"] for at in report["effective_neighbours"]] == pytest.approx([3])
    with pytest.raises(ValueError, match="Set workers=4"):
        shown(tmp_path, file, "--workers", 16)


def test_a_time_varying_graph_is_described_over_its_period(tmp_path):
    text = shown(tmp_path, "base_k", "--workers", 6)
    for line in ("period +4 rounds", "degree +0 to 1 in a round", "1% +4 rounds", "exact mean"):
        assert re.search(line, text)


@pytest.mark.parametrize(
    ("name", "workers", "suffix"),
    [
        ("ring", 1, ".csv"),
        ("base_k", 3, ".csv"),
        ("one_peer_exponential", 4, ".csv"),
        ("random_directed", 9, ".csv"),
        ("random_matching", 101, ".npz"),
        ("complete", 513, ".npz"),
    ],
)
def test_a_run_folder_gives_back_its_matrices_exactly(tmp_path, name, workers, suffix):
    graph = topology(name, workers)
    file, content = matrix_file(graph)
    (tmp_path / file).write_bytes(content)
    assert file == f"mixing_matrix{suffix}"
    again = topology(tmp_path, workers)
    stacked = np.vstack([graph.dense(turn) for turn in range(graph.period)])
    assert np.array_equal(np.vstack([again.dense(turn) for turn in range(again.period)]), stacked)
    assert np.array_equal(read_matrices(tmp_path / file).toarray(), stacked)
