"""The baselines do the work that they are timed on."""

from copy import deepcopy

import numpy as np
import pytest

from benchmarks import decent_dp_run, gpu, hosts, models, plain_loop
from tests.reference import assert_same, batches_of, problem_of, stacked, trained


@pytest.mark.parametrize("topology", plain_loop.LOOPS)
def test_the_plain_loop_trains_what_dsgd_trains(topology):
    settings = {"model": "lenet", "optimizer": {"lr": plain_loop.LR, "milestones": []}}
    problem = problem_of(settings := settings | {"topology": topology})
    loop = plain_loop.LOOPS[topology](deepcopy(problem.network.module), problem.experiment.workers)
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


def test_the_gpu_command_checks_and_times_on_the_cpu_too(capsys):
    checks = ["--checks", "attention and a GRU", "LeNet with twins"]
    gpu.main(["--device=cpu", *checks, "--models=cnn", "--workers=2", "--steps=1", "--repeats=1"])
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[0] for line in lines[:2]] == ["ok", "ok"]
    assert lines[-1].startswith("| cnn-2 | ")


def test_the_gpu_command_fails_if_the_paths_differ(monkeypatch):
    monkeypatch.setattr(gpu, "FAST", {"seed": 1})
    with pytest.raises(SystemExit, match="1"):
        gpu.main(["--device=cpu", "--checks", "LeNet with twins", "--models", "--workers=2"])


@pytest.mark.parametrize(("graph", "rows"), [("ring", 2), ("grid", 16), ("hypercube", 24)])
def test_the_cost_model_counts_the_rows_that_a_host_of_8_gpus_fetches(graph, rows):
    assert hosts.rows_fetched(graph, 64) == rows
    assert hosts.rows_fetched(graph, 8) == 0
