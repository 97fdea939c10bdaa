"""The bounds of Zhu et al. 2022 hold, and the measurements follow their trends."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import pandas as pd

from orchestrator.reports.charts import Chart, lines
from orchestrator.reports.stored import StoredRun
from orchestrator.studies.arms import Arms, Measure, exceeds, log_of, of_last, setting, value_of
from orchestrator.studies.verdicts import Check, Finding, Missing, finding, mean_is

STABILITY, GAP = "stability/distributed", "stability/gap"
VARIED = {
    "graph": ("topology.name", ""),
    "examples": ("data.train_size", "N = "),
    "workers": ("workers", "m = "),
    "control": ("control.t_gamma", "t_Γ = "),
}
"""Each variant's key, and how its values are named."""
AXES = {"graph": "λ", "examples": "examples N", "workers": "workers m"}
SETUP = ("small_rate", "constant_rate", "one_random_example", "zero_start", "symmetric_matrix")


def findings(arms: Arms) -> list[Finding]:
    def holds(claim: str, metric: str, name: str, variants: tuple[str, ...] = (*AXES,)) -> Finding:
        checks = partial(_ratios, arms, variants, metric, f"theory/{name}")
        return finding(claim, "Zhu et al.", checks, _unmet(arms))

    proved, assumed = "Zhu et al., Corollary 2", "Zhu et al., assumption of Theorem 1"
    implied = "Zhu et al., Theorem 4"
    return [
        holds("Theorem 1 bounds the stability ε²", STABILITY, "theorem1"),
        holds("Corollary 2 bounds the stability ε²", STABILITY, "corollary2"),
        holds("Lemma 3 bounds the generalization gap", GAP, "lemma3"),
        holds("Theorem 4 bounds the generalization gap", GAP, "theorem4"),
        holds("Corollary 5 bounds the gap under control", GAP, "corollary5", ("control",)),
        finding(
            "Corollary 2 says more than its own assumption, ε² ≤ s",
            "our test of its use",
            partial(_ratios, arms, ("graph",), "theory/corollary2", "theory/s"),
        ),
        finding("The workers' differences are independent", assumed, partial(_independent, arms)),
        finding(
            "The differences are centred near 0",
            "Zhu et al., their histogram",
            partial(_centred, arms),
            "The limit is ours. R twins of mean 0 give about 1/√R.",
        ),
        finding(
            "The differences are large enough that m·d·μ₀² ≥ 1",
            assumed,
            partial(_large, arms),
            "Smooth losses, as here, do not need it.",
        ),
        finding("ε² grows with λ", proved, partial(_trend, arms, "graph", STABILITY, 1)),
        finding("ε² falls with N", proved, partial(_trend, arms, "examples", STABILITY, -1)),
        finding(
            "On a ring, ε² grows with m", proved, partial(_trend, arms, "workers", STABILITY, 1)
        ),
        finding("The gap grows with λ", implied, partial(_trend, arms, "graph", GAP, 1)),
        finding("The gap falls with N", implied, partial(_trend, arms, "examples", GAP, -1)),
        finding(
            "Corollary 5's bound grows with t_Γ",
            "Zhu et al.",
            partial(_trend, arms, "control", "theory/corollary5_h", 1),
        ),
        finding(
            "The measured ε² grows with t_Γ too",
            "Zhu et al., their reading of Corollary 5",
            partial(_trend, arms, "control", STABILITY, 1),
        ),
    ]


def _position(run: StoredRun) -> float:
    if run.variant == "graph":
        return 1 - run.history["topology/spectral_gap"].iloc[0]
    return setting(run, VARIED[str(run.variant)][0])


def _arms_of(arms: Arms, variant: str) -> dict[str, Arms]:
    key, prefix = VARIED[variant]
    parts = sorted(arms.where("variant", variant).by(key), key=lambda p: _position(p[1].runs[0]))
    return {prefix + (f"{value:g}" if prefix else value): own for value, own in parts}


def _ratios(arms: Arms, variants: tuple[str, ...], metric: str, bound: str) -> Iterator[Check]:
    def ratio(run: StoredRun) -> float:
        limit = value_of(run, bound)  # an infinite bound is not reproduced by holding
        return value_of(run, metric) / limit if 0 < limit < math.inf else math.nan

    quantity = "measured ÷ bound" if metric in (STABILITY, GAP) else "Corollary 2 ÷ s"
    for variant in [v for v in variants if v in arms.values("variant")] or variants:
        for name, own in _arms_of(arms, variant).items():
            yield mean_is(f"{name}: {quantity}", own.per_seed(ratio), below=1)


def _independent(arms: Arms) -> Iterator[Check]:
    for name, own in _arms_of(arms, "graph").items():
        values = own.per_seed("theory/correlation")
        yield mean_is(f"{name}: correlation", values, above=-0.1, below=0.1)


def _centred(arms: Arms) -> Iterator[Check]:
    for name, own in _arms_of(arms, "graph").items():
        ratios = own.per_seed("theory/mu") / own.per_seed("theory/sigma")
        yield mean_is(f"{name}: μ ÷ σ", ratios, below=0.5)


def _large(arms: Arms) -> Iterator[Check]:
    def product(run: StoredRun) -> float:
        s, sigma, mu, least = (value_of(run, f"theory/{k}") for k in ("s", "sigma", "mu", "mu0"))
        return run.settings["workers"] * s * least**2 / (sigma**2 + mu**2) if s else math.nan

    for name, own in _arms_of(arms, "graph").items():
        yield mean_is(f"{name}: m·d·μ₀²", own.per_seed(product), above=1)


def _trend(arms: Arms, variant: str, metric: str, sign: int) -> Iterator[Check]:
    if len(parts := _arms_of(arms, variant)) < 2:
        raise Missing(f"it needs two values of {VARIED[variant][0]}")
    measure: Measure = metric if metric == GAP else log_of(metric)
    quantity = {STABILITY: "ln ε²", GAP: "gap"}.get(metric, "ln H")
    for low, high in pairwise(list(parts)[::sign]):
        values = parts[high].per_seed(measure), parts[low].per_seed(measure)
        yield exceeds(f"{quantity}, at {high} less at {low}", *values)


def _unmet(arms: Arms) -> str:
    def fails(name: str) -> bool:
        flags = (run.history.get(f"theory_failed/{name}") for run in arms.runs)
        return any(flag is not None and flag.iloc[-1] for flag in flags)

    unmet = ", ".join(filter(fails, SETUP))
    return unmet and f"Some runs are outside its conditions: {unmet}."


def _chart(variant: str, metric: str, arms: Arms) -> Chart:
    shown = {"measured ε²": STABILITY, "Corollary 2": "theory/corollary2", "s": "theory/s"}
    if metric == GAP:
        shown = {"measured gap": GAP, "Theorem 4": "theory/theorem4", "Lemma 3": "theory/lemma3"}
        shown |= {"Lemma 3, our form": "theory/lemma3_tight"}
    own, axis = arms.where("variant", variant), AXES[variant]
    label = "stability" if metric == STABILITY else "generalization gap"
    data = pd.concat(
        own.frame({axis: _position, label: of_last(key)}).assign(quantity=name)
        for name, key in shown.items()
    )
    return lines(
        f"{label.split()[-1]}-by-{variant}",
        f"The {label} and its bounds, against {axis}",
        data,
        x=axis,
        y=label,
        hue="quantity",
        log_x=variant != "graph",
        log_y=bool((data[label] > 0).all()),
        markers=True,
        caption="The gap is the twins' unbiased estimate." * (metric == GAP),
    )


CHARTS = [partial(_chart, variant, metric) for metric in (STABILITY, GAP) for variant in AXES]
