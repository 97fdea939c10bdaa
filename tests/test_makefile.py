"""The Makefile in a new folder, with real environments and a pip that installs nothing."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
MARKERS = {line.split(":")[0] for line in PROJECT["tool"]["pytest"]["ini_options"]["markers"]}


@pytest.fixture
def clone(tmp_path):
    (clone := tmp_path / "my clone/orchestrator").mkdir(parents=True)
    (clone / "main.py").write_text("print('the demo ran')")
    for name in ("Makefile", "pyproject.toml", "requirements.txt"):
        shutil.copy(ROOT / name, clone.parent)
    (clone.parent / "pip.py").write_text("print('pip ran')")  # `python -m pip` finds it first
    return clone.parent


@pytest.fixture
def old_python(tmp_path):
    """A `python3` that reports 3.9.6, as the one that comes with macOS does."""
    (script := tmp_path / "python3").write_text(
        '#!/bin/sh\n[ "$1" = --version ] && echo Python 3.9.6 && exit\n'
        f'exec "{sys.executable}" -c "import sys; sys.version_info = (3, 9, 6); $2"\n'
    )
    script.chmod(0o755)
    return script


def make(*words, cwd, **variables):
    outer = ("MAKEFLAGS", "MAKELEVEL", "PYTHON", "PYTEST_ARGS")
    env = {name: value for name, value in os.environ.items() if name not in outer} | variables
    return subprocess.run(["make", *words], cwd=cwd, env=env, capture_output=True, text=True)


def demo(clone):
    done = make("demo", f"PYTHON={sys.executable}", cwd=clone)
    assert "the demo ran" in done.stdout, done.stderr
    return done.stdout


@pytest.mark.parametrize("target", ["demo", "test"])
def test_an_old_python_is_named_with_the_way_out(clone, old_python, target):
    done = make(target, f"PYTHON={old_python}", cwd=clone)
    assert done.returncode
    assert f"needs Python 3.11 or newer, and {old_python} is Python 3.9.6." in done.stderr
    assert f"make {target} PYTHON=" in done.stderr
    assert not (clone / ".venv").exists()


def test_a_missing_python_is_named(clone):
    assert "absent is not installed" in make("demo", "PYTHON=absent", cwd=clone).stderr


def test_a_newer_python_beside_an_old_python3_is_found(clone, old_python):
    old_python.with_name("python3.14").symlink_to(sys.executable)
    path = f"{old_python.parent}:{os.environ['PATH']}"
    assert "python3.14 -m venv" in make("--dry-run", "demo", cwd=clone, PATH=path).stdout


def test_a_half_made_environment_is_made_again_and_a_whole_one_is_kept(clone):
    (clone / ".venv/bin").mkdir(parents=True)
    (clone / ".venv/bin/python").symlink_to(sys.executable)
    assert "-m venv" in demo(clone)
    assert "pip ran" not in demo(clone)

    (clone / ".venv/.installed").unlink()  # as when pip is interrupted
    again = demo(clone)
    assert "pip ran" in again and "-m venv" not in again


def test_an_environment_whose_python_is_gone_is_made_and_filled_again(clone):
    (clone / ".venv/bin").mkdir(parents=True)
    (clone / ".venv/bin/python").symlink_to(clone / "uninstalled")
    for name in ("bin/activate", ".installed", ".installed-dev"):
        (clone / ".venv" / name).touch()
    assert "pip ran" in demo(clone)
    assert ".[dev]" in make("--dry-run", "test", cwd=clone).stdout


def test_each_marker_has_a_target_and_is_left_out_of_make_test(clone):
    def selection(target):
        printed = make("--dry-run", target, "PYTEST_ARGS=-x", cwd=clone).stdout
        return re.search(r"pytest -m (.*) -x\n", printed)[1]

    assert {selection(f"test-{marker}") for marker in MARKERS} == MARKERS
    assert set(re.fullmatch(r'"not \((.*)\)"', selection("test"))[1].split(" or ")) == MARKERS


def test_both_kinds_of_ci_call_every_target():
    targets = {"test", *(f"test-{marker}" for marker in MARKERS)}
    assert set(re.findall(r"^make (\S+)$", (ROOT / ".ci/run").read_text(), re.MULTILINE)) == targets
    workflow = yaml.safe_load((ROOT / ".github/workflows/ci.yml").read_text())
    matrix = workflow["jobs"]["test"]["strategy"]["matrix"]
    assert {*matrix["target"], *(job["target"] for job in matrix["include"])} == targets
