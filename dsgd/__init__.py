"""Decentralized SGD in one process: `train(Experiment(...))`. Needs neither Ray nor MLflow."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dsgd.errors import InputError
from dsgd.settings import Experiment

if TYPE_CHECKING:
    from dsgd.training.events import Result
    from dsgd.training.loop import train

__all__ = ["Experiment", "InputError", "Result", "train"]


def __getattr__(name: str) -> Any:
    # Importing torch takes seconds, which `--help` and config errors should not pay.
    if name in __all__:
        return getattr(import_module("dsgd.training.loop"), name)
    raise AttributeError(f"module 'dsgd' has no attribute {name!r}")
