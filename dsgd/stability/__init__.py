"""Stability by twin runs (Zhu et al. 2022). See docs/stability.md."""

from dsgd.stability.across_runs import Comparison, Uniform, compare, uniform
from dsgd.stability.twins import Twins

__all__ = ["Comparison", "Twins", "Uniform", "compare", "uniform"]
