"""Decentralized SGD as the formulas state it, to judge every other path by."""

from copy import deepcopy

import numpy as np
import torch
from torch.nn.functional import cross_entropy
from torch.nn.utils import clip_grad_norm_

from dsgd import Experiment
from dsgd.data.sampling import Sampler
from dsgd.preparation import prepare
from dsgd.problem import CPU
from dsgd.training.loop import run_loop
from dsgd.training.trainer import Trainer
from tests import user_models

EXACT = {"precision": "float64", "workers": 5, "steps": 12, "batch_size": 8}
SMALL = {"data.train_size": 60, "eval.every": 4, "stability.twins": 4}
"""Twelve examples a worker, so that every twin parts from the base within two steps."""


def problem_of(*layers):
    return prepare(Experiment.from_dict(EXACT, *layers))


def trained(*layers):
    """A trainer that has taken all its steps."""
    problem = problem_of(*layers)
    trainer = Trainer(problem, CPU)
    trainer.advance(problem.experiment.steps)
    return trainer


def run(*layers):
    problem = problem_of(*layers)
    return run_loop(problem, Trainer(problem, CPU))


def scalar_problem(npz, z, held_out, *layers):
    """f(w; z) = ½(w − z)², from w = 0."""
    data = npz(np.ones(len(z)), z, x_test=np.ones(len(held_out)), y_test=held_out)
    return problem_of(
        {"data": {"name": data, "partition": "contiguous", "normalize": False}},
        {"model": user_models.zero_scalar, "loss": user_models.half_square},
        {"batch_size": 1, "eval.every": 1, "optimizer": {"lr": 0.5, "milestones": []}},
        *layers,
    )


def dense_reference(*layers):
    """A module and a torch optimizer for each worker, and a dense P. Shares only the inputs."""
    problem = problem_of(*layers)
    settings, rule = problem.experiment, problem.experiment.algorithm.name
    models = [deepcopy(problem.network.module).train() for _ in range(settings.workers)]
    optimizers = [torch_optimizer(model, settings.optimizer) for model in models]
    mixing = torch.tensor(problem.topology.dense())
    for step, batches in enumerate(batches_of(problem)):
        before = stacked(models)
        for model, optimizer, (x, y) in zip(models, optimizers, batches, strict=True):
            optimizer.zero_grad()
            cross_entropy(model(x), y).backward()
            if settings.optimizer.clip_norm:
                clip_grad_norm_(model.parameters(), settings.optimizer.clip_norm)
            optimizer.param_groups[0]["lr"] = settings.optimizer.lr_at(step, settings.steps)
            optimizer.step()
        for name, after in stacked(models).items():
            w, u = before[name], before[name] - after
            w = mix(mixing, w, u, rule)
            for model, row in zip(models, w, strict=True):
                model.get_parameter(name).data = row.clone()
    return stacked(models)


def mix(mixing, weights, update, rule):
    if rule == "awc":
        return torch.tensordot(mixing, weights, 1) - update
    return torch.tensordot(mixing, weights - update, 1)


def batches_of(problem):
    """For each step, each worker's (inputs, targets)."""
    settings, take = problem.experiment, problem.batches("train").take
    shards = dict(enumerate(problem.pieces))
    sampler = Sampler(shards, settings)
    return ([take(rows) for rows in sampler.batch(step)] for step in range(settings.steps))


def torch_optimizer(model, settings):
    common = {"lr": settings.lr, "weight_decay": settings.weight_decay}
    if settings.name == "sgd":
        extra = {"momentum": settings.momentum, "nesterov": settings.nesterov}
        return torch.optim.SGD(model.parameters(), **common, **extra)
    kind = torch.optim.Adam if settings.name == "adam" else torch.optim.AdamW
    return kind(model.parameters(), **common, betas=settings.betas, eps=settings.eps)


def stacked(models):
    names = [name for name, p in models[0].named_parameters() if p.requires_grad]
    return {name: torch.stack([m.get_parameter(name).detach() for m in models]) for name in names}


def untimed(history):
    return [{k: v for k, v in row.items() if not k.startswith("time/")} for row in history]


def assert_same(actual, expected, tolerance=1e-10):
    torch.testing.assert_close(actual, expected, rtol=0, atol=tolerance)
