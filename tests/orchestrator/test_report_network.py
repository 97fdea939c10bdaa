"""Break-even bandwidths against paper and a scan, and the section on real run folders."""

import json
import math
import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dsgd import InputError
from orchestrator import report, run
from orchestrator.reports.network.crossings import Line, in_words, wins
from orchestrator.reports.network.methods import methods
from orchestrator.reports.network.section import worth
from orchestrator.reports.series import Source, gather
from tests.orchestrator.conftest import dsgd
from tests.orchestrator.test_reports import Page

LINES = st.lists(st.builds(Line, st.integers(0, 9), st.integers(0, 9)), max_size=5)
BASE = {"workers": 8, "steps": 12, "eval.every": 1, "model": "linear", "optimizer.lr": 0.5}
LINKS = {"gbps": 0.002, "latency_ms": 3, "step_ms": 2, "target": 0.7}
LOCAL = {"algorithm": "atc", "topology": "complete", "algorithm.local_steps": 2}
RUNS = {
    "ring": {"network": LINKS},
    "ring-1": {"network": LINKS, "seed": 1},
    "central": {"algorithm": "allreduce"},
    "central-slow": {"algorithm": "allreduce", "optimizer.lr": 0.2},
    "local": LOCAL,
    "choco": {"algorithm": {"name": "choco", "args": {"compressor": "top_k", "fraction": 0.1}}},
    "fewer": {"algorithm": "allreduce", "workers": 4},
}


@pytest.mark.parametrize(
    ("ours", "theirs", "words"),
    [
        ([(3, 1)], [(1, 7.4)], "below 3.2 Gbit/s"),
        ([(1, 1.01)], [(3, 1)], "above 5 Mbit/s"),
        ([(1, 1)], [(1, 2)], "always"),
        ([(0.3, 1)], [(0.1 + 0.2, 1)], "never"),
        ([(2, 2)], [(1, 6), (4, 1)], "from 0.5 Gbit/s to 4 Gbit/s"),
        ([(1, 6), (4, 1)], [(2, 2)], "below 0.5 Gbit/s and above 4 Gbit/s"),
        ([(1, 3), (4, 0)], [(2, 2)], "always"),
        ([(1, 1)], [], "always"),
        ([], [], "never"),
    ],
)
def test_crossings_match_those_on_paper(ours, theirs, words):
    assert in_words(wins(map(Line._make, ours), map(Line._make, theirs))) == words


@settings(max_examples=300)
@given(LINES, LINES)
def test_crossings_match_a_scan(ours, theirs):
    gbps = np.geomspace(0.01, 100, 500) * math.pi  # never on a crossing, since those are rational

    def best(lines):
        return np.min([np.full_like(gbps, np.inf), *(a + b / gbps for a, b in lines)], axis=0)

    inside = np.zeros(len(gbps), bool)
    for low, high in wins(ours, theirs):
        inside |= (low < gbps) & (gbps < high)
    assert list(inside) == list(best(ours) < best(theirs))


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("network")
    for name, change in RUNS.items():
        run(BASE | {"name": name} | change, results=folder, local=True, progress=False)
    return folder


def series_of(results, *names):
    return gather([Source.read(results / name) for name in names])


def compared(results, *names, **network):
    """The first comparison, and its methods by name. It draws nothing, so it is quick."""
    first = worth(series_of(results, *names), network).as_json()["comparisons"][0]
    return first, {method["method"]: method for method in first["methods"]}


def history(folder):
    return pd.read_csv(folder / "metrics.csv")


def on_paper(folder, gbps, hops, messages):
    """Seconds to the target of LINKS, with so many hops and models through a link in each step."""
    step = history(folder).query("`val/accuracy` >= 0.7")["step"].min()
    return step * (0.002 + hops * 0.003 + messages * 650 * 32 / (gbps * 1e9))


def test_the_command_prices_real_runs_as_on_paper(results, tmp_path):
    shutil.copytree(results / "central", tmp_path / "network.gbps=5")
    names = ["network.gbps=5", *(results / name for name in RUNS if name != "central")]
    keys = [f"network.{key}={value}" for key, value in LINKS.items()]
    printed = json.loads(dsgd("report", *names, *keys, "--json", cwd=tmp_path).stdout)
    eight, four = printed["network"]["comparisons"]
    assert (eight["name"], four["name"], len(four["methods"])) == ("workers=8", "workers=4", 1)
    found = {method["method"]: method for method in eight["methods"]}
    assert set(found) == {"all-reduce", "local SGD", "ring, awc", "ring, choco top_k 0.1"}

    def ring(gbps):
        return np.mean([on_paper(results / name, gbps, 1, 2) for name in ("ring", "ring-1")])

    def central(gbps):
        return min(on_paper(results / name, gbps, 6, 1.75) for name in ("central", "central-slow"))

    logged = [history(results / name).iloc[-1] for name in ("ring", "ring-1")]
    own = np.mean([last["network/seconds_to_target"] for last in logged])
    assert found["ring, awc"]["seconds"]["mean"] == pytest.approx(ring(0.002)) == own
    assert found["all-reduce"]["seconds"]["mean"] == pytest.approx(central(0.002))
    ((low, high),) = found["ring, awc"]["faster_than"]["allreduce"]["gbps"]
    assert ring(low) == pytest.approx(central(low)) and high is None

    table = pd.read_csv(f"{printed['figures']}/workers_8-time_against_bandwidth.csv")
    rows = table.query("series == 'ring, awc'").set_index("bandwidth (Gbit/s)")
    assert list(rows["mean"]) == pytest.approx(list(map(ring, rows.index)))
    assert np.isclose(rows.index[rows["break_even"]], low).any()
    page = Page(tmp_path / printed["report"])
    assert found["ring, awc"]["faster_than"]["allreduce"]["text"] in page.texts
    assert "Only one learning rate was tried for local SGD" in page.text
    assert "Only one learning rate was tried for all-reduce" not in " ".join(eight["notes"])


def test_runs_are_priced_on_one_network_and_a_missing_baseline_is_named(results):
    first, found = compared(results, "central", "choco", "ring")
    assert (first["gbps"], first["latency_ms"], first["target_from"]) == (1, 1, "runs")
    assert first["step_ms"] == pytest.approx(3 * 2 * 650 * 32 / 50e9 * 1e3)
    assert list(found["ring, awc"]["faster_than"]) == ["allreduce"]
    assert "algorithm.local_steps=8" in " ".join(first["notes"])


def test_the_chosen_target_is_the_hardest_that_both_reach(results):
    first, found = compared(results, "central", "choco")
    least = min(history(results / name)["val/accuracy"].max() for name in ("central", "choco"))
    assert first["target"] == math.floor(100 * least) / 100
    assert all(method["seconds"] for method in found.values())


def test_the_best_trial_depends_on_the_bandwidth(results, tmp_path):
    run(BASE | LOCAL | {"name": "rare", "algorithm.local_steps": 12}, results=tmp_path, local=True)
    names = "local", tmp_path / "rare"
    links = {"latency_ms": 0, "step_ms": 1, "target": 0.85}
    bests = [compared(results, *names, gbps=gbps, **links)[1]["local SGD"] for gbps in (1e-4, 1e4)]
    assert [best["best_trial"] for best in bests] == ["local_steps=12", "local_steps=2"]


@pytest.mark.parametrize("fate", ["misses", "diverged"])
def test_one_bad_seed_leaves_a_method_without_a_time(results, tmp_path, fate):
    bad = shutil.copytree(results / "ring-1", tmp_path / "bad")
    if fate == "misses":
        history(bad).assign(**{"val/accuracy": 0.1}).to_csv(bad / "metrics.csv", index=False)
    else:
        summary = json.loads((bad / "summary.json").read_text())
        (bad / "summary.json").write_text(json.dumps(summary | {"status": fate}))
    ring = compared(results, "ring", bad, "central")[1]["ring, awc"]
    assert (ring["seconds"], ring["seeds"], ring["seeds_reached"]) == (None, 2, 1)
    assert ring["faster_than"]["allreduce"]["text"] == "never"


@pytest.mark.parametrize(
    ("changes", "kind"),
    [
        ({"topology.name": "complete", "algorithm.local_steps": 4}, "local_sgd"),
        ({"topology.name": "disconnected", "algorithm.average_every": 4}, "local_sgd"),
        ({"topology.name": "disconnected"}, "no_communication"),
        ({"algorithm.average_every": 4}, "gossip"),
        (
            {"topology.name": "complete", "algorithm.local_steps": 4, "faults.absence": 0.1},
            "gossip",
        ),
    ],
)
def test_local_sgd_is_known_by_its_settings(results, changes, kind):
    (one,) = series_of(results, "ring")
    one.settings.update(changes)
    assert [method.kind for method in methods([one])] == [kind]


@pytest.mark.parametrize(
    ("target", "note"), [(0.3, "too coarse"), (0.001, "before training"), (1, "No method reaches")]
)
def test_a_target_that_resolves_nothing_is_named(results, target, note):
    (part,) = worth(series_of(results, "central", "ring"), {"target": target}).parts
    assert note in " ".join(part.notes)
    assert all(chart.render().pdf for chart in part.charts)


def test_a_lone_run_is_priced_only_on_request_and_an_old_one_still_opens(results, tmp_path):
    assert worth(series_of(results, "central"), {}) is None
    assert compared(results, "central", gbps=5)[0]["gbps"] == 5
    old = shutil.copytree(results / "central", tmp_path / "old")
    history(old).filter(regex="^(?!network/)").to_csv(old / "metrics.csv", index=False)
    summary = json.loads((old / "summary.json").read_text())
    (old / "summary.json").write_text(json.dumps(summary | {"metrics": {}}))
    done = report(old, network={"gbps": 5})
    assert done.network["comparisons"] == [] and "no network/ metrics" in Page(done.report).text


def test_bad_network_keys_are_refused(results):
    for network, message in [
        ({"gbps": 0}, "network.gbps"),
        ({"gpbs": 1}, "Did you mean network.gbps"),
        ({"network.target": 90}, "Write 95% as 0.95"),
        (0.1, "expected a mapping"),
    ]:
        with pytest.raises(InputError, match=message):
            report("ring", results=results, network=network)
    assert (
        "no settings but network.gbps" in dsgd("report", "a", "b=1", cwd=results, expect=2).stderr
    )
