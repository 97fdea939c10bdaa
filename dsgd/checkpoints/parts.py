"""A cohort's tensors as safetensors, by the parameters' names and in the module's shapes."""

from collections.abc import Iterator, Mapping

import safetensors.torch
import torch
from torch import Tensor

from dsgd.checkpoints.checkpoint import Part
from dsgd.errors import InputError
from dsgd.training.cohort import Cohort
from dsgd.training.rows import RowLayout

PART_BYTES = 2**26
"""A part holds as many workers as fit in this, and at least one."""


def parts_of(run: int, cohort: Cohort) -> list[Part]:
    workers, size = cohort.workers, sum(rows[0].nbytes for rows in cohort.tensors().values())
    count = max(1, PART_BYTES // size)
    return [Part(run, start, min(start + count, workers.stop)) for start in workers[::count]]


def packed(part: Part, tensors: Mapping[str, Tensor], cohort: Cohort) -> bytes:
    """`tensors` has a row for each of the cohort's workers, which include the part's."""
    rows = slice(part.start - cohort.workers.start, part.stop - cohort.workers.start)
    return safetensors.torch.save(
        {
            name: view[rows].to("cpu", memory_format=torch.contiguous_format, copy=True)
            for name, view in _named(tensors, cohort.models.layout)
        }
    )


def unpack(part: Part, content: bytes, cohort: Cohort) -> None:
    """Copy the rows of those workers that the cohort holds."""
    stored, layout, own = safetensors.torch.load(content), cohort.models.layout, cohort.workers
    start, stop = max(part.start, own.start), min(part.stop, own.stop)
    if start >= stop:
        return
    for key, rows in stored.items():
        name, split, _ = key.partition("|")
        if name.startswith("state/"):
            cohort.state(name.removeprefix("state/"), None if split else rows.shape[1], rows.dtype)
    for name, view in _named(cohort.tensors(), layout):
        target = view[start - own.start : stop - own.start]
        if name in stored and stored[name].shape[1:] == view.shape[1:]:
            target.copy_(stored.pop(name)[start - part.start : stop - part.start])
        elif name not in stored and name.startswith("state/"):  # this run had not asked for it yet
            target.zero_()
        else:
            raise _other_model(name)
    if stored:
        raise _other_model(min(stored))


def _named(tensors: Mapping[str, Tensor], layout: RowLayout) -> Iterator[tuple[str, Tensor]]:
    """Views. Whatever is shaped like the weights is split into the parameters."""
    for name, rows in tensors.items():
        if not name.startswith("buffers/") and rows.shape[1] == layout.width:
            yield from ((f"{name}|{key}", view) for key, view in layout.views(rows).items())
        else:
            yield name, torch.view_as_real(rows) if rows.is_complex() else rows


def _other_model(key: str) -> InputError:
    name = key.rpartition("|")[2].removeprefix("buffers/")
    return InputError(
        f"model: it differs from the checkpoint's in {name}. Restore its code, or start a new run."
    )
