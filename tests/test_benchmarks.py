"""The baselines do the work that they are timed on."""

from copy import deepcopy

import numpy as np

from benchmarks import decent_dp_run, models, plain_loop
from tests.reference import assert_same, batches_of, problem_of, stacked, trained


def test_the_plain_loop_trains_what_dsgd_trains():
    settings = {"model": "lenet", "optimizer": {"lr": plain_loop.LR, "milestones": []}}
    problem = problem_of(settings)
    loop = plain_loop.PlainLoop(deepcopy(problem.network.module), problem.experiment.workers)
    for batches in batches_of(problem):
        loop.step(batches)
    assert_same(stacked(loop.models), trained(settings).worker_parameters())


def test_both_baselines_run(npz):
    data = npz(np.random.default_rng(0).integers(256, size=(256, 28, 28)), np.arange(256) % 10)
    for baseline in (plain_loop, decent_dp_run):
        assert baseline.steps_per_second(models.mlp, data, workers=2, steps=3) > 0


def test_the_plain_loop_with_our_rounds_trains_what_control_trains():
    settings = {"optimizer": {"lr": plain_loop.LR, "milestones": []}, "control.t_gamma": 0}
    problem, trainer = problem_of(settings), trained(settings)
    loop = plain_loop.PlainLoop(deepcopy(problem.network.module), problem.experiment.workers)
    for batches, step in zip(batches_of(problem), trainer.evaluate().controlled, strict=True):
        loop.step(batches)
        for _ in range(step.rounds):
            loop.mix()
    assert trainer.replicas.controller.tally.rounds > 0
    assert_same(stacked(loop.models), trainer.worker_parameters())


def test_the_plain_pairs_differ_by_their_replaced_example_alone(npz):
    images = np.random.default_rng(0).integers(256, size=(130, 28, 28))
    images[2] = images[0]  # so the first pair replaces an example with its copy
    distances, _ = plain_loop.pair_distances(models.mlp, npz(images, np.zeros(130, int)), 2, 3, 2)
    assert distances[0] == 0 < distances[1]
