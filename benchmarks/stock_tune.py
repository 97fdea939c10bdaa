"""A sweep as Ray's documentation would have it: Tune, the plain loop and Tune's MLflow callback.

python -m benchmarks.stock_tune DIGITS.npz FOLDER [--reuse-actors]
"""

import sys
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ray import tune
from ray.air.integrations.mlflow import MLflowLoggerCallback
from torch import nn

from benchmarks import plain_loop

RATES, WORKERS = [0.01, 0.03, 0.1, 0.2, 0.4, 0.8], [8, 12, 16, 20]
STEPS, EVALUATE_EVERY = 300, 50


def model() -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))


def trial(config: dict[str, Any]) -> None:
    images, labels = plain_loop.read_tensors(config["data"])
    with np.load(config["data"]) as stored:
        held_out = (stored["x_test"] - stored["x_train"].mean()) / stored["x_train"].std()
        val = torch.tensor(held_out, dtype=torch.float32), torch.tensor(stored["y_test"])
    loop = plain_loop.PlainLoop(model(), config["workers"], config["lr"])
    streams, mean = plain_loop.streams(images, labels, config["workers"]), deepcopy(loop.models[0])
    for step in range(1, STEPS + 1):
        loop.step(map(next, streams))
        if step % EVALUATE_EVERY == 0:
            with torch.no_grad():
                for own, *all_workers in zip(
                    *(m.parameters() for m in (mean, *loop.models)), strict=True
                ):
                    own.copy_(torch.stack(all_workers).mean(0))
                splits = {"train_loss": (images, labels), "val_loss": val}
                losses = {
                    k: nn.functional.cross_entropy(mean(x), y) for k, (x, y) in splits.items()
                }
            tune.report({name: float(loss) for name, loss in losses.items()})


def main(data: str, folder: str, *flags: str) -> None:
    from actors.cluster import connected

    callback = MLflowLoggerCallback(f"sqlite:///{folder}/mlflow.db", experiment_name="stock")
    space = {"lr": tune.grid_search(RATES), "workers": tune.grid_search(WORKERS)}
    with connected("local", dashboard=True):  # as `ray.init()`, but on loopback
        results = tune.Tuner(
            trial,
            param_space=space | {"data": Path(data)},
            tune_config=tune.TuneConfig(reuse_actors="--reuse-actors" in flags),
            run_config=tune.RunConfig(storage_path=folder, callbacks=[callback]),
        ).fit()
    if results.errors:
        sys.exit(str(results.errors[0]))
    print(results.get_best_result("val_loss", "min").metrics["val_loss"])  # type: ignore[index]


if __name__ == "__main__":
    main(*sys.argv[1:])
