"""What a run tells as it goes, and what it returns."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from torch import Tensor, nn

if TYPE_CHECKING:
    from dsgd.checkpoints.checkpoint import Part, State
    from dsgd.stability.gaussian import GaussianCheck
    from dsgd.stability.twins import Twins
    from dsgd.theory.report import BoundsReport

Columns = dict[str, np.ndarray]


@dataclass(frozen=True, kw_only=True)
class Outcome:
    status: Literal["finished", "diverged"]
    step: int
    metrics: dict[str, float]
    """Those of the last evaluation."""
    history: list[dict[str, float]] = field(repr=False)
    """One row for each evaluation: `step`, then the metrics. `pandas.DataFrame` takes it."""
    twins: "Twins | None" = field(repr=False)
    """Each twin's values. This and the rest are None unless the settings ask for them."""
    control: Columns | None = field(repr=False)
    """A row for each controlled step. `pandas.DataFrame` takes it."""
    repeats: Columns | None = field(repr=False)
    """A row for each evaluation and independent repeat."""
    examples: Columns | None = field(repr=False)
    """Each training example's last loss."""
    incoherence: Columns | None = field(repr=False)
    """For a network, each fixed loss's last value and its μ."""
    gaussian: "GaussianCheck | None" = field(repr=False)
    bounds: "BoundsReport | None" = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class Result(Outcome):
    model: nn.Module = field(repr=False)
    """The consensus model, on the CPU and in eval mode."""
    preprocessing: dict[str, Any] = field(repr=False)
    """What the model's inputs and outputs mean: `normalization` and `labels`."""


@dataclass(frozen=True)
class Started:
    """The first event. Whatever an earlier attempt told beyond this is void."""

    step: int
    done: int
    history: list[dict[str, float]]
    tables: dict[str, Columns]


@dataclass(frozen=True)
class Progress:
    run: Literal["pilot", "base", "twins"]
    """Which has just advanced."""
    step: int
    """Of the pilot, or else of the base run."""
    loss: float
    """Of the base run's latest batches."""
    done: int
    """Steps of all runs together, out of `total_steps`."""


@dataclass(frozen=True)
class Evaluated:
    step: int
    metrics: dict[str, float]
    rows: dict[str, Columns]
    """The new rows of each table."""


@dataclass(frozen=True)
class SavedPart:
    part: "Part"
    content: bytes


@dataclass(frozen=True)
class Saved:
    """With the parts just before it, a checkpoint."""

    state: "State"


@dataclass(frozen=True)
class Ended:
    outcome: Outcome
    state: dict[str, Tensor]
    """The consensus model's."""


Event = Started | Progress | Evaluated | SavedPart | Saved | Ended
