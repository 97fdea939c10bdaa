"""Refusing a model that is too large while it is built, before its weights are written."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from dsgd.errors import InputError
from dsgd.machine import check_room

COPIES = 3
"""The trial step holds at least the model, a stand-in, and that one's noise or frozen copy."""
WAY_OUT = "Use a smaller model, such as with a lower model.args.hidden."


@contextmanager
def size_checked() -> Iterator[None]:
    """A layer registers its parameters while they are empty, and so take no memory yet."""
    seen, total = set[int](), 0

    def count(layer: nn.Module, name: str, parameter: nn.Parameter) -> None:
        nonlocal total
        is_dense = parameter.layout == torch.strided and not nn.parameter.is_lazy(parameter)
        if is_dense and parameter.data_ptr() not in seen:
            seen.add(parameter.data_ptr())
            total += parameter.nbytes * (not parameter.is_meta)
            check_room(COPIES * total, "model: trying it", WAY_OUT)

    try:
        with register_module_parameter_registration_hook(count):
            yield
    except RuntimeError as error:  # the kernel may refuse even an empty one
        if asked := re.search(r"tried to allocate (\d+) bytes", str(error)):
            check_room(COPIES * int(asked[1]), "model: trying it", WAY_OUT)
        if "overflow" in str(error):
            raise InputError(f"model: a layer is larger than any memory. {WAY_OUT}") from error
        raise
