"""Making the module the consensus model: the workers' mean, with statistics of its own."""

from collections.abc import Callable

import torch
from torch import Tensor

from dsgd.models.network import Network
from dsgd.training.consensus import mean_row
from dsgd.training.exchange import Exchange
from dsgd.training.models import Models


def bind_consensus(
    models: Models, exchange: Exchange, calibrate: Callable[[], object] | None
) -> Tensor:
    """Returns the mean row. `calibrate` runs the module on this cohort's calibration batches.

    Without it, the module gets the first worker's buffers.
    """
    mean = mean_row(models.weights, exchange)
    row = mean.to(models.weights.dtype, copy=True)
    buffers = (_mean_buffers if calibrate else _first_buffers)(models, exchange)
    models.bind(models.layout.views(row), buffers)
    models.network.refresh_spectral_norms()
    if calibrate:
        _recompute_batch_norms(models.network, exchange, calibrate)
    models.network.module.eval()
    return mean


def _first_buffers(models: Models, exchange: Exchange) -> dict[str, Tensor]:
    own = {name: rows[0].cpu() for name, rows in models.buffers.items()}
    (first,) = exchange.gather([own] if exchange.rank == 0 else [])
    return {name: buffer.to(models.weights.device, copy=True) for name, buffer in first.items()}


def _mean_buffers(models: Models, exchange: Exchange) -> dict[str, Tensor]:
    buffers, workers = models.buffers, exchange.total_workers
    if not buffers:
        return {}
    sums = (
        rows.sum(0, dtype=torch.promote_types(rows.dtype, torch.float64))
        if rows.is_floating_point() or rows.is_complex()
        else rows.sum(0, dtype=torch.int64)
        for rows in buffers.values()
    )
    return {
        name: (total // workers if total.dtype == torch.int64 else total / workers).to(rows)
        for (name, rows), total in zip(buffers.items(), exchange.sum(*sums), strict=True)
    }


def _recompute_batch_norms(
    network: Network, exchange: Exchange, calibrate: Callable[[], object]
) -> None:
    """Averaged weights have activations of their own, which no worker's statistics describe."""
    layers = network.live_batch_norms()
    network.module.eval()
    if not layers:
        return
    momenta = [layer.momentum for layer in layers]
    for layer in layers:
        layer.reset_running_stats()
        layer.training, layer.momentum = True, None  # None: a plain average over the batches
    calibrate()
    for layer, momentum in zip(layers, momenta, strict=True):
        layer.training, layer.momentum = False, momentum

    statistics = [
        (layer.get_buffer(name), layer.get_buffer("num_batches_tracked"))
        for layer in layers
        for name in ("running_mean", "running_var")
    ]
    parts = [part for own, count in statistics for part in (own * count, count.clone())]
    totals = iter(exchange.sum(*parts))
    for (own, count), total, batches in zip(statistics, totals, totals, strict=True):
        count.copy_(batches)
        if batches:
            own.copy_(total / batches)
