"""The command line, and tracked runs and sweeps on Ray: `run(Experiment(...))`, `sweep(...)`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from orchestrator.reports import Report, report
    from orchestrator.resuming import resume
    from orchestrator.runs import Run, baseline, run
    from orchestrator.studies import Study, study
    from orchestrator.sweeps import sweep
    from orchestrator.sweeps.results import Sweep, Trial

__all__ = [
    "Report",
    "Run",
    "Study",
    "Sweep",
    "Trial",
    "baseline",
    "report",
    "resume",
    "run",
    "study",
    "sweep",
]
_MODULES = {
    "sweep": "sweeps",
    "Sweep": "sweeps.results",
    "Trial": "sweeps.results",
    "study": "studies",
    "Study": "studies",
    "resume": "resuming",
    "report": "reports",
    "Report": "reports",
}


def __getattr__(name: str) -> Any:
    if name in __all__:  # loaded on first use, so that the command line starts at once
        return getattr(import_module(f"orchestrator.{_MODULES.get(name, 'runs')}"), name)
    raise AttributeError(f"module 'orchestrator' has no attribute {name!r}")
