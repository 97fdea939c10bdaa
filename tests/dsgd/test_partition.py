import logging

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from dsgd import Experiment, InputError
from dsgd.data.cache import DataCache
from dsgd.data.census import Census
from dsgd.data.partition import partition_by_class
from dsgd.data.sampling import Sampler
from dsgd.data.targets import Task
from dsgd.preparation import prepare
from dsgd.randomness import Purpose, hashed
from dsgd.settings import DataSettings
from tests import user_models
from tests.reference import problem_of

DIRICHLETS = ["dirichlet", "dirichlet_equal"]


def shards_of(labels, workers, seed=0, **data):
    return partition_by_class(DataSettings(**data), labels, workers, seed)


def counts_of(labels, workers, seed=0, **data):
    shards = shards_of(labels, workers, seed, **data)
    return np.array([np.bincount(labels[own], minlength=labels.max() + 1) for own in shards])


@pytest.mark.parametrize("scheme", DIRICHLETS)
@pytest.mark.parametrize("alpha", [1e-6, 0.01, 0.1, 1, 100, 10_000])
def test_dirichlet_uses_each_example_once_and_leaves_no_worker_empty(scheme, alpha):
    shards = shards_of(np.arange(1000) % 10, 100, partition=scheme, alpha=alpha)
    assert sorted(np.concatenate(shards)) == list(range(1000))
    assert len(shards) == 100 and min(map(len, shards)) >= 1


@given(
    st.sampled_from([*DIRICHLETS, "shards"]),
    st.lists(st.integers(-1, 6), min_size=1, max_size=60),
    st.floats(-4, 4),
    st.data(),
)
def test_any_labels_can_be_split_among_as_many_workers(scheme, labels, exponent, data):
    workers = data.draw(st.integers(1, len(labels)))
    settings = {"partition": scheme, "alpha": 10**exponent, "shards_per_worker": 1}
    shards = shards_of(np.array(labels), workers, **settings)
    sizes = [len(own) for own in shards]
    assert sorted(np.concatenate(shards)) == list(range(len(labels)))
    assert len(sizes) == workers and min(sizes) >= 1
    assert scheme == "dirichlet" or max(sizes) - min(sizes) <= 1


@pytest.mark.parametrize("alpha", [0.3, 5])
def test_a_workers_share_of_a_class_is_beta_distributed(alpha):
    counts = counts_of(np.arange(200_000) % 200, 4, partition="dirichlet", alpha=alpha)
    for own in counts[[0, -1]] / 1000:
        assert stats.kstest(own, stats.beta(alpha, 3 * alpha).cdf).statistic < 0.13


def test_the_class_mixes_of_equal_shards_vary_as_dirichlet_draws_do():
    counts = counts_of(np.arange(200_000) % 4, 400, partition="dirichlet_equal", alpha=0.5)
    # Only the variance: as classes run out, the smallest shares of the others are topped up.
    assert (counts / 500).var() == pytest.approx(stats.beta(0.5, 1.5).var(), rel=0.1)


def test_label_shards_give_each_worker_that_many_classes():
    counts = counts_of(np.arange(600) % 10, 10, partition="shards", shards_per_worker=2)
    assert set(counts.ravel()) <= {0, 30, 60} and (counts.sum(1) == 60).all()
    assert (counts == 30).any()


@pytest.mark.parametrize("scheme", [*DIRICHLETS, "shards"])
def test_shards_follow_the_seed_and_are_not_sorted_by_class(scheme):
    labels = np.arange(4000) // 400
    first, again, other = (shards_of(labels, 4, seed, partition=scheme)[0] for seed in (0, 0, 1))
    assert list(first) == list(again) and set(first) != set(other)
    assert abs(stats.spearmanr(labels[first], np.arange(len(first))).statistic) < 0.15


@given(
    st.lists(st.integers(5, 700), min_size=1, max_size=6),
    st.lists(st.integers(0, 400), min_size=1, max_size=4),
    st.booleans(),
)
def test_unequal_shards_are_each_reshuffled_by_their_own_epochs(sizes, steps, drop_last):
    shards = {k: 1000 * k + np.arange(size) for k, size in enumerate(sizes)}
    sampler = Sampler(shards, Experiment(batch_size=5, data={"drop_last": drop_last}))
    for step in steps:
        for (k, own), batch in zip(shards.items(), sampler.batch(step), strict=True):
            epoch = len(own) - drop_last * (len(own) % 5)
            for position, example in enumerate(batch, 5 * step):
                bits = hashed(0, Purpose.BATCHES, k, position // epoch, np.arange(len(own)))
                assert example == own[bits.argsort()[position % epoch]]


def test_the_census_of_a_split_that_can_be_checked_on_paper():
    shards, labels = [np.array([0]), np.array([1, 2, 3])], np.array([0, 0, 1, 1])
    census = Census.of(shards, labels, Task(2, ["=1+1", "a,b"]))
    assert census.skews == pytest.approx([1 / 2, 1 / 6])
    assert census.effective_examples == pytest.approx(1 / (1 / 4 + 3 / 36))
    header = '"worker","examples","class =1+1","class a,b"'
    assert census.as_csv().splitlines() == [header, "0,1,1,0", "1,3,1,2"]


def test_label_noise_changes_that_share_of_training_labels_and_nothing_else():
    cache, base = DataCache(), Experiment(data={"partition": "dirichlet", "val_fraction": 0.1})
    some, clean, more = (
        prepare(base.override({"data.label_noise": share}), cache) for share in (0.2, 0, 0.6)
    )
    truth, noisy, noisier = (p.splits["train"].targets for p in (clean, some, more))
    assert (truth == prepare(base).splits["train"].targets).all()
    assert (noisy != truth).sum() == round(0.2 * len(truth))
    assert (noisier == noisy)[noisy != truth].all()
    assert stats.chisquare(np.bincount((noisier - truth) % 10)[1:]).pvalue > 0.001
    for split in ("val", "test"):
        assert (more.splits[split].targets == clean.splits[split].targets).all()
    assert [list(own) for own in more.shards] == [list(own) for own in clean.shards]


def test_noise_keeps_the_labels_that_a_users_loss_expects(npz):
    signs = np.arange(20) % 2 * 2 - 1
    data = {"name": npz(np.ones(20), signs), "label_noise": 0.25}
    model = {"model": user_models.zero_scalar, "loss": user_models.half_square}
    assert (problem_of({"data": data}, model).splits["train"].targets * signs).sum() == 15 - 5


def test_only_keys_with_an_effect_tell_twins_methods_apart(caplog):
    def method(**data):
        return problem_of({"data": data, "stability.twins": 1}).pairs.method_crc

    with caplog.at_level(logging.INFO, "dsgd"):
        assert method(alpha=3) == method() != method(label_noise=0.1)
    assert method(partition="dirichlet", alpha=3) != method(partition="dirichlet")
    assert "data.alpha has no effect with data.partition=iid" in caplog.text


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data": "quadratics", "data.partition": "dirichlet"}, "needs one class"),
        ({"data": "quadratics", "data.label_noise": 0.1}, "label_noise: .* one class"),
        ({"data.partition": "shards", "independent": True}, "not be repeats"),
        ({"data.partition": "shards", "data.shards_per_worker": 300}, "at most 287"),
        ({"data.alpha": 0}, "data.alpha: expected"),
    ],
)
def test_refusals(changes, message):
    with pytest.raises(InputError, match=message):
        problem_of(changes)
