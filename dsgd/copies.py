"""Moving tensors between the host and a GPU."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """From pinned memory, the host need not wait for the GPU's queue."""
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


class SideCopies:
    """Copies on a stream of their own, while the GPU computes."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._stream = device, torch.cuda.Stream(device)

    def start_download(self, tensors: Sequence[Tensor]) -> Callable[[], list[np.ndarray]]:
        """What is returned waits for the copies alone, and not for kernels queued since."""
        self._stream.wait_stream(torch.cuda.current_stream(self._device))
        with torch.cuda.stream(self._stream):
            pinned = [tensor.to("cpu", non_blocking=True) for tensor in tensors]
        for tensor in tensors:
            tensor.record_stream(self._stream)
        done = self._stream.record_event()

        def arrays() -> list[np.ndarray]:
            done.synchronize()
            return [tensor.numpy() for tensor in pinned]

        return arrays

    def upload(self, tensor: Tensor) -> Tensor:
        current = torch.cuda.current_stream(self._device)
        with torch.cuda.stream(self._stream):
            copy = to_device(tensor, self._device)
        current.wait_stream(self._stream)
        copy.record_stream(current)
        return copy
