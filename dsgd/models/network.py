"""Any `nn.Module`, with the conventions that training relies on."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.utils import parametrize

from dsgd.errors import InputError


class Network:
    """A module, and the function that builds another like it."""

    def __init__(self, build: Callable[[], nn.Module], module: nn.Module | None = None) -> None:
        self._build = build
        self.module = build() if module is None else module

    def __call__(self, inputs: Any) -> Any:
        """A dict or tuple is unpacked if `forward` has a parameter for each of its entries."""
        if isinstance(inputs, Mapping) and set(inputs) <= set(self._forward_parameters):
            return self.module(**inputs)
        if isinstance(inputs, tuple | list) and len(inputs) <= len(self._forward_parameters):
            return self.module(*inputs)
        return self.module(inputs)

    @cached_property
    def _forward_parameters(self) -> list[str]:
        parameters = inspect.signature(self.module.forward).parameters.values()
        return [item.name for item in parameters if item.kind is not item.VAR_KEYWORD]

    @property
    def trainable(self) -> dict[str, nn.Parameter]:
        """Tied parameters appear once, and frozen ones not at all."""
        return {name: p for name, p in self.module.named_parameters() if p.requires_grad}

    def start_training(self) -> None:
        """Training mode, except for frozen BatchNorm layers, which keep their statistics."""
        self.module.train()
        for layer in self.module.modules():
            if isinstance(layer, _BatchNorm) and layer.affine and layer.track_running_stats:
                layer.training &= any(p.requires_grad for p in layer.parameters())

    def live_batch_norms(self) -> list[_BatchNorm]:
        """The BatchNorm layers that gather statistics in training."""
        self.start_training()
        layers = [layer for layer in self.module.modules() if isinstance(layer, _BatchNorm)]
        return [layer for layer in layers if layer.training and layer.track_running_stats]

    @contextmanager
    def preserved_buffers(self) -> Iterator[None]:
        """Let a trial pass run in training mode without leaving a trace in the statistics."""
        saved = {name: buffer.clone() for name, buffer in self.module.named_buffers()}
        try:
            yield
        finally:
            for name, buffer in saved.items():
                self.module.get_buffer(name).data = buffer

    def state(self) -> dict[str, Tensor]:
        """A copy of the `state_dict`'s tensors: contiguous, on the CPU, with tied ones apart."""
        return {
            name: value.to("cpu", memory_format=torch.contiguous_format, copy=True)
            for name, value in self.module.state_dict().items()
            if isinstance(value, Tensor)
        }

    def loaded(self, state: Mapping[str, Tensor]) -> nn.Module:
        """The module for a user to keep: holding `state`, on the CPU and in eval mode."""
        for name, tensor in self.module.cpu().state_dict(keep_vars=True).items():
            if name in state:
                tensor.data = state[name]
        return self.module.eval()

    def check(self) -> None:
        if not self.trainable:
            raise InputError("model: it has no parameter to train. Unfreeze at least one.")
        for name, parameter in self.trainable.items():
            if parameter.is_complex():
                raise InputError(
                    f"model: {name} is complex. Store it as a real tensor with a last dimension "
                    "of 2, and use torch.view_as_complex in forward."
                )

    def __reduce__(self) -> tuple[Any, ...]:
        # The built module travels, so that other nodes need none of the files it was built from.
        # torch refuses to pickle two kinds of module; those are built again.
        if any(
            parametrize.is_parametrized(layer) or isinstance(layer, torch.jit.ScriptModule)
            for layer in self.module.modules()
        ):
            return _rebuilt, (self._build, self.state())
        return Network, (self._build, self.module)


def _rebuilt(build: Callable[[], nn.Module], state: dict[str, Tensor]) -> Network:
    network = Network(build)
    network.loaded({name: tensor.clone() for name, tensor in state.items()})
    return network
