"""Search spaces: their format, the shipped ones, and their translation into Ray Tune's terms."""

from pathlib import Path

from tune_spaces.space import SearchSpace

__all__ = ["SHIPPED", "STUDIES", "SearchSpace"]

SHIPPED = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.yaml"))}
STUDIES = {path.stem: path for path in sorted(Path(__file__).parent.glob("studies/*.yaml"))}
