import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from dsgd import Experiment, InputError, randomness
from dsgd.data.partition import partition
from dsgd.data.sampling import Sampler

SCHEMES = st.sampled_from(["reshuffle", "incremental", "random"])


def settings(scheme, batch_size, seed=0):
    return Experiment(batch_size=batch_size, seed=seed, data={"sampling": scheme})


def stream(scheme, size, batch_size, steps, seed=0, worker=0):
    sampler = Sampler({worker: np.arange(size)}, settings(scheme, batch_size, seed))
    return np.concatenate([sampler.batch(step)[0] for step in range(steps)])


@given(st.sampled_from(["iid", "contiguous"]), st.integers(1, 20), st.integers(0, 50))
def test_shards_are_even_and_use_each_example_once(scheme, workers, spare):
    shards = partition(scheme, workers + spare, workers, seed=0)
    assert sorted(np.concatenate(shards)) == list(range(workers + spare))
    assert max(map(len, shards)) - min(map(len, shards)) <= 1


def test_only_iid_shards_are_shuffled():
    assert list(partition("contiguous", 40, 4, seed=1)[1]) == list(range(10, 20))
    assert set(partition("iid", 40, 4, seed=1)[1]) != set(partition("iid", 40, 4, seed=2)[1])
    with pytest.raises(InputError, match="5 workers cannot share 4"):
        partition("iid", 4, 5, seed=0)


@given(st.integers(1, 700), st.integers(1, 40))
def test_each_epoch_visits_each_example_once_whatever_the_batch_size(size, batch_size):
    steps = 3 * size // batch_size + 1
    epochs = stream("reshuffle", size, batch_size, steps)[: 3 * size].reshape(3, size)
    assert (np.sort(epochs) == np.arange(size)).all()
    assert size < 12 or len({tuple(epoch) for epoch in epochs}) == 3
    fixed = stream("incremental", size, batch_size, steps)[: 3 * size].reshape(3, size)
    assert (fixed == np.arange(size)).all()


@given(SCHEMES, st.integers(0, 2000), st.integers(0, 6))
def test_a_batch_depends_on_neither_the_cohort_nor_earlier_calls(scheme, step, worker):
    shards = dict(enumerate(partition("iid", 45, 7, seed=0)))
    together = Sampler(shards, settings(scheme, 4))
    together.batch(1000)
    alone = Sampler({worker: shards[worker]}, settings(scheme, 4))
    assert list(together.batch(step)[worker]) == list(alone.batch(step)[0])
    assert set(alone.batch(step)[0]) <= set(shards[worker])


def test_random_sampling_is_uniform_and_independent():
    draws = stream("random", 5, 100, 100)
    for other in (np.roll(draws, 1), stream("random", 5, 100, 100, worker=1)):
        assert stats.chisquare(np.bincount(5 * draws + other, minlength=25)).pvalue > 0.001


def test_reshuffling_draws_every_order_equally_often():
    _, counts = np.unique(
        stream("reshuffle", 4, 400, 60).reshape(-1, 4), axis=0, return_counts=True
    )
    assert len(counts) == 24
    assert stats.chisquare(counts).pvalue > 0.001


def test_forward_seeds_never_collide_in_the_32_bits_that_torch_reads():
    seeds = randomness.seeds(0, randomness.Purpose.FORWARD, 0, 500_000)
    assert len({seed % 2**32 for seed in seeds}) == len(seeds)
