"""The settings of an experiment: frozen dataclasses that check themselves, without torch."""

from dsgd.settings.communication import AlgorithmSettings, FaultSettings, NetworkSettings
from dsgd.settings.control import ControlSettings
from dsgd.settings.data import DataSettings
from dsgd.settings.experiment import Experiment
from dsgd.settings.optimizer import OptimizerSettings
from dsgd.settings.sections import (
    ClusterSettings,
    EvalSettings,
    ModelSettings,
    TrackingSettings,
)
from dsgd.settings.stability import StabilitySettings
from dsgd.settings.topology import TopologySettings

__all__ = [
    "AlgorithmSettings",
    "ClusterSettings",
    "ControlSettings",
    "DataSettings",
    "EvalSettings",
    "Experiment",
    "FaultSettings",
    "ModelSettings",
    "NetworkSettings",
    "OptimizerSettings",
    "StabilitySettings",
    "TopologySettings",
    "TrackingSettings",
]
