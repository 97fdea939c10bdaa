import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DSGD = str(Path(sys.executable).with_name("dsgd"))


def dsgd(*arguments, cwd, env=None, expect=0):
    """Run the installed command as a user would."""
    done = subprocess.run(
        [DSGD, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert done.returncode == expect, done.stdout + done.stderr
    return done


@pytest.fixture(autouse=True)
def own_ray_folder(monkeypatch):
    """The two-node cluster of other tests must not count as a running one here."""
    monkeypatch.setenv("RAY_TMPDIR", os.environ["HOME"] + "/o")
