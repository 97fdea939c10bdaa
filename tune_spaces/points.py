"""The points of a search space, each checked as an experiment."""

import logging
import math
import random
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle, islice, product, zip_longest
from typing import Any

from dsgd import lookup
from dsgd.errors import InputError
from dsgd.settings import Experiment
from dsgd.settings.experiment import merged
from tune_spaces.dimensions import Dimension, short_keys, shown
from tune_spaces.space import DEFAULT_SAMPLES, MAX_RUNS, MAX_TRIALS, SearchSpace

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Point:
    variant: str | None
    values: dict[str, Any]
    """Of the keys that vary."""
    experiment: Experiment
    """At the first seed."""
    group: str
    """The variant and the compared keys' values. Empty if nothing is compared."""

    @property
    def params(self) -> dict[str, Any]:
        return _params(self.variant, self.values)

    @property
    def words(self) -> list[str]:
        return _words(self.params)


def point_at(space: SearchSpace, variant: str | None, values: dict[str, Any]) -> Point:
    params = _params(variant, values)
    layers = space.base, space.arms[variant].settings, values, {"seed": space.trial_seeds[0]}
    with blamed_on_point(params):
        experiment = Experiment.coerce(merged(*layers))
    return Point(variant, values, experiment, _group(space, params))


def groups(space: SearchSpace) -> Iterator[str]:
    for name, arm in space.arms.items():
        lists = {key: d.values for key, d in arm.space.items() if key in space.compared}
        for values in islice(product(*lists.values()), MAX_TRIALS):
            yield _group(space, _params(name, dict(zip(lists, values, strict=True))))


def first_points(space: SearchSpace) -> list[Point]:
    """All that a search will run, or under Optuna the extremes of what it may."""
    return _corner_points(space) if space.search == "optuna" else _listed_points(space)


def _listed_points(space: SearchSpace) -> list[Point]:
    """Those of a grid or random search. A budget that cuts the list leaves it evenly covered."""
    arms = [_drawn(space, name, arm.space) for name, arm in space.arms.items()]
    turns = (found for turn in zip_longest(*arms) for found in turn if found)
    chosen = list(islice(turns, min(space.max_trials or MAX_TRIALS + 1, MAX_TRIALS + 1)))
    _check_count(space, len(chosen))
    kinds = {d.kind for arm in space.arms.values() for d in arm.space.values()}
    if space.samples != DEFAULT_SAMPLES and (kinds <= {"grid"} or space.search == "grid"):
        log.info("Nothing is drawn at random, so samples has no effect.")
    if next(turns, None):
        log.info("The space has more points than max_trials, so only the first are run.")
    return [point_at(space, *found) for found in chosen]


def _corner_points(space: SearchSpace) -> list[Point]:
    """Each combination of listed values and ends of ranges, for a search that may go anywhere."""
    _check_count(space, min(space.samples * len(space.arms), space.max_trials or math.inf))
    points = []
    for name, arm in space.arms.items():
        corners = [dimension.corners for dimension in arm.space.values()]
        combinations: Iterable[tuple[Any, ...]] = product(*corners)
        most = max([MAX_TRIALS // len(space.arms), *map(len, corners)])
        if math.prod(map(len, corners)) > most:  # then each value, beside random others
            rng = random.Random(0)
            columns = [rng.sample(list(islice(cycle(own), most)), most) for own in corners]
            combinations = zip(*columns, strict=True)
        points += [
            point_at(space, name, dict(zip(arm.space, c, strict=True))) for c in combinations
        ]
    return points


def _check_count(space: SearchSpace, trials: float) -> None:
    if trials > MAX_TRIALS:
        raise InputError(
            f"space: it has more than {MAX_TRIALS:,} points. Use fewer values, or set max_trials."
        )
    if trials * (seeds := len(space.trial_seeds)) > MAX_RUNS:
        raise InputError(
            f"seeds: {trials:,} trials with {seeds:,} seeds each are more than {MAX_RUNS:,} runs. "
            "Use fewer seeds, or set max_trials."
        )


def labelled(params: Mapping[str, Any]) -> str:
    return " ".join(_words(params))


@contextmanager
def blamed_on_point(params: Mapping[str, Any]) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{error} (At {labelled(params)}.)" if params else str(error)) from error


def _group(space: SearchSpace, params: Mapping[str, Any]) -> str:
    return labelled({key: params[key] for key in ("variant", *space.compared) if key in params})


def _words(params: Mapping[str, Any]) -> list[str]:
    return [f"{word}={shown(params[key])}" for key, word in short_keys(params).items()]


def _params(variant: str | None, values: dict[str, Any]) -> dict[str, Any]:
    return values if variant is None else {"variant": variant} | values


def _drawn(
    space: SearchSpace, variant: str | None, dimensions: Mapping[str, Dimension]
) -> Iterator[tuple[str | None, dict[str, Any]]]:
    full = {k: d for k, d in dimensions.items() if d.kind == "grid" or space.search == "grid"}
    # The compared keys change fastest, so that each of their values is reached early.
    order = sorted(full, key=lambda key: key in space.compared)
    draws = {k: _draws(d, k, space) for k, d in dimensions.items() if k not in full}
    seen = set()
    for sample in range(space.samples if draws else 1):
        drawn = {key: values[sample] for key, values in draws.items()}
        if (identity := lookup.identity(drawn)) in seen:  # a repeat adds nothing
            continue
        seen.add(identity)
        for combination in product(*(full[key].values for key in order)):
            chosen = drawn | dict(zip(order, combination, strict=True))
            yield variant, {key: chosen[key] for key in dimensions}


def _draws(dimension: Dimension, key: str, space: SearchSpace) -> list[Any]:
    """A Latin hypercube: one draw in each of `samples` equally likely parts, in random order."""
    rng, count = random.Random(f"{space.search_seed} {key}"), space.samples
    parts = rng.sample(range(count), count)
    return [dimension.at((part + rng.random()) / count) for part in parts]
