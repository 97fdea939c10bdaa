"""The settings of an experiment: frozen dataclasses that check themselves, without torch."""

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

__all__ = [
    "AlgorithmSettings",
    "ClusterSettings",
    "DataSettings",
    "EvalSettings",
    "Experiment",
    "ModelSettings",
    "OptimizerSettings",
    "TopologySettings",
    "TrackingSettings",
]
