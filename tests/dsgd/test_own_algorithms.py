"""Algorithms as users first write them."""

from types import SimpleNamespace

import pytest
import torch

from dsgd import InputError
from examples.own_algorithm import DecentLaM
from tests.reference import SMALL, assert_same, run, trained


def stepping(step, **attributes):
    def algorithm():
        return type("Own", (SimpleNamespace,), {"step": step})(**attributes)

    return {"algorithm": algorithm, "model": "linear"}


def test_assigning_the_weights_and_naming_state_like_the_optimizers_do_no_harm():
    def step(self, cohort, gossip):
        cohort.state("momentum").fill_(7)
        cohort.weights = cohort.weights - cohort.lr * cohort.local_update().direction
        gossip.mix(cohort.weights)

    momentum = {"optimizer.momentum": 0.5}
    expected = trained(momentum, {"algorithm": "atc", "model": "linear"}).worker_parameters()
    assert_same(trained(momentum, stepping(step)).worker_parameters(), expected)


def test_state_in_a_helper_object_is_refused_with_twins():
    def step(self, cohort, gossip):
        self.box.total.add_(1)

    with pytest.raises(InputError, match="changes its own attributes"):
        run(SMALL, stepping(step, box=SimpleNamespace(total=torch.zeros(5000))))


def test_one_number_for_each_worker_can_be_gossiped():
    def step(self, cohort, gossip):
        gossip.mix(numbers := torch.arange(5.0))
        cohort.state("mixed", 1)[:, 0] = numbers

    mixed = trained(stepping(step)).cohort.state("mixed")[:, 0]
    assert mixed.tolist() == pytest.approx([5 / 3, 1, 2, 3, 7 / 3])


@pytest.mark.parametrize("topology", ["ring", "complete"])
@pytest.mark.parametrize("rows", [torch.arange(5), torch.ones(650), torch.ones(5, 2, 2)])
def test_other_tensors_are_refused(rows, topology):
    with pytest.raises(InputError, match="a row for each"):
        trained(stepping(lambda self, cohort, gossip: gossip.mix(rows)), {"topology": topology})


def test_a_periodic_average_counts_once_whichever_tensor_carries_the_weights():
    metrics = run({"algorithm": DecentLaM, "algorithm.average_every": 1}).metrics
    assert metrics["gossip/rounds"] == 12


def test_a_metric_that_would_depend_on_the_layout_is_refused():
    def metrics(cohort):
        return {"norm": cohort.weights.norm()}

    with pytest.raises(InputError, match="norm has shape"):
        run(stepping(lambda *_: None, metrics=metrics))
