"""The expressions of Zhu et al. 2022, and estimators for their constants. See docs/theory.md."""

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

__all__ = [
    "Consensus",
    "Constants",
    "corollary2",
    "corollary5",
    "corollary5_h",
    "corollary5_risks",
    "growth",
    "holder_fit",
    "lemma3",
    "lemma3_tight",
    "phi",
    "risk",
    "spread",
    "theorem1",
    "theorem4",
]
