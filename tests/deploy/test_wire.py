"""What crosses the wire between two hosts, as their network devices count it."""

import pytest

from benchmarks.hosts import message_bytes
from benchmarks.slow_link import SlowLink
from benchmarks.two_hosts import measure, two_hosts

pytestmark = pytest.mark.cluster


def test_only_the_rows_of_cut_edges_cross_the_wire(tmp_path):
    """Of a host's 8 workers, 2 have an edge to the other host on a ring, and all on a hypercube."""
    rows = {"ring": 2, "hypercube": 8}
    with two_hosts(tmp_path) as hosts:
        SlowLink(*hosts).latency_seconds = 0.02
        cases = [{"topology": graph, "workers": 16, "steps": 10} for graph in rows]
        found = measure(hosts[0], cases, repeats=1)
    for step, count in zip(found, rows.values(), strict=True):
        assert 1 <= step["bytes"] / (count * message_bytes() / 2) < 1.03
        assert step["seconds"] > 0.02  # so the traffic took the delayed link
