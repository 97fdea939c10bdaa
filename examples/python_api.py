"""Compare algorithms from Python, with the results as a DataFrame.

python examples/python_api.py
"""

import pandas as pd

from dsgd import Experiment, train

SKEWED = Experiment.from_dict({"workers": 16, "topology": "ring", "data.partition": "shards"})
METHODS: dict[str, dict[str, object]] = {
    "awc": {},
    "gradient tracking": {"algorithm": "gradient_tracking"},
    "choco, top 10%": {"algorithm": "choco"},
    "local SGD": {"algorithm": "atc", "topology": "complete", "algorithm.local_steps": 10},
}


def histories(steps: int = 300, seeds: int = 3) -> pd.DataFrame:
    """A row for each method, seed and evaluation. `orchestrator.run` would also track each run."""
    frames = []
    for method, changes in METHODS.items():
        for seed in range(seeds):
            result = train(SKEWED.override(changes | {"seed": seed, "steps": steps}))
            frames.append(pd.DataFrame(result.history).assign(method=method, seed=seed))
    return pd.concat(frames, ignore_index=True)


def summary(history: pd.DataFrame) -> pd.DataFrame:
    last = history.groupby(["method", "seed"]).last()
    columns = ["val/accuracy", "consensus/distance_sq", "gossip/bytes", "network/seconds"]
    return last[columns].groupby("method").mean()


if __name__ == "__main__":
    print(summary(histories()).to_string())
