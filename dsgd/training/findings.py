"""From what the cohorts measure to a run's metrics and tables."""

import logging
import math
from collections import defaultdict
from dataclasses import astuple, fields

import numpy as np

from dsgd import traffic
from dsgd.checkpoints.checkpoint import State
from dsgd.control.controller import ControlledStep
from dsgd.problem import Problem
from dsgd.stability.gaussian import GaussianCheck
from dsgd.stability.measuring import TwinReadings
from dsgd.stability.twins import MEASURES, Twins
from dsgd.statistics import summarized
from dsgd.theory.report import BoundsLog, BoundsReport
from dsgd.topology import spectral_gap
from dsgd.training.events import Columns
from dsgd.training.trainer import Evaluation

log = logging.getLogger(__name__)

MAX_STEPS_NAMED = 7


class Findings:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self.new_rows: dict[str, Columns] = {}
        """The latest evaluation's rows of each table."""
        self._gap = spectral_gap(problem.topology)
        self._bounds = (
            BoundsLog(problem, self._gap) if problem.experiment.stability.bounds else None
        )
        self._tables: dict[str, list[Columns]] = defaultdict(list)
        self._latest: TwinReadings | None = None
        self._diverged_twins = self._twins_capped = 0
        self._to_target = math.nan

    def add(self, step: int, evaluation: Evaluation) -> dict[str, float]:
        experiment, self.new_rows = self._problem.experiment, {}
        metrics = evaluation.metrics | {
            "topology/spectral_gap": self._gap,
            "optimizer/lr": experiment.optimizer.lr_at(max(step - 1, 0), experiment.steps),
        }
        metrics |= self._network(metrics)
        for table, rows in evaluation.tables.items():
            self._append(table, rows)
        if experiment.control.is_on:
            metrics |= self._control(step, evaluation.controlled)
        if experiment.eval.workers:
            metrics |= _worker_metrics(evaluation.workers)
        if evaluation.twins:
            metrics |= self._stability(step, evaluation.twins)
            self._report_twins(evaluation.twins, metrics)
        if self._bounds:
            metrics |= self._bounds.add(step, evaluation, metrics)
        return metrics

    def state(self) -> State:
        return {
            "tables": self.tables,
            "seconds_to_target": self._to_target,
            "bounds": self._bounds and self._bounds.state(),
        }

    def restore(self, state: State) -> None:
        self._tables.update({name: [columns] for name, columns in state["tables"].items()})
        self._to_target = state["seconds_to_target"]
        if self._bounds:
            self._bounds.restore(state["bounds"])

    @property
    def tables(self) -> dict[str, Columns]:
        return {name: columns for name in self._tables if (columns := self.table(name))}

    @property
    def twins(self) -> Twins | None:
        pairs, columns = self._problem.pairs, self.table("twins")
        if not (pairs and columns and self._latest):
            return None
        differences = self._latest.probe_differences
        return Twins(columns, None if differences is None else pairs.probes, differences)

    @property
    def gaussian(self) -> GaussianCheck | None:
        return self._latest.gaussian if self._latest else None

    @property
    def bounds(self) -> BoundsReport | None:
        return self._bounds.report if self._bounds else None

    def _network(self, metrics: dict[str, float]) -> dict[str, float]:
        network = self._problem.experiment.network
        seconds = traffic.seconds(metrics, network.gbps, network.latency_ms)
        if network.target is None:
            return {traffic.SECONDS: seconds}
        if math.isnan(self._to_target) and traffic.reaches(metrics, network.target):
            self._to_target = seconds
        return {traffic.SECONDS: seconds, traffic.TO_TARGET: self._to_target}

    def _control(self, step: int, steps: list[ControlledStep]) -> dict[str, float]:
        if steps:
            names = (field.name for field in fields(ControlledStep))
            columns = map(np.array, zip(*map(astuple, steps), strict=True))
            self._append("control", dict(zip(names, columns, strict=True)))
        if capped := [str(row.step) for row in steps if row.capped]:
            more = len(capped) - MAX_STEPS_NAMED
            log.warning(
                "Control ended above its target at step%s %s%s.\n%s",
                "s" * (len(capped) > 1),
                ", ".join(capped[:MAX_STEPS_NAMED]),
                f" and {more} more" * (more > 0),
                self._cause([row for row in steps if row.capped]),
            )
        return {"control/gamma": steps[-1].gamma if steps and steps[-1].step == step else math.nan}

    def _cause(self, capped: list[ControlledStep]) -> str:
        cap = self._problem.experiment.control.max_rounds
        if max(row.rounds for row in capped) > cap - self._problem.topology.period:
            return f"control.max_rounds is {cap:,}."
        return "That target is below the rounding of the weights."

    def _stability(self, step: int, readings: TwinReadings) -> dict[str, float]:
        experiment, pairs, self._latest = self._problem.experiment, self._problem.pairs, readings
        assert pairs is not None
        twins, drawn = len(pairs.positions), pairs.forks < step
        self._append(
            "twins",
            {
                "step": np.full(twins, step),
                "twin": np.arange(twins),
                **readings.values,
                "drawn": drawn.astype(int),
                "worker": pairs.workers,
                "position": pairs.positions,
                "replacement": pairs.replacements if pairs.source == "val" else np.full(twins, -1),
                "seed": np.full(twins, experiment.seed),
                "data_crc": np.full(twins, pairs.data_crc),
                "method_crc": np.full(twins, pairs.method_crc),
            },
        )
        metrics = summarized("stability", {name: readings.values[name] for name in MEASURES})
        metrics["stability/drawn"] = int(drawn.sum())
        if readings.gaussian:
            defined = {k: v[~np.isnan(v)] for k, v in readings.gaussian.statistics.items()}
            metrics |= summarized("gaussian", defined)
        return metrics

    def _report_twins(self, readings: TwinReadings, metrics: dict[str, float]) -> None:
        diverged = np.flatnonzero(~np.isfinite(readings.values["distributed"]))
        if len(diverged) > self._diverged_twins and math.isfinite(metrics["train/loss"]):
            log.warning("%d of the twins diverged, so stability is not finite.", len(diverged))
        self._diverged_twins = len(diverged)
        capped = int((readings.values["control_capped"] > metrics.get("control/capped", 0)).sum())
        if capped > self._twins_capped:
            log.warning("control.max_rounds binds more often in %d of the twins.", capped)
            self._twins_capped = capped

    def _append(self, table: str, rows: Columns) -> None:
        self._tables[table].append(rows)
        self.new_rows[table] = rows

    def table(self, table: str) -> Columns | None:
        if not (parts := self._tables[table]):
            return None
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _worker_metrics(scores: dict[str, Columns]) -> dict[str, float]:
    metrics = {}
    for split, columns in scores.items():
        for name, values in columns.items():
            worst = values.max() if name == "loss" else values.min()
            metrics[f"workers/{split}_{name}_mean"] = float(values.mean())
            metrics[f"workers/{split}_{name}_worst"] = float(worst)
    return metrics
