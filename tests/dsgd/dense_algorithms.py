"""Each algorithm as its paper writes it, on dense matrices and a plain module."""

import itertools
import math
from copy import deepcopy

import numpy as np
import torch
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from dsgd.randomness import Purpose, hashed
from tests.reference import batches_of, problem_of


def dense_weights(*layers):
    """[workers, weights] after the last step, in the order of the module's parameters."""
    problem = problem_of(*layers)
    settings, module = problem.experiment, deepcopy(problem.network.module).train()
    weights = parameters_to_vector(module.parameters()).detach().repeat(settings.workers, 1)
    rule, state = RULES[settings.algorithm.name], {}
    for step, batches in enumerate(batches_of(problem)):
        gradients = []
        for row, (x, y) in zip(weights, batches, strict=True):
            vector_to_parameters(row.clone(), module.parameters())
            parts = torch.autograd.grad(cross_entropy(module(x), y), list(module.parameters()))
            gradients.append(torch.cat([part.flatten() for part in parts]))
        averages = (step + 1) % (settings.algorithm.average_every or math.inf) == 0
        away = [not averages and is_absent(settings, step, k) for k in range(settings.workers)]
        rounds = [] if averages else rounds_of(problem, step, away)
        matrix = torch.eye(settings.workers).double()
        for one in [torch.full_like(matrix, 1 / settings.workers)] if averages else rounds:
            matrix = one @ matrix
        before, lr = {"weights": weights} | state, settings.optimizer.lr_at(step, settings.steps)
        context = {"rounds": rounds, "args": settings.algorithm.args}
        after = rule(weights, torch.stack(gradients), matrix, lr, **state, **context)
        for name, rows in after.items():
            old = before.get(name, STARTS.get(name, 0.0))
            after[name] = torch.where(torch.tensor(away)[:, None], old, rows)
        weights, state = after.pop("weights"), after
        if averages:
            weights = weights.mean(0).expand_as(weights)
    return weights


def flat(parameters):
    return torch.cat([rows.flatten(1) for rows in parameters.values()], 1)


def is_absent(settings, step, worker):
    draw = hashed(settings.seed, Purpose.ABSENCE, step, worker)[0]
    return bool(draw / 2**64 < settings.faults.absence)


def rounds_of(problem, step, away):
    settings, matrices = problem.experiment, []
    gossips_before, rest = divmod(step + 1, settings.algorithm.local_steps)
    for number in range(0 if rest else settings.algorithm.rounds):
        matrix = problem.topology.dense((gossips_before - 1) * settings.algorithm.rounds + number)
        for i, j in itertools.permutations(range(settings.workers), 2):
            draw = hashed(settings.seed, Purpose.LINK_LOSS, step, number, *sorted((i, j)))[0]
            if away[i] or away[j] or draw / 2**64 < settings.faults.link_loss:
                matrix[j, j], matrix[i, j] = matrix[j, j] + matrix[i, j], 0
        matrices.append(torch.tensor(matrix))
    return matrices


def awc(x, g, p, lr, **_):
    return {"weights": p @ x - lr * g}


def atc(x, g, p, lr, **_):
    return {"weights": p @ (x - lr * g)}


def gradient_tracking(x, g, p, lr, mixed=0.0, last=0.0, **_):
    y = mixed + g - last
    return {"weights": p @ (x - lr * y), "mixed": p @ y, "last": g}


def exact_diffusion(x, g, p, lr, adapted=None, **_):
    """Adapt, correct, combine: for one matrix and a constant rate."""
    psi = x - lr * g
    phi = psi if adapted is None else psi + x - adapted
    return {"weights": (phi + p @ phi) / 2, "adapted": psi}


def quasi_global_momentum(x, g, p, lr, args, buffer=0.0, **_):
    beta = args.get("momentum", 0.9)
    moved = p @ (x - lr * (beta * buffer + g))
    return {"weights": moved, "buffer": beta * buffer + (1 - beta) * (x - moved) / lr}


def gradient_push(z, g, p, lr, mass=None, **_):
    mass = torch.ones(len(z), 1).double() if mass is None else mass
    return {"weights": p @ (z * mass - lr * g) / (p @ mass), "mass": p @ mass}


def choco(x, g, p, lr, args, rounds, public=None, **_):
    public, x = x if public is None else public, x - lr * g
    for matrix in rounds:
        public = public + torch.tensor(
            np.stack([compress(row, args) for row in (x - public).numpy()])
        )
        x = x + args["gamma"] * (matrix @ public - public)
    return {"weights": x, "public": public}


def compress(row, args):
    if "fraction" in args:
        largest = np.argsort(-abs(row))[: math.ceil(args["fraction"] * len(row))]
        return np.where(np.isin(np.arange(len(row)), largest), row, 0)
    buckets = [row[start : start + 256] for start in range(0, len(row), 256)]
    if args["bits"] == 1:
        return np.concatenate([np.where(b < 0, -1, 1) * abs(b).mean() for b in buckets])
    gaps = [abs(b).max() / (2 ** (args["bits"] - 1) - 1) or 1 for b in buckets]
    return np.concatenate([gap * np.round(b / gap) for b, gap in zip(buckets, gaps, strict=True)])


STARTS = {"mass": 1.0}
RULES = {
    rule.__name__: rule
    for rule in (
        *(awc, atc, gradient_tracking, exact_diffusion),
        *(quasi_global_momentum, gradient_push, choco),
    )
}
