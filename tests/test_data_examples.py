"""The examples of users' data, each from its own YAML file."""

from pathlib import Path

import pytest

from dsgd import train
from orchestrator.config import load_experiment


@pytest.fixture
def example(monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[1])
    return lambda name, *more: train(load_experiment([f"examples/{name}.yaml", *more]))


def test_own_model_learns(example):
    assert example("own_model").metrics["val/recall"] > 0.95


def test_own_dataset_learns(example):
    assert example("own_dataset").metrics["val/accuracy"] > 0.9


def test_the_transformer_learns_the_order_of_words(example):
    metrics = example("transformer").metrics
    assert metrics["val/accuracy"] > 0.9 and metrics["val/f1"] > 0.9


def test_fine_tuning_trains_and_sends_only_the_head(example):
    result, early = example("fine_tuning"), example("fine_tuning", "steps=1")
    assert result.metrics["val/accuracy"] > 0.9
    head_bytes = 4 * (256 * 5 + 5)
    assert result.metrics["gossip/bytes"] == 200 * 8 * 2 * head_bytes  # to two neighbours
    before = early.model.state_dict()
    moved = [k for k, values in result.model.state_dict().items() if not values.equal(before[k])]
    assert moved == ["1.weight", "1.bias"]
