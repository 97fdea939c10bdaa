"""The bounds of Zhu et al. 2022 and of Ma & Zhou 2020, and their constants."""

from dsgd.theory.bounds import (
    Consensus,
    Constants,
    corollary2,
    corollary5,
    corollary5_h,
    corollary5_risks,
    growth,
    lemma3,
    lemma3_tight,
    theorem1,
    theorem4,
)
from dsgd.theory.constants import holder_fit, phi, risk, spread
from dsgd.theory.incoherence import Incoherence, quadratics_minimizer

__all__ = [
    "Consensus",
    "Constants",
    "Incoherence",
    "corollary2",
    "corollary5",
    "corollary5_h",
    "corollary5_risks",
    "growth",
    "holder_fit",
    "lemma3",
    "lemma3_tight",
    "phi",
    "quadratics_minimizer",
    "risk",
    "spread",
    "theorem1",
    "theorem4",
]
