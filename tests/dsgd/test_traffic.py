"""Bytes, and the time on a stated network, against sums done by hand."""

import math

import pytest
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from dsgd import InputError
from dsgd.cost import flops_per_batch
from tests.reference import problem_of, run

BASE = {"model": "linear", "workers": 8, "steps": 6, "precision": "float32"}
ROW = 650 * 4


@pytest.mark.parametrize(
    ("settings", "rounds", "sent", "hops", "through_a_link"),
    [
        ({}, 6, 6 * 16 * ROW, 6, 6 * 2 * ROW),
        ({"topology": "star"}, 6, 6 * 14 * ROW, 6, 6 * 7 * ROW),
        ({"topology": "disconnected"}, 6, 0, 0, 0),
        ({"topology": "one_peer_exponential"}, 6, 6 * 8 * ROW, 6, 6 * ROW),
        ({"algorithm": "allreduce"}, 6, 6 * 14 * ROW, 6 * 6, 6 * 14 / 8 * ROW),
        ({"algorithm": "gradient_tracking"}, 6, 12 * 16 * ROW, 6, 12 * 2 * ROW),
        ({"algorithm": "exact_diffusion"}, 6, 6 * 16 * ROW, 6, 6 * 2 * ROW),
        ({"algorithm": "gradient_push"}, 6, 6 * 16 * (ROW + 4), 6, 6 * 2 * (ROW + 4)),
        ({"algorithm": "choco"}, 6, 6 * 16 * 65 * 8, 6, 6 * 2 * 65 * 8),
        ({"algorithm": "choco", "topology": "complete"}, 6, 6 * 56 * 520, 6, 6 * 7 * 520),
        ({"algorithm": {"local_steps": 3, "rounds": 2}}, 4, 4 * 16 * ROW, 4, 4 * 2 * ROW),
        ({"algorithm.average_every": 3}, 6, (4 * 16 + 2 * 14) * ROW, 4 + 12, (8 + 3.5) * ROW),
        (
            {"algorithm": {"name": "choco", "average_every": 6}},
            *(6, 5 * 16 * 520 + 14 * ROW, 5 + 6, 10 * 520 + 1.75 * ROW),
        ),
        # Each step also takes the mean, and one sum for its reading.
        ({"control": {"t_gamma": 0, "gamma": 1e9}}, 6, 6 * 16 * ROW, 6 * 13, 6 * 3.75 * ROW),
    ],
)
def test_counts_and_time(settings, rounds, sent, hops, through_a_link):
    network = {"network": {"gbps": 0.001, "latency_ms": 20, "step_ms": 5}}
    metrics = run(BASE, settings, network).metrics
    assert (metrics["gossip/rounds"], metrics["gossip/bytes"]) == (rounds, sent)
    expected = 6 * 0.005 + hops * 0.02 + through_a_link * 8 / 1e6
    assert metrics["network/seconds"] == pytest.approx(expected)


def test_the_time_to_a_target_is_that_of_the_first_evaluation_to_reach_it():
    result = run(BASE, {"steps": 30, "eval.every": 1, "network.target": 0.6})
    first = next(row for row in result.history if row["val/accuracy"] >= 0.6)
    assert 1 < first["step"] < 30
    assert result.metrics["network/seconds_to_target"] == first["network/seconds"]
    assert math.isnan(result.history[first["step"] - 1]["network/seconds_to_target"])


def test_a_target_given_in_percent_is_refused():
    with pytest.raises(InputError, match=r"network\.target.*0\.95"):
        problem_of({"network.target": 95})


@pytest.mark.parametrize("model", ["mlp", "resnet20"])
def test_counted_operations_agree_with_torchs_counter(model):
    problem = problem_of({"model": model})
    with FlopCounterMode(display=False) as counter:
        problem.network(problem.trial_batch()[0])
    assert flops_per_batch(problem) == pytest.approx(3 * counter.get_total_flops(), rel=0.05)


def test_a_recurrent_layer_counts_at_each_position():
    class Rows(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm = nn.LSTM(8, 10, batch_first=True)

        def forward(self, images):
            return self.lstm(images[:, 0])[0][:, -1]

    assert flops_per_batch(problem_of({"model": Rows})) == 3 * 2 * (40 * 8 + 40 * 10) * 8 * 8
