"""How often R twins tell a ring from the complete graph, by resampling from many twins.

python examples/twins_needed.py
"""

import numpy as np
from scipy.stats import ttest_1samp, ttest_ind

from dsgd import Experiment, train
from dsgd.stability import Twins, compare

COUNTS = (8, 32, 128, 512)


def main(twins: int = 512) -> None:
    settings = {"workers": 32, "steps": 200, "optimizer.schedule": "constant", "eval.every": 200}
    experiment = Experiment.from_dict(settings, {"stability.twins": twins})
    ring, complete = (
        Twins.of(train(experiment.override({"topology": name}))) for name in ("ring", "complete")
    )
    print(f"| measure | complete | ring − complete | {' | '.join(f'R = {r}' for r in COUNTS)} |")
    print("|---" * (3 + len(COUNTS)) + "|")
    for measure in ("distributed", "consensus", "hypothesis", "gap"):
        found = compare(ring, complete, measure)
        a, b = ring.at()[measure], complete.at()[measure]
        shares = " | ".join(detected(a, b, count) for count in COUNTS)
        change = f"{found.difference / found.second:+.1%} ± {found.se / found.second:.1%}"
        print(f"| `{measure}` | {found.second:.3g} | {change} | {shares} |")
    values = ring.at()["distributed"]
    print(f"\nThe largest tenth of the ring's ε² values make {largest_tenth(values):.0%} of it.")
    print("Its 95% interval holds the mean of all in", *(covered(values, r) for r in COUNTS))


def largest_tenth(values: np.ndarray) -> float:
    return np.sort(values)[-max(len(values) // 10, 1) :].sum() / values.sum()


def covered(values: np.ndarray, count: int) -> str:
    samples = values[np.random.default_rng(0).integers(len(values), size=(4000, count))]
    return f"{(ttest_1samp(samples, values.mean(), axis=1).pvalue > 0.05).mean():.0%} of {count}"


def detected(a: np.ndarray, b: np.ndarray, count: int) -> str:
    """The share of 95% intervals that miss 0: on the same pairs, and on unrelated ones."""
    own, other = np.random.default_rng(0).integers(len(a), size=(2, 4000, count))
    tests = ttest_1samp((a - b)[own], 0, axis=1), ttest_ind(a[own], b[other], axis=1)
    return "{:.0%} ({:.0%})".format(*((test.pvalue < 0.05).mean() for test in tests))


if __name__ == "__main__":
    main()
