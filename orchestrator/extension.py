"""The settings of a run that gets another length, which leave its steps so far as they were."""

import logging
from typing import Any

from dsgd import Experiment, InputError
from dsgd.checkpoints.checkpoint import Checkpoint
from dsgd.control.pilot import pilot_steps

log = logging.getLogger(__name__)


def extended(experiment: Experiment, earlier_steps: int, start: Checkpoint | None) -> Experiment:
    """Stored times are steps already, except that step 1 is written as a share of the run."""
    if experiment.steps == earlier_steps:
        return experiment
    reached = (start and start.state["step"]) or earlier_steps
    if experiment.steps < reached:
        raise InputError(f"steps: the run cannot end before step {reached:,}. Use that or more.")
    optimizer, control = experiment.optimizer, experiment.control

    def kept(time: float | None) -> float | None:
        return time * earlier_steps / experiment.steps if time and time <= 1 else time

    changes: dict[str, Any] = {
        "optimizer.warmup": kept(optimizer.warmup),
        "optimizer.milestones": list(map(kept, optimizer.milestones)),
        "control.t_gamma": kept(control.t_gamma),
        "control.until": kept(control.until),
    }
    if optimizer.schedule == "cosine":
        changes["optimizer.cosine_steps"] = optimizer.cosine_steps or max(earlier_steps, 2)
        if experiment.steps > changes["optimizer.cosine_steps"]:
            log.warning("The cosine keeps its length, so new steps have its last, very low rate.")
    pilot = pilot_steps(experiment.override({"steps": earlier_steps}))
    if start and 0 < pilot <= start.state["pilot_steps"]:  # a longer pilot would find other peaks
        targets = start.state["cohorts"]["targets"]
        changes |= {"control.peak_fraction": None, "control.gamma": targets}
    return experiment.override(changes)
