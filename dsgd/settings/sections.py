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


@dataclass(frozen=True, kw_only=True)
class DataSettings(Section):
    prefix = "data."
    name: Source = setting(
        "digits",
        rules.source("data"),
        "A built-in set, an `.npz`, an image folder, or a function giving (train, val) Datasets.",
    )
    args: dict[str, Any] = setting({}, rules.mapping(), "Arguments of the reader or function.")
    root: str | None = setting(
        None,
        rules.optional(rules.PATH),
        "Where built-in sets are read from or downloaded to. Null: `~/.cache/dsgd`.",
    )
    seed: int | None = setting(
        None,
        rules.optional(rules.SEED),
        "Fixes which examples are in each split and evaluated. Null: `seed`.",
    )
    val_fraction: float | None = setting(
        None,
        rules.optional(rules.number(positive=True, below=1)),
        "Validate on this share of the training set. The held-out set is then `test/*`.",
    )
    train_size: int | None = setting(
        None, rules.optional(rules.whole(1)), "Train on a random subset of this many examples."
    )
    normalize: bool = setting(
        True, rules.FLAG, "Standardize the inputs. If false, values are used as stored."
    )
    partition: str = setting(
        "iid",
        rules.one_of("iid", "contiguous"),
        "Shards are random (`iid`) or cut in stored order (`contiguous`).",
    )
    sampling: str = setting(
        "reshuffle",
        rules.one_of("reshuffle", "incremental", "random"),
        "A new order each epoch (`reshuffle`), one fixed order (`incremental`), "
        "or draws with replacement (`random`).",
    )


@dataclass(frozen=True, kw_only=True)
class TopologySettings(Section):
    prefix = "topology."
    name: Source = setting(
        "ring", rules.source("topology"), "A built-in graph, or a function giving a networkx graph."
    )
    args: dict[str, Any] = setting(
        {}, rules.mapping(), "Its arguments. It also gets `workers` and `seed` if it names them."
    )


@dataclass(frozen=True, kw_only=True)
class AlgorithmSettings(Section):
    prefix = "algorithm."
    name: Source = setting(
        "awc", rules.source("algorithm"), "`awc`, `atc`, `allreduce`, or a class of your own."
    )
    args: dict[str, Any] = setting({}, rules.mapping(), "Its arguments.")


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
        rules.number(positive=True),
        "How long to wait for nodes, or for room on a busy cluster.",
    )
    dashboard: bool | Literal["auto"] = setting(
        "auto",
        rules.auto_or(rules.FLAG),
        "Whether an embedded cluster serves the Ray dashboard. `auto`: in sweeps.",
    )
