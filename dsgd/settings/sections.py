"""The groups of settings that are plain lists of keys."""

from dataclasses import dataclass
from os import PathLike
from typing import Any, Literal

from dsgd.catalog import GENERATED
from dsgd.errors import InputError
from dsgd.lookup import Source
from dsgd.settings import rules
from dsgd.settings.rules import Rule
from dsgd.settings.section import Section, setting

MAX_WORKERS = 4096


def _order(value: Any) -> tuple[int, ...] | str:
    if isinstance(value, str | PathLike):
        return rules.PATH.clean(value)
    value = value.tolist() if hasattr(value, "tolist") else value
    return rules.list_of(rules.whole(0)).clean(list(value) if isinstance(value, range) else value)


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
    classes: tuple[str, ...] = setting(
        (), rules.list_of(rules.SCALAR), "Keep only these classes, by label or name. Empty: all."
    )
    per_class: int | None = setting(
        None, rules.optional(rules.whole(1)), "Train on this many random examples of each class."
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
        rules.one_of("reshuffle", "incremental", "random", "random_shared"),
        "A new order each epoch (`reshuffle`), one fixed order (`incremental`), or draws with "
        "replacement: each worker's own (`random`), or the same positions in all shards of one "
        "size (`random_shared`).",
    )
    order: tuple[int, ...] | str | None = setting(
        None,
        rules.optional(Rule("a list of indices like [2, 0, 1], or a .npy file", _order)),
        "The order of `incremental`: of the training examples, or of each worker's examples or "
        "fixed batches. A list, or a `.npy` file.",
    )
    batches: str = setting(
        "stream",
        rules.one_of("stream", "fixed", "mixed", "single_class"),
        "`stream`: a batch is the next examples. Otherwise batches keep their members and are "
        "sampled whole: cut from the shard (`fixed`), with all classes in proportion (`mixed`), "
        "or with one class each (`single_class`).",
    )
    reshuffled_epochs: int = setting(
        0, rules.whole(0), "This many first epochs are reshuffled, whatever `sampling` is."
    )
    drop_last: bool = setting(
        False, rules.FLAG, "Skip the last batch of an epoch or an evaluation, if it is not full."
    )

    def check(self) -> None:
        if self.train_size and self.per_class:
            raise InputError("data.per_class: it and data.train_size each set the size. Keep one.")
        if self.drop_last and self.batches != "stream":
            raise InputError("data.drop_last: fixed batches are always full. Keep one of the two.")
        if self.name in GENERATED and "repeats" in self.args:
            raise InputError("data.args.repeats: set workers, and independent=true.")
        for key in ("train_size", "val_fraction") if self.name in GENERATED else ():
            if getattr(self, key):
                raise InputError(f"data.{key}: {self.name} is generated. Size it in data.args.")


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
