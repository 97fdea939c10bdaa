"""The groups of settings that are plain lists of keys."""

from dataclasses import dataclass
from typing import Any, Literal

from dsgd.lookup import Source
from dsgd.settings import rules
from dsgd.settings.section import Section, setting

MAX_WORKERS = 4096


@dataclass(frozen=True, kw_only=True)
class ModelSettings(Section):
    prefix = "model."
    name: Source = setting(
        "mlp", rules.source("model"), "A built-in model, or a function that builds an `nn.Module`."
    )
    args: dict[str, Any] = setting(
        {},
        rules.mapping(),
        "Its arguments. It also gets `input_shape` and `classes` if it names them.",
    )
    start: str = setting(
        "same",
        rules.one_of("same", "different", "zeros"),
        "Workers start from the `same` weights, from a `different` draw each, or from `zeros`.",
    )


@dataclass(frozen=True, kw_only=True)
class EvalSettings(Section):
    prefix = "eval."
    every: int | Literal["auto"] = setting(
        "auto",
        rules.auto_or(rules.whole(1)),
        "Steps between evaluations; the first and last step are always evaluated. `auto`: the "
        "smallest multiple of 50 that trains on 4× the examples evaluated.",
    )
    max_examples: int | None = setting(
        None,
        rules.optional(rules.whole(1)),
        "Evaluate on a fixed random subset of each split, of at most this size.",
    )
    workers: bool = setting(
        False,
        rules.FLAG,
        "Also score each worker's own model, and log the mean and the worst. "
        "That is one more evaluation for each worker.",
    )
    batch_norm: str = setting(
        "recomputed",
        rules.one_of("recomputed", "first_worker"),
        "The consensus model's BatchNorm statistics: `recomputed` for it, or the `first_worker`'s.",
    )
    batch_loss: bool = setting(
        False,
        rules.FLAG,
        "Also log `batches/loss`: the mean loss of the training steps since the last evaluation.",
    )
    example_losses: bool = setting(
        False,
        rules.FLAG,
        "At the end, write the evaluated training examples' losses to `examples.csv`.",
    )
    incoherence: bool = setting(
        False, rules.FLAG, "At the end, measure the incoherence of the losses (Ma & Zhou 2020)."
    )


@dataclass(frozen=True, kw_only=True)
class CheckpointSettings(Section):
    prefix = "checkpoints."
    every_seconds: float | Literal["auto"] | None = setting(
        "auto",
        rules.optional(rules.auto_or(rules.number())),
        "The time between checkpoints. `auto`: two minutes, or longer if saving would take over "
        "3% of the time. Null: none at all.",
    )


@dataclass(frozen=True, kw_only=True)
class TrackingSettings(Section):
    prefix = "tracking."
    experiment: str = setting(
        "dsgd", rules.text("a name of up to 250 characters", r".{1,250}"), "The MLflow experiment."
    )
    tags: dict[str, str] = setting({}, rules.mapping(rules.SCALAR), "Tags of the MLflow run.")


@dataclass(frozen=True, kw_only=True)
class ClusterSettings(Section):
    prefix = "cluster."
    address: str | None = setting(
        None,
        rules.optional(rules.text("host:port, auto or local", r"auto|local|[^/\s]+:\d{1,5}")),
        "A Ray head as `host:port`, `auto` (the running cluster) or `local` (an embedded one). "
        "Null: the running cluster if there is one, else an embedded one.",
    )
    actors: int | Literal["auto"] = setting(
        "auto",
        rules.auto_or(rules.whole(1)),
        "How many Ray actors hold the workers, from 1 to `workers`.",
    )
    cpus_per_actor: float | Literal["auto"] = setting(
        "auto", rules.auto_or(rules.RESERVATION), "The cores that each actor reserves."
    )
    gpus_per_actor: float | Literal["auto"] = setting(
        "auto",
        rules.auto_or(rules.SHARE),
        "The share of one GPU that each actor reserves. A number implies GPUs.",
    )
    nodes: int | None = setting(
        None,
        rules.optional(rules.whole(1)),
        "Wait until this many nodes have joined. Null: as many as `ray up` was told to start.",
    )
    wait_seconds: float = setting(
        900.0,
        rules.POSITIVE,
        "How long to wait for nodes, or for room on a busy cluster.",
    )
    retries: int = setting(
        3, rules.whole(0, 1000), "How often lost actors are replaced without any progress between."
    )
    hang_seconds: float = setting(
        300.0,
        rules.POSITIVE,
        "An actor counts as lost once it has not answered, or none has computed, for this long.",
    )
    dashboard: bool | Literal["auto"] = setting(
        "auto",
        rules.auto_or(rules.FLAG),
        "Whether an embedded cluster serves the Ray dashboard. `auto`: in sweeps.",
    )
