"""The package as a stranger gets it: in a new environment, used from outside the checkout."""

import json
import os
import pwd
import shutil
import subprocess
import sys
import tempfile
from email import message_from_bytes
from pathlib import Path
from zipfile import ZipFile

import pytest

pytestmark = [pytest.mark.install, pytest.mark.timeout(1800)]

ROOT = Path(__file__).parents[1]
PACKAGES = ("dsgd", "actors", "orchestrator", "tune_spaces")


def call(*command, cwd, **variables):
    """Returns stdout. Nothing in its environment leads back to the checkout."""
    inherited = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "VIRTUAL_ENV")}
    env = inherited | {"PATH": os.defpath} | variables
    done = subprocess.run([*map(str, command)], cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def pip(python, *arguments, cwd):
    """With the developer's own pip settings and cache, which the tests' scratch HOME hides."""
    home = pwd.getpwuid(os.getuid()).pw_dir
    call(python, "-m", "pip", *arguments, cwd=cwd, HOME=home, PATH=os.environ["PATH"])


def git(*arguments, cwd):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    return call("git", *identity, *arguments, cwd=cwd, PATH=os.environ["PATH"])


@pytest.fixture(scope="module")
def tracked():
    names = git("ls-files", "-z", cwd=ROOT).split("\0")
    return [name for name in names if (ROOT / name).is_file()]


@pytest.fixture(scope="module")
def repository(tracked, tmp_path_factory):
    """The tracked files as they are now, so a stale `build/` or `.egg-info` can hide no fault."""
    copy = tmp_path_factory.mktemp("repository")
    for name in tracked:
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, copy / name, follow_symlinks=False)
    for words in ("init", "add --force .", "commit --message copy"):
        git(*words.split(), cwd=copy)
    return copy


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    pip(sys.executable, "wheel", "--no-deps", repository, cwd=folder)
    (built,) = folder.glob("dsgd-*-py3-none-any.whl")
    return built


@pytest.fixture(params=["wheel", "git"])
def venv(request, repository):
    """Not in `tmp_path`, which pytest keeps: with PyTorch's CUDA libraries it takes 7 GB."""
    from_git = request.param == "git"
    source = f"git+{repository.as_uri()}" if from_git else request.getfixturevalue("wheel")
    with tempfile.TemporaryDirectory() as folder:
        call(sys.executable, "-m", "venv", folder, cwd=folder)
        pip(Path(folder, "bin/python"), "install", "--no-compile", source, cwd=folder)
        yield Path(folder).resolve()


def test_the_wheel_holds_every_file_of_the_packages_and_no_other(wheel, tracked):
    with ZipFile(wheel) as archive:
        shipped = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert shipped == {name for name in tracked if name.split("/")[0] in PACKAGES}
    assert shipped >= {
        "tune_spaces/quickstart.yaml",
        "tune_spaces/studies/sampling.yaml",
        "orchestrator/reports/report.html",
        "orchestrator/reports/report.css",
        *(f"{package}/py.typed" for package in PACKAGES),
    }


def test_the_wheel_carries_its_licence_and_a_version_that_the_changelog_has(wheel):
    with ZipFile(wheel) as archive:
        info = "-".join(wheel.name.split("-")[:2]) + ".dist-info"
        assert archive.read(f"{info}/licenses/LICENSE") == (ROOT / "LICENSE").read_bytes()
        metadata = message_from_bytes(archive.read(f"{info}/METADATA"))
    assert metadata["License-Expression"] == "Apache-2.0"
    assert f"\n## {metadata['Version']}\n" in (ROOT / "CHANGELOG.md").read_text("utf-8")


def test_a_new_environment_runs_a_sweep_a_study_and_a_report(venv, tmp_path):
    def dsgd(words):
        return call(venv / "bin/dsgd", *words.split(), cwd=tmp_path)

    where = call(venv / "bin/python", "-c", "import dsgd; print(dsgd.__file__)", cwd=tmp_path)
    assert Path(where.strip()).is_relative_to(venv)

    printed = dsgd("sweep quickstart name=swept steps=20 seeds=[0]")
    summary = json.loads((tmp_path / "results/swept/summary.json").read_text())
    assert len(summary["trials"]) == 24
    assert {trial["status"] for trial in summary["trials"]} <= {"finished", "diverged"}
    assert summary["mlflow_run_id"]
    # The environment is not active, and the command to paste next must work all the same.
    *_, program, command = printed.split()
    assert (Path(program).resolve(), command) == (venv / "bin/dsgd", "ui")

    study = json.loads(dsgd("study sampling name=studied steps=64 seeds=[0,1] --json"))
    assert study["status"] == "finished"
    assert study["findings"]

    report = json.loads(dsgd("report swept studied --json"))
    assert "<figure" in Path(report["report"]).read_text("utf-8")
    assert list(Path(report["figures"]).glob("*.pdf"))
