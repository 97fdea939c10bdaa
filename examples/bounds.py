"""Least squares in the setting that Zhu et al. 2022 analyse, with their Corollary 2 beside it.

python examples/bounds.py
"""

import torch
from torch import nn
from torch.utils.data import Subset, TensorDataset, random_split

from dsgd import Experiment, train


def data() -> list[Subset]:
    """Ten features, and ten training examples for each of 16 workers."""
    x = torch.randn(1160, 10)
    y = x @ torch.randn(10) / 10**0.5 + torch.randn(1160) / 2
    return random_split(TensorDataset(x, y), [160, 1000])


def model() -> nn.Module:
    layers = nn.Sequential(nn.Linear(10, 1, bias=False))
    nn.init.zeros_(layers[0].get_parameter("weight"))
    return layers


def main(twins: int = 300) -> None:
    experiment = Experiment.from_dict(
        {
            "model": model,
            "data": {"name": data, "sampling": "random", "normalize": False},
            "steps": 200,
            "batch_size": 1,
            "optimizer": {"lr": 0.005, "schedule": "constant"},
            "stability": {"twins": twins, "bounds": True},
            "eval.every": 20,
        }
    )
    print("| topology | ε² | ε_c² | s | Corollary 2 ÷ ε² | correlation of workers |")
    print("|---" * 6 + "|")
    for topology in ("complete", "exponential", "grid", "ring"):
        found = train(experiment.override({"topology": topology})).metrics
        measured = found["stability/distributed"]
        print(
            f"| {topology} | {measured:.3g} | {found['stability/consensus']:.3g} "
            f"| {found['theory/s']:.3g} | {found['theory/corollary2'] / measured:.2f} "
            f"| {found['theory/correlation']:.2f} |"
        )


if __name__ == "__main__":
    main()
