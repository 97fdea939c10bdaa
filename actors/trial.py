"""A sweep's trial, as Ray Tune runs it: one point, at each seed in turn."""

import gc
import math
import secrets
import threading
import time
import traceback
from collections.abc import Generator, Iterator
from contextlib import ExitStack, suppress
from statistics import fmean
from typing import Any

import ray
from ray import tune
from ray.exceptions import RayError, RayTaskError

from actors.desk import Desk, DeskClosed
from actors.group import ActorGroup
from actors.layout import Layout
from actors.messages import AlreadyEnded, Over, Wanted, warnings_to
from actors.parcel import Parcel
from actors.pulse import Pulse
from actors.worker import began, seated
from dsgd.checkpoints.checkpoint import Paused
from dsgd.checkpoints.transfer import Saver
from dsgd.errors import ClusterError
from dsgd.training.events import Ended, Evaluated, Progress, Saved, SavedPart
from dsgd.training.loop import Cohorts, events

REPORT_SECONDS = 1.0
"""Tune can stop a trial, and the driver hears from it, about this often."""

Report = dict[str, Any]


class TrialRunner(tune.Trainable):
    """Tune reuses the actor for trial after trial. A one-actor trial trains right in it.

    Tune gets the scores that steer the search. All else goes to the desk, as
    (trial, seed, message). A trial keeps nothing: if it is started again, the driver tells it what
    is left to do.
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
        self._reports = self._guarded(config)
        self._stopping, self._computes = threading.Event(), False
        threading.Thread(target=self._keep_beating, args=[Pulse()], daemon=True).start()

    def step(self) -> Report:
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
        self._reports = self._guarded(new_config)
        return True

    def cleanup(self) -> None:
        self._reports.close()

    def _keep_beating(self, pulse: Pulse) -> None:
        """The driver replaces a trial that falls silent. A group of actors has its own watch."""
        with suppress(DeskClosed):
            while True:
                time.sleep(REPORT_SECONDS / 2)
                if (pulse.beats() or not self._computes) and self._desk.beat(self.config["trial"]):
                    self._stopping.set()

    def _send(self) -> None:
        unsent, self._unsent = self._unsent, []
        if unsent:
            self._desk.post(*unsent)

    def _guarded(self, config: dict[str, Any]) -> Generator[Report, None, None]:
        """Tune starts a trial again if it raises, so only the machines' faults may get there."""
        try:
            yield from self._trial(config)
        except Paused as pause:
            self._unsent.append((config["trial"], 0, pause))
            self._send()
        except Exception as error:
            if isinstance(error, ClusterError | RayError) and not isinstance(error, RayTaskError):
                raise
            text = str(error) if isinstance(error, RayTaskError) else traceback.format_exc()
            self._unsent.append((config["trial"], 0, Over(text)))
            yield {"done": True}

    def _trial(self, config: dict[str, Any]) -> Iterator[Report]:
        """Yields often: an empty report, or `loss` after `runs` runs."""
        number, seeds, layout = config["trial"], config["seeds"], Layout(*config["layout"])
        losses, group, keys = [], None, {seed: secrets.token_hex(8) for seed in seeds}
        with ExitStack() as stack:
            stack.enter_context(warnings_to(lambda note: self._unsent.append((number, seed, note))))
            self._desk.post((number, seeds[0], Wanted(keys[seeds[0]])))
            for index, seed in enumerate(seeds):
                # The driver prepares the next seed while this one trains.
                self._unsent += [(number, s, Wanted(keys[s])) for s in seeds[index + 1 :][:1]]
                self._send()
                answer = self._desk.answer_to(keys[seed])
                if isinstance(answer, Exception):
                    raise answer
                if not isinstance(answer, AlreadyEnded):
                    if layout.actors > 1 and group is None:
                        bundles: Any = ray.util.get_current_placement_group()
                        name = f"{config['sweep']} trial {number}"
                        group = ActorGroup(layout, bundles, answer.workers, name)
                        stack.callback(group.close)
                    answer = yield from self._run(config, seed, answer, group)
                finished = answer.status == "finished"
                losses.append(_loss(config, answer.metrics) if finished else math.nan)
                done = len(losses) == len(seeds)
                yield {"runs": len(losses), "loss": fmean(losses), "done": done, "whole": done}

    def _run(
        self, config: dict[str, Any], seed: int, parcel: Parcel, group: ActorGroup | None
    ) -> Generator[Report, None, AlreadyEnded]:
        def tell(message: object) -> None:
            self._unsent.append((config["trial"], seed, message))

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
        saver = Saver(problem, self._stopping.is_set, at_end=False)
        run = events(problem, cohorts, rungs, parcel.start, saver)
        while not isinstance(event := self._computed(run, watched=not group), Ended):
            if not isinstance(event, Progress):
                tell(event)
            if isinstance(event, SavedPart | Saved):
                self._send()
            is_rung = isinstance(event, Evaluated) and event.step in rungs
            if is_rung and math.isfinite(value := _loss(config, event.metrics)):
                yield {"runs": rungs[event.step], "loss": value}
            else:
                yield {}
        tell(event)
        return AlreadyEnded(event.outcome.status, event.outcome.metrics)

    def _computed(self, run: Iterator[Any], watched: bool) -> Any:
        self._computes = watched
        try:
            return next(run)
        finally:
            self._computes = False


def _loss(config: dict[str, Any], metrics: dict[str, float]) -> float:
    return config["sign"] * metrics[config["metric"]]
