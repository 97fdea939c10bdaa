"""The methods of one task, each tuned, on their way to one target."""

from dataclasses import asdict
from functools import cached_property
from typing import Any

import numpy as np

from dsgd.settings.communication import NetworkSettings
from orchestrator.reports.means import interval
from orchestrator.reports.network.crossings import Span, in_words, wins
from orchestrator.reports.network.methods import BASELINES, GOSSIP, Method
from orchestrator.reports.network.pricing import BYTES, Priced, Terms, fastest, merit
from orchestrator.reports.network.terms import terms_for


class Entrant:
    def __init__(self, method: Method, terms: Terms) -> None:
        self.label, self.kind, self._terms = method.label, method.kind, terms
        self.trials = [Priced(one, terms) for one in method.trials]
        self.reached = [trial for trial in self.trials if trial.is_reached]

    @cached_property
    def best(self) -> Priced:
        """On the stated network. If no trial has a time, the one that came closest."""
        if self.reached:
            return fastest(self.reached, self._terms.gbps)
        metric = self._terms.metric
        return max(self.trials, key=lambda trial: (merit(trial.series, metric), trial.arrivals))

    @cached_property
    def costs(self) -> dict[str, np.ndarray]:
        """Of each seed of the best trial. Empty if it has no time."""
        at_target, seconds = self.best.at_target, self.best.seconds(self._terms.gbps)
        found = {"steps": at_target["step"], "bytes": at_target[BYTES], "seconds": seconds}
        return found if self.reached else {}

    @property
    def seconds(self) -> float:
        return float(self.costs["seconds"].mean()) if self.reached else np.inf


class Race:
    def __init__(self, name: str, methods: list[Method], network: NetworkSettings) -> None:
        self.name = name
        """What sets its task apart. Empty if there is no other."""
        self.terms, self.target_from = terms_for(methods, network)
        entrants = [Entrant(method, self.terms) for method in methods]
        self.baselines = {one.kind: one for one in entrants if one.kind in BASELINES}
        self.entrants = sorted(entrants, key=lambda one: (one.kind not in BASELINES, one.seconds))
        self.spans: dict[Entrant, dict[str, list[Span]]] = {
            one: {
                kind: wins((t.line for t in one.reached), (t.line for t in rival.reached))
                for kind, rival in self.baselines.items()
                if one.kind == GOSSIP
            }
            for one in self.entrants
        }
        """Where each gossip method is faster than each baseline that is there."""

    def as_json(self) -> dict[str, Any]:
        methods = list(map(self._described, self.entrants))
        origin = {"target_from": self.target_from}
        return {"name": self.name, **asdict(self.terms), **origin, "methods": methods}

    def _described(self, entrant: Entrant) -> dict[str, Any]:
        best, ends = entrant.best, ("mean", "ci95_low", "ci95_high")
        costs = {
            name: dict(zip(ends, interval(values), strict=False))
            for name, values in entrant.costs.items()
        }
        return {
            "method": entrant.label,
            "kind": entrant.kind,
            "trials": len(entrant.trials),
            "best_trial": best.series.label,
            "seeds": len(best.series.runs),
            "seeds_reached": best.arrivals,
            **dict.fromkeys(("steps", "bytes", "seconds")) | costs,
            "faster_than": {
                kind: {"text": in_words(spans), "gbps": list(map(list, spans))}
                for kind, spans in self.spans[entrant].items()
            },
        }
