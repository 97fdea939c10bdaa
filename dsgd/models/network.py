"""Any `nn.Module`, with the conventions that training relies on."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.utils import parametrize
from torch.nn.utils.parametrizations import _SpectralNorm
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.utils.weak import WeakIdKeyDictionary

from dsgd.errors import InputError

POWER_ITERATIONS = 30
_CLAIMED = WeakIdKeyDictionary()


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

    @property
    def frozen(self) -> dict[str, nn.Parameter]:
        return {name: p for name, p in self.module.named_parameters() if not p.requires_grad}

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

    def refresh_spectral_norms(self) -> None:
        """Find the singular vectors of the current weights; a mean of the workers' is not them."""
        for layer in self.module.modules():
            steps: list[Callable[[], object]] = [
                partial(hook.compute_weight, layer, do_power_iteration=True)
                for hook in layer._forward_pre_hooks.values()
                if isinstance(hook, SpectralNorm)
            ]
            if any(isinstance(part, _SpectralNorm) for part in layer.children()):
                steps.append(layer.train())  # a parametrization iterates when called in training
            for step in steps * POWER_ITERATIONS:
                step()

    @contextmanager
    def stand_ins(self, noise: float = 0.0, dtype: torch.dtype | None = None) -> Iterator[None]:
        """Let trial passes run on copies of the module's tensors, and leave no trace.

        `noise` moves the parameters off special values, such as zeros, that would hide a fault.
        """
        generator = torch.Generator().manual_seed(0)
        saved: list[tuple[Any, str, Tensor, Tensor]] = []
        for layer in self.module.modules():
            for slots in (layer._parameters, layer._buffers):
                saved += [(slots, k, t, t.data) for k, t in slots.items() if t is not None]
        for _, _, tensor, data in saved:
            tensor.data = data.to(dtype if dtype and data.is_floating_point() else data, copy=True)
            if noise and isinstance(tensor, nn.Parameter) and data.is_floating_point():
                # A short pattern, repeated, costs far less than a draw for each weight.
                pattern = noise * torch.randn(1021, generator=generator)
                shift = pattern.repeat(data.numel() // 1021 + 1)[: data.numel()].view(data.shape)
                tensor.data.add_(shift * torch.where(data == 0, 0.1, data))
        try:
            yield
        finally:
            for slots, key, tensor, data in saved:
                tensor.data, slots[key] = data, tensor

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
        for name, buffer in self.module.named_buffers():
            if buffer.layout != torch.strided:
                raise InputError(f"model: the buffer {name} is sparse. Store it with .to_dense().")
        for name, parameter in self.trainable.items():
            if parameter in _CLAIMED:
                raise InputError(
                    f"model: {name} belongs to an earlier run, which has changed it. Build a new "
                    "module in the function, or return copy.deepcopy(module)."
                )
            if parameter.is_complex():
                raise InputError(
                    f"model: {name} is complex. Store it as a real tensor with a last dimension "
                    "of 2, and use torch.view_as_complex in forward."
                )

    def claim(self) -> None:
        """Training changes the module in place, so no later run may start from it unawares."""
        _CLAIMED.update((parameter, True) for parameter in self.trainable.values())

    def __reduce__(self) -> tuple[Any, ...]:
        # The built module travels, so that other nodes need none of the files it was built from.
        # torch refuses to pickle two kinds of module; those are built again.
        if any(
            parametrize.is_parametrized(layer) or isinstance(layer, torch.jit.ScriptModule)
            for layer in self.module.modules()
        ):
            return _rebuilt, (self._build, self.state())
        return Network, (self._build, self.module)


def has_hooks(module: nn.Module) -> bool:
    slots = (item for layer in module.modules() for item in vars(layer).items())
    return any(hooks for name, hooks in slots if name.endswith("_hooks"))


def _rebuilt(build: Callable[[], nn.Module], state: dict[str, Tensor]) -> Network:
    network = Network(build)
    network.loaded({name: tensor.clone() for name, tensor in state.items()})
    return network
