"""Checking, before a run, that its control can work and will apply."""

import logging

from dsgd import lookup
from dsgd.errors import InputError
from dsgd.settings import ControlSettings, Experiment
from dsgd.topology import Topology, spectral_gap

log = logging.getLogger(__name__)

LEAST_GAP = 1e-12
"""Below this, a spectral gap is rounding."""


def check_control(experiment: Experiment, topology: Topology) -> None:
    control = experiment.control
    if control.is_on:
        _check_rounds_help(experiment, topology)
    if not control.is_on:
        if control != ControlSettings():
            log.warning("control.t_gamma is null, so the other control settings have no effect.")
    elif not control.window(experiment.steps):
        log.warning(
            "No step lies after control.t_gamma and up to control.until or the end, so none is "
            "controlled. A time up to 1 is a share of the run."
        )
    elif isinstance(control.gamma, tuple) and not _has_target(experiment, control.gamma):
        if control.outside == "gossip":
            log.warning("control.gamma is null in each phase of the window, so none is controlled.")
    elif spectral_gap(topology) < LEAST_GAP:
        raise InputError(
            f"control.t_gamma: the topology {lookup.describe(experiment.topology.name)} cannot "
            "mix (its spectral gap is 0), so no number of rounds brings the workers together. "
            "Use a connected graph, or control.t_gamma=null."
        )
    elif (control.peak_fraction or 0) > 1:
        log.warning("control.peak_fraction is above 1, the whole peak. For 25%, write 0.25.")


def _check_rounds_help(experiment: Experiment, topology: Topology) -> None:
    control, faults = experiment.control, experiment.faults
    if not topology.is_balanced or (faults.active and not topology.is_symmetric):
        raise InputError(
            "control.t_gamma: extra rounds keep the workers' mean only if each is doubly "
            "stochastic, and on this directed graph they are not. Use algorithm.rounds."
        )
    if faults.absence and control.rounds is None:
        raise InputError(
            "faults.absence: no number of rounds reaches an absent worker, so control cannot keep "
            "to a target. Set control.rounds, a fixed number of them."
        )
    if faults.link_loss and control.distance == "local":
        raise InputError(
            "control.distance: the local estimate needs the spectral gap of the rounds, which "
            "faults.link_loss makes random. Use exact."
        )


def _has_target(experiment: Experiment, targets: tuple[float | None, ...]) -> bool:
    window, steps = experiment.control.window(experiment.steps), experiment.steps
    first, last = (experiment.optimizer.phase_at(t - 1, steps) for t in (window[0], window[-1]))
    return any(targets[first : last + 1])
