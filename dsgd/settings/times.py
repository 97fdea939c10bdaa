"""Times in settings: up to 1 a share of the run, above 1 a step."""

import math


def as_step(time: float, steps: int) -> int:
    """The first step at or after `time`."""
    # Rounding first keeps 0.07 × 100 = 7.000000000000001 from becoming step 8.
    return math.ceil(round(time * steps, 6)) if time <= 1 else int(time)


def pinned(time: float, steps: int) -> float:
    """`time` as a step. Step 1 stays a share, since 1 would mean the whole run."""
    step = as_step(time, steps)
    return time if step == 1 else step
