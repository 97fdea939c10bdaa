"""Finding the random generators that a Dataset keeps for itself."""

import gc
import pickle
import random
from functools import cache
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import torch

from dsgd.lookup import is_library

KINDS = np.random.Generator, np.random.RandomState, random.Random, torch.Generator
MAX_OBJECTS, MAX_ENTRIES = 20_000, 256
"""The nearest objects are searched, and a longer container is taken to hold examples."""

_is_library = cache(is_library)


def generators_in(*roots: Any) -> list[Any]:
    """Those in attributes at any depth, and in the closures and globals of the user's code."""
    queue, seen = [*roots], {*map(id, roots)}
    for value in queue:
        if len(queue) > MAX_OBJECTS:
            break
        new = {id(part): part for part in _parts(value) if id(part) not in seen}
        seen.update(new)
        queue += new.values()
    found = (value for value in queue if issubclass(type(value), KINDS))
    return [value for value in found if not isinstance(value, random.SystemRandom)]  # no state


def states(generators: list[Any]) -> list[bytes]:
    return [
        pickle.dumps(own.get_state().numpy() if isinstance(own, torch.Generator) else own)
        for own in generators
    ]


def _parts(value: Any) -> list[Any]:
    kind = type(value)  # `isinstance` would run the code of proxies
    if kind is FunctionType:
        names = () if _is_library(value.__code__.co_filename) else value.__code__.co_names
        return [value.__closure__, value.__defaults__, *map(value.__globals__.get, names)]
    is_long = kind in (list, tuple, dict, set) and len(value) > MAX_ENTRIES
    return [] if is_long or issubclass(kind, ModuleType) else gc.get_referents(value)
