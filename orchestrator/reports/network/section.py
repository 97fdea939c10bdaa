"""The section "Is gossip worth it?": its words, its tables and its JSON."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dsgd.settings.communication import NetworkSettings
from orchestrator.folder import strict_json
from orchestrator.reports.chart import Chart
from orchestrator.reports.curves import NAMES
from orchestrator.reports.listings import MAX_ROWS, Listing
from orchestrator.reports.network.caveats import caveats
from orchestrator.reports.network.crossings import bandwidth, in_words
from orchestrator.reports.network.figures import figures, method_looks
from orchestrator.reports.network.methods import BASELINES, is_priced, methods, tasks
from orchestrator.reports.network.pricing import ACCURACY, BYTES
from orchestrator.reports.network.race import Entrant, Race
from orchestrator.reports.network.terms import own_networks
from orchestrator.reports.series import Series
from orchestrator.reports.style import Look
from orchestrator.sweeps.ranking import Interval
from orchestrator.sweeps.table import interval_text
from orchestrator.tables import counted

MAX_TASKS = 6
ORIGINS = {
    "given": "as given",
    "runs": "the runs' own",
    "chosen": "chosen so that the baselines and three quarters of the methods reach it",
}


@dataclass(frozen=True, kw_only=True)
class Part:
    """What the page shows of one race."""

    race: Race
    facts: dict[str, str]
    table: Listing
    notes: list[str]
    charts: list[Chart]


@dataclass(frozen=True, kw_only=True)
class Worth:
    parts: list[Part]
    notes: list[str]

    def looks_of(self, series: Sequence[Series]) -> dict[str, Look]:
        """Their methods' looks, if those tell them apart, so that the whole page agrees."""
        found: dict[str, Look] = {}
        for part in self.parts:
            hues = method_looks(part.race)
            for one in (one for one in part.race.entrants if one.label in hues):
                found |= {trial.series.label: hues[one.label] for trial in one.trials}
        own = {one.label: found[one.label] for one in series if one.label in found}
        return own if len({(v.colour, v.dash) for v in own.values()}) == len(series) > 1 else {}

    def as_json(self) -> dict[str, Any]:
        """With None for what is not finite, just as `--json` prints it."""
        found = [part.race.as_json() | {"notes": part.notes} for part in self.parts]
        return json.loads(strict_json({"comparisons": found, "notes": self.notes}))


def worth(series: Sequence[Series], given: Mapping[str, Any]) -> Worth | None:
    """None unless there are methods to compare, or network keys ask for it."""
    wanted = [one for one in series if one.has_graph and (given or not one.source.is_study)]
    usable = [one for one in wanted if is_priced(one)]
    if not (given or _has_rivals_or_keys(usable)):
        return None
    notes = []
    if left_out := len(series if given else wanted) - len(usable):
        notes.append(
            f"Left out: {counted(left_out, 'setting')} with one worker, independent workers, "
            "a seed without an evaluation, or no network/ metrics in the folder."
        )
    if not usable:
        return Worth(parts=[], notes=notes)
    network, *others = own_networks(usable, given)
    if others:
        notes.append(f"The runs state {len(others) + 1} networks. All are priced on the commonest.")
    found = {name: methods(task) for name, task in tasks(usable).items()}
    names = sorted(found, key=lambda name: -len(found[name]))[:MAX_TASKS]
    if len(found) > 1:
        notes.append(
            "Only runs with the same data, partition, model, workers and batch size are compared."
            + f" Shown are {len(names)} of {len(found):,} such groups." * (len(names) < len(found))
        )
    parts = [_part(Race(name, found[name], network)) for name in names]
    return Worth(parts=parts, notes=notes)


def _has_rivals_or_keys(series: list[Series]) -> bool:
    usual = NetworkSettings().to_dict().items()
    has_keys = any(one.settings[f"network.{key}"] != v for one in series for key, v in usual)
    return has_keys or len(methods(series)) > 1


def _part(race: Race) -> Part:
    terms = race.terms
    facts = {
        "network": f"{bandwidth(terms.gbps)} each way for each worker, "
        f"and {terms.latency_ms:g} ms of latency",
        "one step": f"{terms.step_ms:.3g} ms of computing",
    }
    if not math.isnan(terms.target):
        level = f"≥ {terms.target * 100:g}%" if terms.metric == ACCURACY else f"≤ {terms.target:g}"
        facts["target"] = f"{NAMES[terms.metric]} {level}, {ORIGINS[race.target_from]}"
    header = ["method", "best trial", "trials", "seeds", "steps", "sent", "time"]
    header += [f"faster than {BASELINES[kind]}" for kind in race.baselines]
    rows = [_row(race, one) for one in race.entrants[:MAX_ROWS]]
    table = Listing(header, rows, len(race.entrants))
    notes, charts = list(caveats(race)), list(figures(race))
    return Part(race=race, facts=facts, table=table, notes=notes, charts=charts)


def _row(race: Race, entrant: Entrant) -> list[str]:
    best, costs, spans = entrant.best, entrant.costs, race.spans[entrant]
    seeds, status = len(best.series.runs), best.series.status
    if costs:
        sent = interval_text(BYTES, Interval.of(costs["bytes"]))
        cells = [_amount(costs["steps"], 0), sent, _time(costs["seconds"])]
    else:
        why = status if status != "finished" else f"{best.arrivals} of {seeds} seeds do"
        cells = ["", "", "not reached" + f" ({why})" * bool(best.arrivals or why == status)]
    cells += [in_words(spans[kind]) if kind in spans else "" for kind in race.baselines]
    return [entrant.label, best.series.label, f"{len(entrant.trials):,}", str(seeds), *cells]


def _time(seconds: np.ndarray) -> str:
    """In seconds throughout, so that a column can be read at a glance."""
    magnitude = math.floor(math.log10(seconds.mean())) if seconds.any() else 2
    return f"{_amount(seconds, max(0, 2 - magnitude))} s"


def _amount(values: np.ndarray, decimals: int) -> str:
    found = Interval.of(values)
    numbers = (number for number in (found.mean, found.half) if not math.isnan(number))
    return " ± ".join(f"{number:,.{decimals}f}" for number in numbers)
