from pathlib import Path

from dsgd import train
from dsgd.topology import build_topology
from orchestrator.config import load_experiment


def test_the_own_graph_example_trains_on_its_period(monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[1])
    experiment = load_experiment(["examples/own_graph.yaml", "steps=60", "device=cpu"])
    graph = build_topology(experiment)
    assert [graph.rows_sent(turn) for turn in range(graph.period)] == [48, 48, 8]
    assert train(experiment).metrics["val/accuracy"] > 0.8
