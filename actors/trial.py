"""A sweep's trial, as Ray Tune runs it: one point, at each seed in turn."""

import gc
import math
import time
from collections.abc import Generator, Iterator
from contextlib import ExitStack, suppress
from statistics import fmean
from typing import Any

import ray
from ray import tune

from actors.desk import Desk, DeskClosed
from actors.group import ActorGroup
from actors.layout import Layout
from actors.messages import Wanted, warnings_to
from actors.parcel import Parcel
from actors.worker import began, seated
from dsgd.training.events import Ended, Evaluated
from dsgd.training.loop import Cohorts, events

REPORT_SECONDS = 1.0
"""Tune can stop a trial, and the driver hears from it, about this often."""


class TrialRunner(tune.Trainable):
    """Tune reuses the actor for trial after trial. A one-actor trial trains right in it.

    Tune gets the scores that steer the search. All else goes to the desk, as
    (trial, seed, message).
    """

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        layout = Layout(*config["layout"])
        return tune.PlacementGroupFactory([{}] * (layout.actors > 1) + layout.bundles)

    def __repr__(self) -> str:
        return f"dsgd trials of {self.config['sweep']}"

    def setup(self, config: dict[str, Any]) -> None:
        gc.freeze()  # spares the collection between runs a walk through the libraries
        self._desk = Desk(config["desk"])
        self._unsent: list[tuple[int, int, object]] = []
        self._reports = self._trial(config)

    def step(self) -> dict[str, Any]:
        deadline = time.monotonic() + REPORT_SECONDS
        with suppress(DeskClosed):  # the sweep is ending, and Tune will stop this trial
            try:
                while not (report := next(self._reports, {})) and time.monotonic() < deadline:
                    pass
                return report
            finally:
                self._send()
        return {}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._reports.close()
        self._reports = self._trial(new_config)
        return True

    def cleanup(self) -> None:
        self._reports.close()

    def _send(self) -> None:
        unsent, self._unsent = self._unsent, []
        if unsent:
            self._desk.post(*unsent)

    def _trial(self, config: dict[str, Any]) -> Generator[dict[str, Any], None, None]:
        """Yields often: an empty report, or `loss` after `runs` runs."""
        number, seeds, layout = config["trial"], config["seeds"], Layout(*config["layout"])
        losses, group = [], None
        with ExitStack() as stack:
            stack.enter_context(warnings_to(lambda note: self._unsent.append((number, seed, note))))
            self._desk.post((number, seeds[0], Wanted()))
            for index, seed in enumerate(seeds):
                # The driver prepares the next seed while this one trains.
                self._unsent += [(number, later, Wanted()) for later in seeds[index + 1 :][:1]]
                self._send()
                parcel = self._desk.answer_to((number, seed))
                if isinstance(parcel, Exception):
                    raise parcel
                if layout.actors > 1 and group is None:
                    bundles: Any = ray.util.get_current_placement_group()
                    name = f"{config['sweep']} trial {number}"
                    group = ActorGroup(layout, bundles, parcel.workers, name)
                    stack.callback(group.close)
                for report in self._run(config, seed, parcel, group):
                    if report.get("runs") == 1:
                        losses.append(report["loss"])
                        done = len(losses) == len(seeds)
                        report = {
                            "runs": len(losses),
                            "loss": fmean(losses),
                            "done": done,
                            "whole": done,
                        }
                    yield report

    def _run(
        self, config: dict[str, Any], seed: int, parcel: Parcel, group: ActorGroup | None
    ) -> Iterator[dict[str, Any]]:
        def tell(message: object) -> None:
            self._unsent.append((config["trial"], seed, message))

        def loss(metrics: dict[str, float]) -> float:
            return config["sign"] * metrics[config["metric"]]

        layout = Layout(*config["layout"])
        cohorts: Cohorts
        if group:
            group.load(parcel)
            problem, cohorts, seats = parcel.open(), group, group.seats
        else:
            problem, cohorts, seat = seated(parcel, layout.threads)
            seats = [seat]
        tell(began(layout, seats))
        steps = problem.experiment.steps
        shares = config["rungs"] if seed == config["seeds"][0] else []
        rungs = {step: share for share in shares if (step := math.ceil(share * steps)) < steps}
        for event in events(problem, cohorts, also_at=rungs):
            if isinstance(event, Ended):
                tell(event)
                finished = event.outcome.status == "finished"
                yield {"runs": 1, "loss": loss(event.outcome.metrics) if finished else math.nan}
            elif isinstance(event, Evaluated):
                tell(event)
                if event.step in rungs and math.isfinite(value := loss(event.metrics)):
                    yield {"runs": rungs[event.step], "loss": value}
            else:
                yield {}
