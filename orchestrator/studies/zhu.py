"""The protocol of Zhu et al. 2022: as their text states it, or as their code runs it."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from dsgd import Experiment, lookup
from dsgd.settings.experiment import merged
from orchestrator.studies.definitions import by_source
from tune_spaces import SearchSpace
from tune_spaces.dimensions import Dimension
from tune_spaces.variants import Variant, leaf_keys

STUDIES = by_source()["Zhu et al. 2022"]
PROTOCOLS: dict[str, dict[str, str]] = {
    "text": {"data.sampling": "random_shared"},
    "code": {"model.start": "different", "eval.batch_norm": "first_worker"},
}
GRAPH = "topology.name"
CELL_KEYS = ("model.name", "data.name", "workers")
"""The rate, the length and parts of the protocol follow from these."""


def with_its_graphs(space: SearchSpace, protocol: str) -> SearchSpace:
    """The theory needs a symmetric matrix, and the code's exponential one is not."""

    def symmetric(name: Any) -> Any:
        return "exponential_undirected" if name == "exponential" else name

    def graphs(dimensions: Mapping[str, Dimension]) -> dict[str, Dimension]:
        if not (own := dimensions.get(GRAPH)):
            return dict(dimensions)
        names = dict.fromkeys(map(symmetric, own.values))
        return {**dimensions, GRAPH: replace(own, values=tuple(names))}

    if protocol == "code":
        return space
    fixed = (space.base.get("topology") or {}).get("name")
    return replace(
        space,
        base=merged(space.base, {GRAPH: symmetric(fixed)} if fixed else {}),
        space=graphs(space.space),
        variants={k: replace(v, space=graphs(v.space)) for k, v in space.variants.items()},
    )


def completed(space: SearchSpace, protocol: str) -> SearchSpace:
    """With what follows from the model, the data and the workers, unless it is already set.

    Where those vary, each of their combinations becomes a variant.
    """
    varied = {key: space.space[key].values for key in CELL_KEYS if key in space.space}
    given, cells = set(leaf_keys(space.base)), {}
    for values in product(*varied.values()):
        cell = dict(zip(varied, values, strict=True))
        implied = _implied(Experiment.from_dict(space.base, cell), protocol)
        settings = merged(cell, {key: v for key, v in implied.items() if key not in given})
        cells[cell_name(cell)[:60]] = Variant(settings, {})
    if not varied:
        return replace(space, base=merged(space.base, settings))
    rest = {key: dimension for key, dimension in space.space.items() if key not in varied}
    return replace(space, space=rest, variants=cells, compare=tuple(rest))


def cell_name(cell: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{value} workers" if key == "workers" else Path(lookup.describe(value)).name
        for key, value in cell.items()
    )


def _implied(experiment: Experiment, protocol: str) -> dict[str, Any]:
    model, data = experiment.model.name, experiment.data.name
    steps = 6000 if "cifar10" in str(data) and data != "cifar100" else 10_000
    implied = {
        "optimizer.lr": 0.4 * experiment.workers / 64,
        "steps": 20_000 if (model, data) == ("vgg11", "tiny_imagenet") else steps,
    }
    if protocol == "code":
        implied["data.drop_last"] = data != "cifar100" and experiment.data.batches == "stream"
        implied |= {"model.args.pretrained": True} if model == "resnet18" else {}
    return implied
