"""The models of a cohort's workers: one row of a matrix each, and one module that visits them."""

from contextlib import nullcontext

import torch
from torch import Tensor

from dsgd.errors import InputError
from dsgd.models.network import Network
from dsgd.stacked import inference
from dsgd.training.rows import RowLayout


class Models:
    def __init__(
        self, network: Network, count: int, device: torch.device, is_stacked: bool
    ) -> None:
        self.network = network
        network.module.to(device)
        self.parameters = network.trainable
        by_taps = is_stacked and inference.suits(network.module)
        self.layout = RowLayout(self.parameters, by_taps)
        self.kernels = inference.FastInference() if by_taps else nullcontext()
        """For running the module as it is on such rows."""
        start = self.layout.pack(self.parameters, like=next(iter(self.parameters.values())).data)
        self.weights = start.repeat(count, 1)
        """[workers, weights]. Frozen parameters stay in the module, once."""
        self.buffers = {
            name: buffer.detach().expand(count, *buffer.shape).contiguous().clone()
            for name, buffer in network.module.named_buffers()
        }
        """BatchNorm statistics and the like, one row for each worker. They are never mixed."""
        owners = (name.rpartition(".") for name in self.buffers)
        layers = dict(network.module.named_modules())
        self._slots = [(layers[path], key) for path, _, key in owners]

    def bind(self, parameters: dict[str, Tensor], buffers: dict[str, Tensor]) -> None:
        """Point the module at other memory. Ties, hooks and closures follow, unlike in a copy."""
        for name, parameter in self.parameters.items():
            parameter.data = parameters[name]
        for (owner, key), name in zip(self._slots, self.buffers, strict=True):
            getattr(owner, key).data = buffers[name]

    def keep_assignments(self, parameters: dict[str, Tensor], buffers: dict[str, Tensor]) -> None:
        """Catch up with a forward pass that assigned a tensor instead of updating it in place."""
        now = [*self.parameters.values(), *(getattr(owner, key) for owner, key in self._slots)]
        for current, (name, row) in zip(now, (parameters | buffers).items(), strict=True):
            if current.data_ptr() != row.data_ptr():
                if current.numel() != row.numel():
                    raise InputError(f"model: {name} changes its size in training, and must not.")
                row.copy_(current.detach().reshape(row.shape))

    def take_gradients(self, out: dict[str, Tensor]) -> list[bool]:
        """Move the module's gradients to `out`. Returns which parameters had one."""
        used = [parameter.grad is not None for parameter in self.parameters.values()]
        for parameter, view in zip(self.parameters.values(), out.values(), strict=True):
            if parameter.grad is None:
                view.zero_()
            else:
                view.copy_(parameter.grad.to_dense())
                parameter.grad = None
        return used

    def buffers_of(self, rows: int | slice) -> dict[str, Tensor]:
        return {name: stacked[rows] for name, stacked in self.buffers.items()}
