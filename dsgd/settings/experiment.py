"""Everything that defines a run."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from dsgd.errors import InputError
from dsgd.lookup import Source
from dsgd.settings import rules
from dsgd.settings.communication import AlgorithmSettings, FaultSettings, NetworkSettings
from dsgd.settings.control import ControlSettings
from dsgd.settings.data import DataSettings
from dsgd.settings.optimizer import OptimizerSettings
from dsgd.settings.section import Section, section, setting
from dsgd.settings.sections import (
    MAX_WORKERS,
    CheckpointSettings,
    ClusterSettings,
    EvalSettings,
    ModelSettings,
    TrackingSettings,
)
from dsgd.settings.stability import StabilitySettings
from dsgd.settings.topology import TopologySettings

RUN_NAME = rules.text(
    'a folder name of up to 60 letters, digits, spaces and "_.,+=-"',
    r"(?!mlflow\.db)\w[\w .+=,-]{0,59}",
)


@dataclass(frozen=True, kw_only=True)
class Experiment(Section):
    """A run's settings. A group may be given as a dict, or by its name alone.

    `Experiment(workers=8, topology="ring", optimizer={"lr": 0.05})`
    """

    name: str | None = setting(
        None,
        rules.optional(RUN_NAME),
        "The run folder's name; generated if null. An existing folder is never overwritten.",
    )
    seed: int = setting(0, rules.SEED, "Fixes every random draw.")
    workers: int = setting(16, rules.whole(1, MAX_WORKERS), "Nodes of the graph, up to 4,096.")
    independent: bool = setting(
        False,
        rules.FLAG,
        "The workers are independent repeats: disconnected, and each scored on its own shard.",
    )
    steps: int = setting(500, rules.whole(1), "Updates that each worker makes.")
    batch_size: int = setting(32, rules.whole(1, 2**20), "Examples per worker and step.")
    device: str = setting(
        "auto",
        rules.one_of("auto", "cpu", "cuda", hint=" (choose GPUs with CUDA_VISIBLE_DEVICES)"),
        "`cpu`, `cuda`, or `auto`: GPUs if there are any.",
    )
    precision: str = setting(
        "float32",
        rules.one_of("float32", "float64", "bfloat16"),
        "`float32`, `float64`, or `bfloat16` (autocast; weights and gossip stay float32).",
    )
    fast_path: bool = setting(
        True, rules.FLAG, "Run workers stacked where the model allows. If false, one by one."
    )
    gpu_fast_path: bool = setting(
        False, rules.FLAG, "Stack workers on a GPU too, in one CUDA graph. No GPU has run this yet."
    )
    model: ModelSettings = section(ModelSettings)
    loss: Source = setting(
        "auto",
        rules.auto_or(rules.source("loss")),
        "`cross_entropy`, `mse`, `half_squares`, `amplitude`, a function "
        '`f(output, target, reduction="none")`, '
        "or `auto`: by the targets' type.",
    )
    metrics: dict[str, Source] = setting(
        {},
        rules.mapping(rules.source("metrics")),
        "More metrics, as `name: function(outputs, targets)`. Each sees a whole split at once.",
    )
    data: DataSettings = section(DataSettings)
    topology: TopologySettings = section(TopologySettings)
    algorithm: AlgorithmSettings = section(AlgorithmSettings)
    optimizer: OptimizerSettings = section(OptimizerSettings)
    faults: FaultSettings = section(FaultSettings)
    network: NetworkSettings = section(NetworkSettings)
    control: ControlSettings = section(ControlSettings)
    stability: StabilitySettings = section(StabilitySettings)
    eval: EvalSettings = section(EvalSettings)
    checkpoints: CheckpointSettings = section(CheckpointSettings)
    tracking: TrackingSettings = section(TrackingSettings)
    cluster: ClusterSettings = section(ClusterSettings)

    if TYPE_CHECKING:  # the fields' types say what they become, and they take more

        def __init__(self, **settings: Any) -> None: ...

    def check(self) -> None:
        if self.cluster.actors != "auto" and self.cluster.actors > self.workers:
            raise InputError(
                f"cluster.actors: {self.cluster.actors} actors cannot share {self.workers} "
                f"workers. Use at most {self.workers}, or raise workers."
            )
        if self.device == "cpu" and self.cluster.gpus_per_actor != "auto":
            raise InputError("cluster.gpus_per_actor: device=cpu uses no GPU. Keep one of them.")
        if "loss" in self.metrics:
            raise InputError("metrics.loss: that name is taken by the loss. Choose another.")
        self.control.check_against(self.steps, self.optimizer.phases)
        joint = {
            "stability.twins": self.stability.twins,
            "control.t_gamma": self.control.is_on,
            "algorithm.average_every": self.algorithm.average_every,
            "eval.example_losses": self.eval.example_losses,
            "topology": self.topology.name not in ("disconnected", TopologySettings().name),
        }
        if self.independent and (keys := [key for key, used in joint.items() if used]):
            raise InputError(
                f"{keys[0]}: it needs workers that train one model together, and with "
                "independent=true they do not. Keep one of them."
            )

    @property
    def data_seed(self) -> int:
        return self.seed if self.data.seed is None else self.data.seed

    @property
    def stability_seed(self) -> int:
        return self.seed if self.stability.seed is None else self.stability.seed

    @classmethod
    def from_dict(cls, *layers: Mapping[str, Any]) -> Self:
        """Read nested or dotted keys. Later layers win, key by key."""
        return cls.coerce(merged(*layers))

    @classmethod
    def of(cls, settings: "Experiment | Mapping[str, Any] | None") -> "Experiment":
        return settings if isinstance(settings, Experiment) else cls.from_dict(settings or {})

    def override(self, changes: Mapping[str, Any]) -> Self:
        """A copy with some keys changed: `experiment.override({"optimizer.lr": 0.3})`."""
        return self.from_dict(self.to_dict(), changes)


def merged(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """The layers as one nested mapping, unchecked."""
    tree: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            path = str(key).split(".", 2)
            if path[:2] != ["tracking", "tags"]:  # only a tag's own name may hold dots
                path = str(key).split(".")
            _assign(tree, path, value)
    return tree


def _assign(tree: dict[str, Any], path: list[str], value: Any) -> None:
    if isinstance(value, Section):
        value = value.to_dict()
    if len(path) == 1 and f"{path[0]}.name" in KEYS and not isinstance(value, Mapping | None):
        value = {"name": value}
    for part in reversed(path):
        value = {part: value}
    _merge(tree, value)


def _merge(tree: dict[str, Any], changes: Mapping[str, Any]) -> None:
    for key, value in changes.items():
        if isinstance(value, Mapping) and value:
            if not isinstance(tree.get(key), dict):
                tree[key] = {}
            _merge(tree[key], value)
        else:
            tree[key] = {} if isinstance(value, Mapping) else value


KEYS = {key: field.metadata["rule"] for key, field in Experiment.leaves()}
"""Each dotted key, with its rule."""
