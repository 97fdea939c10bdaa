"""What only several runs can show: a paired difference, and uniform stability."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from dsgd.errors import InputError
from dsgd.stability.twins import MEASURES, PAIR, Twins
from dsgd.statistics import margin, mean_and_error


@dataclass(frozen=True)
class Comparison:
    measure: str
    step: int
    twins: int
    first: float
    second: float
    difference: float
    """The first run's mean minus the second's."""
    se: float
    """Of the pairs' differences."""
    interval: tuple[float, float]
    """95%, by Student's t."""
    twins_needed: float
    """For that interval to miss 0 four times in five, if the difference is as measured."""


def compare(
    first: Any, second: Any, measure: str = "distributed", step: int | None = None
) -> Comparison:
    """Two runs, or their folders, on the twins that both have. By default at the last step."""
    measure = str(measure).removeprefix("stability/")
    if measure not in MEASURES:
        raise InputError(f"measure: expected one of {', '.join(MEASURES)}, got {measure!r}.")
    runs = Twins.of(first), Twins.of(second)
    if step is None and runs[0].steps[-1] != runs[1].steps[-1]:
        raise InputError(
            f"step: the runs end at steps {runs[0].steps[-1]} and {runs[1].steps[-1]}. "
            "Name one that both evaluated."
        )
    rows = _paired([run.at(step) for run in runs])
    a, b = (row[measure] for row in rows)
    if not np.isfinite([a, b]).all():
        raise InputError("step: a run or a twin had diverged by then. Name an earlier one.")
    difference, error = mean_and_error(a - b)
    half = margin(error, len(a))
    return Comparison(
        measure,
        int(rows[0]["step"][0]),
        len(a),
        float(a.mean()),
        float(b.mean()),
        difference,
        error,
        (difference - half, difference + half),
        _twins_needed(difference, error * math.sqrt(len(a))),
    )


@dataclass(frozen=True)
class Uniform:
    value: float
    """The largest modulus, over twins and probes, of the loss difference averaged over seeds."""
    se: float
    """Of that twin and probe, across the seeds."""
    twin: int
    probe: int
    """Its index in the validation split."""
    seeds: int


def uniform(runs: Iterable[Any]) -> Uniform:
    """Uniform stability at the last step, from runs (or their folders) that differ in `seed` alone.

    It sees only these twins and probes, so with many seeds it is an estimate from below.
    """
    several = isinstance(runs, Iterable) and not isinstance(runs, str)
    if not several or len(twins := [Twins.of(run) for run in runs]) < 2:
        raise InputError("seed: uniform stability averages over seeds. Give two runs or more.")
    rows = _paired([run.at() for run in twins])
    if len({int(row["seed"][0]) for row in rows}) < len(rows):
        raise InputError("seed: two of the runs have the same one. Give each run its own.")
    if len({int(row["method_crc"][0]) for row in rows}) > 1:
        raise InputError("seed: the runs differ in other settings too, such as steps or the graph.")
    probes = [run.probes for run in twins if run.probes is not None]
    if len(probes) < len(twins):
        raise InputError("steps: a run stopped early. Uniform stability needs finished runs.")
    sizes = {(run.steps[-1], len(run.at()["twin"])) for run in twins}
    if len(sizes) > 1 or not all(np.array_equal(own, probes[0]) for own in probes):
        raise InputError("steps, stability.twins and eval.max_examples must match in all runs.")
    differences = np.array([run.probe_differences for run in twins])
    moduli = np.abs(differences.mean(0, dtype=np.float64))
    twin, probe = np.unravel_index(moduli.argmax(), moduli.shape)
    _, error = mean_and_error(differences[:, twin, probe])
    return Uniform(float(moduli[twin, probe]), error, int(twin), int(probes[0][probe]), len(twins))


def _paired(runs: list[dict[str, np.ndarray]]) -> list[dict[str, np.ndarray]]:
    """Each run's rows for the twins that all have, which must replace the same examples."""
    common = reduce(np.intersect1d, (run["twin"] for run in runs))
    kept = [np.isin(run["twin"], common) for run in runs]
    if not len(common) or any(rows.sum() > len(common) for rows in kept):
        raise InputError("twin: the runs have no twin in common, or one has a twin's row twice.")
    runs = [{k: v[rows] for k, v in run.items()} for run, rows in zip(runs, kept, strict=True)]
    unequal = {key for run in runs for key in PAIR if (run[key] != runs[0][key]).any()}
    if "data_crc" in unequal:
        raise InputError(
            "data: the runs have different training or validation examples. Give them the same "
            "data settings, with one data.seed if `seed` differs."
        )
    if unequal:
        raise InputError(
            "stability.seed: the runs replace different examples. Give them the same one."
        )
    return runs


def _twins_needed(difference: float, deviation: float) -> float:
    """The normal sample size for a 5% test with 80% power, plus Guenther's correction for t."""
    if not difference or not math.isfinite(ratio := deviation / difference):
        return math.inf
    return math.ceil((1.96 + 0.8416) ** 2 * ratio * ratio + 1.96**2 / 2)
