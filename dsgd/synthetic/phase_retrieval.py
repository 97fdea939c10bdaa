"""Finding a complex x₀ from yᵢ = |aᵢᵀx₀| + noise. Complex vectors are stored as [2, d]."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from dsgd.data.examples import Corpus, Examples
from dsgd.errors import InputError
from dsgd.settings import rules
from dsgd.synthetic.solvable import Instance, Solvable, check_size, repeated
from dsgd.theory.incoherence import Incoherence


class PhaseRetrieval(Solvable):
    """Gives the real and imaginary part of aᵀx."""

    metric = "solution/error"

    def __init__(self, input_shape: Sequence[int], start: str = "spectral") -> None:
        if len(input_shape) != 2 or input_shape[0] != 2:
            raise InputError("model: phase_retrieval is the model of data=phase_retrieval.")
        # The first layer gives the four products of a part of a with a part of x.
        combine = nn.Linear(4, 2, bias=False).requires_grad_(False)
        combine.weight.copy_(torch.tensor([[1, 0, 0, -1], [0, 1, 1, 0]]))
        super().__init__(nn.Linear(input_shape[1], 2, bias=False), nn.Flatten(), combine)
        self._start = rules.one_of("spectral", "random").apply("model.args.start", start)

    def start_from(self, inputs: Tensor, targets: Tensor) -> None:
        """Along the top eigenvector of Σ conj(a)aᵀ/‖a‖² over the largest sixth of the y."""
        rows = torch.complex(*inputs[targets.topk(math.ceil(len(targets) / 6)).indices].unbind(1))
        rows = rows / rows.norm(dim=1, keepdim=True)
        if self._start == "random":
            direction = torch.randn_like(rows[0])
        elif len(rows) < rows.shape[1]:  # the smaller matrix has the same spectrum
            direction = rows.mH @ torch.linalg.eigh(rows @ rows.mH).eigenvectors[:, -1]
        else:
            direction = torch.linalg.eigh(rows.mH @ rows).eigenvectors[:, -1]
        start = direction / direction.norm() * targets.square().mean().sqrt()
        self.unknown.copy_(torch.view_as_real(start).T)

    def error(self, solution: np.ndarray) -> float:
        """Relative, at the best global phase."""
        found, truth = _complex(self.unknown.numpy(force=True)), _complex(solution)
        turned = truth * np.exp(1j * np.angle(np.vdot(truth, found)))
        return float(np.linalg.norm(found - turned) / np.linalg.norm(truth))

    def incoherence(self, inputs: np.ndarray, targets: np.ndarray) -> Incoherence:
        start = _complex(self.unknown.numpy(force=True))
        return Incoherence.of_phase_retrieval(_complex(inputs), targets, start)


def data(
    repeats: int, dimension: int = 128, measurements: int = 512, noise_variance: float = 0.0
) -> Corpus:
    """Entries are complex normal with unit variance. A quarter as many more are held out."""
    dimension = rules.whole(1).apply("data.args.dimension", dimension)
    measurements = rules.whole(1).apply("data.args.measurements", measurements)
    deviation = math.sqrt(rules.number().apply("data.args.noise_variance", noise_variance))
    check_size(repeats * measurements * dimension * 5 // 2)
    return repeated(_drawn(dimension, measurements, deviation) for _ in range(repeats))


def _drawn(dimension: int, measurements: int, deviation: float) -> Instance:
    truth, parts = torch.randn(2, dimension).double().numpy() / math.sqrt(2), []
    for count in (measurements, math.ceil(measurements / 4)):
        vectors = torch.randn(count, 2, dimension).div_(math.sqrt(2)).numpy()
        noise = deviation * torch.randn(count).double().numpy()  # drawn also at 0, for pairing
        parts.append(Examples(vectors, abs(_complex(vectors) @ _complex(truth)) + noise))
    return parts[0], parts[1], truth


def _complex(parts: np.ndarray) -> np.ndarray:
    return parts[..., 0, :].astype(float) + 1j * parts[..., 1, :]
