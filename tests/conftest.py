import os
import shutil
import signal
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """Keep Ray on loopback, away from metadata addresses and from the developer's own clusters."""
    scratch = tempfile.mkdtemp(prefix="dsgd", dir="/tmp")  # short, since it holds Ray's sockets
    config.add_cleanup(lambda: shutil.rmtree(scratch, ignore_errors=True))
    Path(scratch, "ray_bootstrap_config.yaml").write_text("{}")
    os.environ.update(
        HOME=scratch,
        RAY_TMPDIR=scratch,
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        RAY_USAGE_STATS_ENABLED="0",
        MLFLOW_DISABLE_TELEMETRY="true",
        CUDA_VISIBLE_DEVICES="",
    )
    # A shell's background job ignores Ctrl-C, and so would the commands that the tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for name in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI", "FORCE_COLOR", "SSH_CONNECTION"):
        os.environ.pop(name, None)


@pytest.fixture
def npz(tmp_path):
    """Writes an .npz. With only x and y, they are both the training and the held-out set."""

    def write(x=None, y=None, name="data.npz", **arrays):
        if x is not None:
            arrays = {"x_train": x, "y_train": y, "x_test": x, "y_test": y} | arrays
        np.savez(tmp_path / name, **arrays)
        return str(tmp_path / name)

    return write
