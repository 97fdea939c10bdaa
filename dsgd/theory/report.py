"""The expressions of Zhu et al. 2022 beside what a run measures."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from dsgd.memory import parameter_count
from dsgd.problem import Problem
from dsgd.theory import bounds, conditions, constants
from dsgd.theory.bounds import Consensus, Constants
from dsgd.theory.conditions import Condition
from dsgd.theory.gradients import linear_smoothness

if TYPE_CHECKING:
    from dsgd.training.trainer import Evaluation

CAVEAT = (
    "These are the paper's expressions, not guarantees: Theorem 1 assumes what it bounds, and "
    "the others build on it."
)
MEASURED = {
    "theorem1": "stability/distributed",
    "corollary2": "stability/distributed",
    "lemma3": "stability/gap",
    "lemma3_tight": "stability/gap",
    "theorem4": "stability/gap",
    "corollary5": "stability/gap",
}
"""Each expression, and the metric that it is meant to bound."""


@dataclass(frozen=True)
class Expression:
    name: str
    value: float
    metric: str
    measured: float
    exceeded: bool
    """The measured value is above it."""
    failed: list[str]
    """The names of its conditions that do not hold."""


@dataclass(frozen=True)
class BoundsReport:
    step: int
    constants: Constants
    """As estimated, for the functions of `dsgd.theory`."""
    expressions: list[Expression]
    conditions: list[Condition]
    caveat: str = CAVEAT


class BoundsLog:
    """Estimates the constants from all evaluations so far."""

    def __init__(self, problem: Problem, spectral_gap: float) -> None:
        self._problem, self._gap = problem, spectral_gap
        self._setup = conditions.of_the_setup(problem)
        self._exact_smoothness = linear_smoothness(problem)
        self._rates = np.zeros(0)
        self._steps: list[int] = []
        self._losses: list[np.ndarray] = []
        self._distances: list[np.ndarray] = []
        self._gradient_distances: list[np.ndarray] = []
        self._spreads: list[constants.Spread] = []
        self._gradient_bound = self._gradient_at_zero = 0.0
        self.report: BoundsReport | None = None
        """Of the latest evaluation."""

    @np.errstate(all="ignore")  # a diverged run gives NaN
    def add(
        self, step: int, evaluation: "Evaluation", metrics: Mapping[str, float]
    ) -> dict[str, float]:
        """Returns the `theory/` metrics. `metrics` has the measured stability."""
        gradients, extremes = evaluation.gradients, evaluation.extremes
        assert gradients and extremes and evaluation.twins and evaluation.twins.spread
        self._keep(step, evaluation)
        k, found = self._constants(gradients.norms)
        lr = self._rates.max() if step else self._problem.experiment.optimizer.lr_at(0, 1)
        # r_t is measured at evaluations, and taken as linear between them.
        measured = constants.risk(self._losses, k.alpha)
        risks = np.interp(np.arange(step), self._steps, measured)
        risk = np.float64(risks.max() if step else measured[0])
        run = Consensus(
            t_gamma=extremes.t_gamma,
            gamma_sq=extremes.gamma_sq,
            peak_sq=extremes.peak_sq,
            gradient_bound=max(self._gradient_bound, extremes.gradient_norm),
        )
        found |= {
            "B": run.gradient_bound,
            "K_sq": run.peak_sq,
            "C": bounds.growth(k, lr),
            "risk": measured[-1],
            "correlation": evaluation.twins.spread.correlation,
            "theorem1": bounds.theorem1(k, self._rates, risks),
            "corollary2": bounds.corollary2(k, lr, risk),
            "lemma3": bounds.lemma3(k, metrics["stability/distributed"]),
            "lemma3_tight": bounds.lemma3_tight(k, metrics["stability/consensus"]),
            "theorem4": bounds.theorem4(k, lr, risk),
            "corollary5": bounds.corollary5(k, run, lr, step),
            "corollary5_h": bounds.corollary5_h(k, run, lr, step),
        }
        logged = {f"theory/{name}": float(value) for name, value in found.items()}
        known, least = {**metrics, **logged}, float(np.min(self._losses))
        of_the_run = conditions.of_the_run(self._problem, self._rates, known, extremes, least)
        checked = [*self._setup, *of_the_run]
        self.report = BoundsReport(step, k, _expressions(known, checked), checked)
        return logged | {f"theory_failed/{c.name}": int(not c.holds) for c in checked}

    def state(self) -> dict[str, Any]:
        return {
            "steps": self._steps,
            "losses": self._losses,
            "distances": self._distances,
            "gradient_distances": self._gradient_distances,
            "spreads": list(map(asdict, self._spreads)),
            "gradient_bound": self._gradient_bound,
            "gradient_at_zero": self._gradient_at_zero,
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        self._steps, self._losses = list(state["steps"]), list(state["losses"])
        self._distances = list(state["distances"])
        self._gradient_distances = list(state["gradient_distances"])
        self._spreads = [constants.Spread(**fields) for fields in state["spreads"]]
        self._gradient_bound = state["gradient_bound"]
        self._gradient_at_zero = state["gradient_at_zero"]

    def _keep(self, step: int, evaluation: "Evaluation") -> None:
        experiment, gradients = self._problem.experiment, evaluation.gradients
        assert gradients and evaluation.twins and evaluation.twins.spread
        new = range(len(self._rates), step)
        rates = [experiment.optimizer.lr_at(t, experiment.steps) for t in new]
        self._rates = np.append(self._rates, rates)
        self._steps.append(step)
        self._losses.append(evaluation.workers["train"]["loss"])
        self._distances.append(gradients.distances)
        self._gradient_distances.append(gradients.gradient_distances)
        self._gradient_bound = max(self._gradient_bound, gradients.norms.max())
        self._gradient_at_zero = max(self._gradient_at_zero, gradients.largest_at_zero)
        if step:
            self._spreads.append(evaluation.twins.spread)

    def _constants(self, gradient_norms: np.ndarray) -> tuple[Constants, dict[str, float]]:
        problem, spreads = self._problem, self._spreads
        if self._exact_smoothness is None:
            moves = np.concatenate(self._distances), np.concatenate(self._gradient_distances)
            fit = constants.holder_fit(*moves)
        else:
            fit = constants.HolderFit(self._exact_smoothness, alpha=1.0)
        examples = len(problem.splits["train"])
        phi, phi_error = constants.phi(gradient_norms, examples)
        sigma_sq = np.max([found.sigma_sq for found in spreads], initial=0)
        mu_sq = np.max([found.mu_sq for found in spreads], initial=0)
        k = Constants(
            workers=problem.experiment.workers,
            examples=examples,
            spectral_gap=self._gap,
            smoothness=fit.smoothness,
            alpha=fit.alpha,
            spread=float(parameter_count(problem) * (sigma_sq + mu_sq)),
            phi=phi,
            gradient_at_zero=float(self._gradient_at_zero),
        )
        return k, {
            "L": fit.smoothness,
            "L_misfit": fit.misfit,
            "alpha": fit.alpha,
            "sigma": math.sqrt(sigma_sq),
            "mu": math.sqrt(mu_sq),
            "mu0": math.sqrt(min((found.least_mu_sq for found in spreads), default=0)),
            "s": k.spread,
            "phi": phi,
            "phi_se": phi_error,
        }


def _expressions(metrics: Mapping[str, float], checked: list[Condition]) -> list[Expression]:
    expressions = []
    for name, metric in MEASURED.items():
        value, measured = metrics[f"theory/{name}"], metrics[metric]
        failed = [c.name for c in checked if name in c.needed_by and not c.holds]
        expressions.append(Expression(name, value, metric, measured, measured > value, failed))
    return expressions
