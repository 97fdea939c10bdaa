"""Cohorts in threads: many more layouts than there is time to start as actors."""

from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from actors.transport import Mailbox
from dsgd import Experiment
from dsgd.problem import CPU
from dsgd.topology import Topology, build_topology
from dsgd.training.exchange import Exchange, even_ranges
from dsgd.training.links import Links
from tests.reference import assert_same


def in_cohorts(workers, cohorts, work):
    boxes = [Mailbox() for _ in range(cohorts)]

    class Threads:
        def __init__(self, rank):
            self.rank, self.receive = rank, boxes[rank].take

        def send(self, peers, number, payload):
            for peer in peers:
                boxes[peer].put(self.rank, number, deepcopy(payload))

    ranges = even_ranges(workers, cohorts)
    with ThreadPoolExecutor(cohorts) as pool:
        results = list(pool.map(lambda k: work(Exchange(ranges, k, Threads(k))), range(cohorts)))
    assert not any(box._messages for box in boxes), "a message was sent that nobody needed"
    return results


@given(st.integers(1, 17))
def test_every_cohort_gets_the_same_sum_and_the_items_in_order(cohorts):
    def work(exchange):
        (total,) = exchange.sum(torch.tensor(2.0**exchange.rank))
        return float(total), exchange.gather([exchange.rank])

    assert in_cohorts(cohorts, cohorts, work) == [(2**cohorts - 1, list(range(cohorts)))] * cohorts


@given(
    st.lists(st.sampled_from(["ring", "grid", "exponential", "star"]), max_size=3),
    st.integers(1, 20),
    st.integers(1, 6),
)
def test_gossip_is_the_dense_product_on_any_layout_and_period(names, workers, cohorts):
    parts = [build_topology(Experiment(topology=name, workers=workers)) for name in names]
    topology = Topology(workers, tuple(part.matrices[0] for part in parts))
    start = torch.tensor(np.random.default_rng(0).normal(size=(workers, 40_000)))

    def work(exchange):
        rows, links = start[exchange.workers].clone(), Links(topology, exchange, CPU, Experiment())
        for _ in range(4):
            links.mix(rows)
        return rows

    product = np.linalg.multi_dot([topology.dense(step) for step in (3, 2, 1, 0)])
    mixed = torch.cat(in_cohorts(workers, min(cohorts, workers), work))
    assert_same(mixed, torch.tensor(product) @ start, 1e-13)
