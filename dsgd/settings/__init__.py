"""The settings of an experiment: frozen dataclasses that check themselves, without torch."""

from dsgd.settings.control import ControlSettings
from dsgd.settings.experiment import Experiment
from dsgd.settings.optimizer import OptimizerSettings
from dsgd.settings.sections import (
    AlgorithmSettings,
    ClusterSettings,
    DataSettings,
    EvalSettings,
    ModelSettings,
    TopologySettings,
    TrackingSettings,
)
from dsgd.settings.stability import StabilitySettings

__all__ = [
    "AlgorithmSettings",
    "ClusterSettings",
    "ControlSettings",
    "DataSettings",
    "EvalSettings",
    "Experiment",
    "ModelSettings",
    "OptimizerSettings",
    "StabilitySettings",
    "TopologySettings",
    "TrackingSettings",
]
