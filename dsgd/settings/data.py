"""Which examples there are, who holds them, and in what order they are drawn."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from dsgd.catalog import GENERATED
from dsgd.errors import InputError
from dsgd.lookup import Source
from dsgd.settings import rules
from dsgd.settings.rules import Rule
from dsgd.settings.section import Section, setting

BY_CLASS = {"dirichlet": "alpha", "dirichlet_equal": "alpha", "shards": "shards_per_worker"}
"""The partitions that need class labels, each with the key that sets its skew."""


def _alpha(value: Any) -> float:
    if not 1e-6 <= (alpha := rules.number().clean(value)) <= 1e12:
        raise rules.Mismatch
    return alpha


def _collate(value: Any) -> Source:
    """Objects that can be called are welcome too: libraries' collators are such."""
    return value if callable(value) else rules.source("data.collate").clean(value)


def _order(value: Any) -> tuple[int, ...] | str:
    if isinstance(value, str | PathLike):
        return rules.PATH.clean(value)
    value = value.tolist() if hasattr(value, "tolist") else value
    return rules.list_of(rules.whole(0)).clean(list(value) if isinstance(value, range) else value)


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
    augment: tuple[str, ...] = setting(
        (),
        rules.list_of(rules.one_of("crop", "flip")),
        "Of training images: `crop` (shift by up to an eighth, 4 pixels of 32) and `flip`.",
    )
    lazy: bool | str = setting(
        "auto",
        rules.auto_or(rules.FLAG),
        "Read a Dataset or an image folder batch by batch. `auto`: if it is too large for "
        "memory, draws random numbers or has a `collate`.",
    )
    collate: Source | None = setting(
        None,
        rules.optional(Rule("pad, or a function of a list of items", _collate, is_text=True)),
        "Makes one worker's batch from a Dataset's items: `pad`, or a function of your own.",
    )
    partition: str = setting(
        "iid",
        rules.one_of("iid", "contiguous", *BY_CLASS),
        "Shards are random (`iid`), cut in stored order (`contiguous`), or skewed by class: "
        "`dirichlet`, `dirichlet_equal` (of equal size) or `shards`.",
    )
    alpha: float = setting(
        0.5,
        Rule("a number from 1e-6 to 1e12", _alpha),
        "Of the Dirichlet partitions. At 0.01 a worker has about one class; 100 is nearly iid.",
    )
    shards_per_worker: int = setting(
        2, rules.whole(1), "Of `shards`: the runs of examples, sorted by class, that a worker gets."
    )
    label_noise: float = setting(
        0.0,
        rules.number(below=1),
        "This share of the training labels is changed to another class, at random.",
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

    @property
    def folder(self) -> Path:
        return Path(self.root or Path.home() / ".cache" / "dsgd")

    def idle_keys(self) -> list[str]:
        """Those that were changed, and that this partition does not read."""
        idle = sorted(set(BY_CLASS.values()) - {BY_CLASS.get(self.partition)})
        return [key for key in idle if getattr(self, key) != getattr(DataSettings(), key)]

    def check(self) -> None:
        if self.train_size and self.per_class:
            raise InputError("data.per_class: it and data.train_size each set the size. Keep one.")
        if self.collate and self.lazy is False:
            raise InputError("data.lazy: with false, data.collate would see no batch. Use auto.")
        if len(set(self.augment)) < len(self.augment):
            raise InputError(f"data.augment: {list(self.augment)} repeats an entry. Give it once.")
        if self.drop_last and self.batches != "stream":
            raise InputError("data.drop_last: fixed batches are always full. Keep one of the two.")
        if self.name in GENERATED and "repeats" in self.args:
            raise InputError("data.args.repeats: set workers, and independent=true.")
        for key in ("train_size", "val_fraction") if self.name in GENERATED else ():
            if getattr(self, key):
                raise InputError(f"data.{key}: {self.name} is generated. Size it in data.args.")
