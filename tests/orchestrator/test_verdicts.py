"""The rules for verdicts, and the spaces that studies build. Nothing here trains."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from dsgd import InputError
from orchestrator.studies import zhu
from orchestrator.studies.arms import alike, exceeds
from orchestrator.studies.spaces import study_space
from orchestrator.studies.verdicts import Finding, mean_is, none_positive, share_positive
from tune_spaces import STUDIES
from tune_spaces.points import first_points


def verdict(*checks):
    return Finding("a claim", "a paper", list(checks)).verdict


def experiments(*study, **options):
    return [point.experiment for point in first_points(study_space(*study, **options))]


@given(st.integers(0, 10**6), st.integers(2, 12), st.floats(-2, 2))
def test_a_comparison_is_the_paired_t_test(seed, count, shift):
    rng = np.random.default_rng(seed)
    second = pd.Series(100 * rng.normal(size=count))
    first = second + shift + rng.normal(size=count)
    test, check = stats.ttest_rel(first, second), exceeds("", first[::-1], second)
    assert check.interval() == pytest.approx(tuple(test.confidence_interval()))
    side = "reproduced" if test.statistic > 0 else "contradicted"
    assert verdict(check) == (side if test.pvalue < 0.05 else "inconclusive")


def test_many_checks_of_no_effect_rarely_give_a_verdict():
    samples = np.random.default_rng(0).normal(size=(600, 6, 5))
    verdicts = [verdict(*(mean_is("", values, above=0) for values in claim)) for claim in samples]
    assert verdicts.count("reproduced") == 0
    assert 5 < verdicts.count("contradicted") < 30  # 15 are expected, and 85 without the correction


def test_too_little_evidence_is_inconclusive():
    holds = mean_is("", [1, 1.1, 0.9], above=0)
    assert verdict(holds) == "reproduced"
    assert verdict() == verdict(mean_is("", [5], above=0)) == "inconclusive"
    assert verdict(mean_is("", [0, 0], above=0)) == "inconclusive"
    assert verdict(holds, mean_is("", [1, 1.1, 0.9, np.nan], above=0)) == "inconclusive"


def test_a_share_has_an_exact_interval_and_one_exception_breaks_a_rule():
    few, many = (share_positive("", np.ones(count), above=0.9) for count in (4, 50))
    assert few.interval() == pytest.approx((0.025 ** (1 / 4), 1))
    assert (few.verdict, many.verdict) == ("inconclusive", "reproduced")
    found = [none_positive("", values).verdict for values in ([0, -1], [-1, 1e-9], [-1, np.nan])]
    assert found == ["reproduced", "contradicted", "inconclusive"]


def test_alike_needs_evidence_of_closeness():
    base, noise = pd.Series([1.0, 2, 3, 4]), pd.Series([1, -1, 1, -1])
    shifts = (0.01 * noise, noise, 0.9 + 0.01 * noise)
    found = [alike("", base + shift, base, far=base + 1, scale=1).verdict for shift in shifts]
    assert found == ["reproduced", "inconclusive", "contradicted"]


@pytest.mark.parametrize("name", STUDIES)
def test_every_study_has_both_scales_and_the_quick_one_needs_no_download(name):
    for protocol in zhu.PROTOCOLS if name in zhu.STUDIES else [None]:
        assert experiments(name, "paper", protocol)
        for experiment in experiments(name, "quick", protocol):
            assert experiment.data.name in ("digits", "quadratics", "phase_retrieval")
            assert not experiment.model.args.get("pretrained")


def test_the_paper_scale_is_the_protocol_of_zhu_et_al():
    runs = experiments("topology", "paper", "code")
    assert len(runs) == 2 * 3 * 2 * 4
    assert {(e.workers, e.optimizer.lr, e.batch_size) for e in runs} == {
        (32, 0.2, 64),
        (64, 0.4, 64),
    }
    lengths = {(e.model.name, e.data.name): e.steps for e in runs}
    assert lengths["resnet18", "cifar10"] == 6000
    assert lengths["resnet18", "cifar100"] == lengths["resnet18", "tiny_imagenet"] == 10_000
    assert lengths["vgg11", "tiny_imagenet"] == 20_000
    for e in runs:
        assert e.model.args.get("pretrained", False) == (e.model.name == "resnet18")
        assert e.data.drop_last == (e.data.name != "cifar100")


def test_one_switch_selects_the_departures_of_their_code():
    def departures(protocol):
        e = experiments("gaussianity", "quick", protocol)[1]
        return e.topology.name, e.model.start, e.eval.batch_norm, e.data.sampling, e.data.drop_last

    assert departures("code") == ("exponential", "different", "first_worker", "reshuffle", True)
    text = "exponential_undirected", "same", "recomputed", "random_shared", False
    narrowed = experiments("topology", arguments=["topology={grid:[exponential,ring]}"])
    assert {e.topology.name for e in narrowed} == {"exponential_undirected", "ring"}
    assert departures("text") == departures(None) == text


def test_overrides_win_and_the_rate_follows_the_workers():
    arguments = ["model=mlp", "data=digits", "workers={grid:[8,16]}", "steps=7", "model.start=same"]
    runs = experiments("topology", "paper", "code", arguments)
    assert {(e.workers, e.optimizer.lr, e.steps) for e in runs} == {(8, 0.05, 7), (16, 0.1, 7)}
    assert {(e.model.start, len(e.model.args)) for e in runs} == {("same", 0)}
    assert {e.optimizer.lr for e in experiments("topology", changes={"optimizer.lr": 1})} == {1}


@pytest.mark.parametrize(
    ("study", "message"),
    [
        (("topolgy",), "Did you mean topology"),
        (("topology", "huge"), "--scale: expected"),
        (("sampling", "quick", "code"), "only Zhu et al.'s studies"),
        (("sampling", "quick", None, ["optimizer.lr={grid:[1,2]}"]), "cannot vary it"),
        (("topology", "quick", None, ["workers={choice:[4,8]}"]), "Give a grid"),
        (("sampling", "quick", None, ["early_stopping=asha"]), "every arm to its end"),
    ],
)
def test_what_would_spoil_a_verdict_is_refused(study, message):
    with pytest.raises(InputError, match=message):
        study_space(*study)
