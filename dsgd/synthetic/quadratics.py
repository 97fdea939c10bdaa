"""The losses ½(θ − cᵢ)ᵀHᵢ(θ − cᵢ), stored as ½‖Aᵢθ − bᵢ‖² with Hᵢ = AᵢᵀAᵢ and bᵢ = Aᵢcᵢ."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from torch import nn

from dsgd.data.examples import Corpus, Examples
from dsgd.errors import InputError
from dsgd.settings import rules
from dsgd.synthetic.solvable import Instance, Solvable, check_size, repeated
from dsgd.theory.incoherence import Incoherence

LEAST_CURVATURE = 0.01
FLAT_CURVATURE = 0.25
"""The least one that is not 0, in a loss of low rank."""


class Quadratic(Solvable):
    metric = "solution/distance_sq"

    def __init__(self, input_shape: Sequence[int]) -> None:
        if len(input_shape) != 2:
            raise InputError("model: quadratics is the model of data=quadratics.")
        super().__init__(nn.Linear(input_shape[1], 1, bias=False), nn.Flatten())
        nn.init.zeros_(self.unknown)  # from here, the nearest minimizer stays the shortest one

    def error(self, solution: np.ndarray) -> float:
        return float(np.square(self.unknown.numpy(force=True)[0] - solution).sum())

    def incoherence(self, inputs: np.ndarray, targets: np.ndarray) -> Incoherence:
        losses, batch, _, dimension = inputs.shape
        roots, sides = inputs.reshape(losses, -1, dimension), targets.reshape(losses, -1, 1)
        centres = np.linalg.pinv(roots) @ sides
        return Incoherence.of_quadratics(roots.mT @ roots / batch, centres[..., 0])


def data(
    repeats: int,
    losses: int = 16,
    dimension: int = 4,
    rank: int | None = None,
    spread: float = 1.0,
    hessians: ArrayLike | None = None,
    centres: ArrayLike | None = None,
) -> Corpus:
    """Random losses with L = 1, whose centres lie `spread` apart; or else the given ones."""
    if hessians is not None or centres is not None:
        return repeated([_given(hessians, centres)] * repeats)
    losses = rules.whole(1).apply("data.args.losses", losses)
    dimension = rules.whole(1).apply("data.args.dimension", dimension)
    rank = rules.optional(rules.whole(1, dimension)).apply("data.args.rank", rank) or dimension
    spread = rules.number().apply("data.args.spread", spread)
    check_size(2 * repeats * losses * rank * dimension)
    return repeated(_drawn(losses, dimension, rank, spread) for _ in range(repeats))


def _drawn(losses: int, dimension: int, rank: int, spread: float) -> Instance:
    """Each loss's least curvature is log-uniform, so that the losses differ in it."""
    shared, parts = np.random.standard_normal(dimension), []
    for _ in ("training", "held out"):
        axes = np.linalg.qr(np.random.standard_normal((losses, dimension, rank))).Q.mT
        least = LEAST_CURVATURE ** np.random.uniform(size=(losses, 1))
        least = least if rank == dimension else np.full_like(least, FLAT_CURVATURE)
        curvatures = np.random.uniform(least, 1, (losses, rank))
        curvatures[:, :1] = least
        roots = np.sqrt(curvatures / curvatures.max())[..., None] * axes
        centres = shared + spread * np.random.standard_normal((losses, dimension))
        parts.append(_examples(roots, centres))
    return parts[0], parts[1], _shortest_minimizer(parts[0])


def _given(hessians: ArrayLike | None, centres: ArrayLike | None) -> Instance:
    """Numbers stand for one-dimensional losses. The held-out set is the same losses."""
    try:
        points = np.array(centres, float).reshape(len(centres), -1)  # type: ignore[arg-type]
        matrices = np.array(hessians, float).reshape(*points.shape, points.shape[1])
        curvatures, axes = np.linalg.eigh(matrices)
    except (TypeError, ValueError) as error:
        raise InputError(
            "data.args: give hessians as [losses, d, d] and centres as [losses, d], or both as "
            "lists of numbers."
        ) from error
    if not np.allclose(matrices, matrices.mT) or curvatures.min() < -1e-12 * curvatures.max():
        raise InputError("data.args.hessians: each must be symmetric and positive semidefinite.")
    examples = _examples(np.sqrt(curvatures.clip(min=0))[..., None] * axes.mT, points)
    return examples, examples, _shortest_minimizer(examples)


def _examples(roots: np.ndarray, centres: np.ndarray) -> Examples:
    return Examples(roots, np.einsum("nij,nj->ni", roots, centres))


def _shortest_minimizer(examples: Examples) -> np.ndarray:
    return np.linalg.lstsq(np.concatenate(examples.inputs), examples.targets.ravel())[0]
