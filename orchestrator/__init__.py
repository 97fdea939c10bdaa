"""The command line, and tracked runs on Ray: `run(Experiment(...))`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from orchestrator.runs import Run, run

__all__ = ["Run", "run"]


def __getattr__(name: str) -> Any:
    if name in __all__:  # loaded on first use, so that the command line starts at once
        return getattr(import_module("orchestrator.runs"), name)
    raise AttributeError(f"module 'orchestrator' has no attribute {name!r}")
