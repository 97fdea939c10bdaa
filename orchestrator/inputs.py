"""Checksums of what a run reads besides its settings, which it must find the same on resuming."""

import zlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch.utils.weak import WeakIdKeyDictionary

from dsgd import InputError
from dsgd.catalog import GENERATED
from dsgd.problem import Problem
from dsgd.stability.pairs import data_checksum

MEANINGS = {
    "data": "the examples are",
    "data.order": "the order of the examples is",
    "topology": "the graph is",
    "model": "its names, shapes or frozen weights are",
}
_OF_DATA = WeakIdKeyDictionary()
"""A sweep's runs share their examples."""


def input_checksums(problem: Problem) -> dict[str, int]:
    module, matrices = problem.network.module, problem.topology.matrices
    tensors = [*module.named_parameters(), *module.named_buffers()]
    shapes = repr([(name, [*tensor.shape]) for name, tensor in tensors]).encode()
    frozen = (p.detach().cpu().flatten().view(torch.uint8) for p in problem.network.frozen.values())
    links = ((m.indptr.astype(int), m.indices.astype(int), m.data.round(9)) for m in matrices)
    return {
        "data": _of_data(problem),
        "data.order": _crc(problem.pieces),
        "topology": _crc(array for arrays in links for array in arrays),
        "model": _crc(frozen, zlib.crc32(shapes)),
    }


def joined(checksums: Iterable[Mapping[str, int]]) -> dict[str, int]:
    """Of a sweep's distinct inputs."""
    found = list(checksums)
    return {key: _crc([sorted({one[key] for one in found})]) for key in MEANINGS}


def check_same_inputs(summary: Mapping[str, Any], now: Mapping[str, int]) -> None:
    for key, checksum in summary.get("inputs", {}).items():
        if now[key] != checksum:
            raise InputError(
                f"{key}: {MEANINGS[key]} not what it has trained with so far. "
                "Restore that, or start anew under another name."
            )


def _of_data(problem: Problem) -> int:
    """0 where the bits need not repeat: from a Dataset's own generator, or linear algebra."""
    splits, train = problem.splits, problem.splits["train"]
    wild = any(part.is_lazy and not part.inputs.reader.is_seedable for part in splits.values())
    if wild or problem.experiment.data.name in GENERATED:
        return 0
    if train not in _OF_DATA:
        _OF_DATA[train] = data_checksum(splits)
    return _OF_DATA[train]


def _crc(arrays: Iterable[Any], crc: int = 0) -> int:
    for array in arrays:
        crc = zlib.crc32(np.ascontiguousarray(array).data, crc)
    return crc
