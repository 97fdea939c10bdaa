"""The README, the tutorial and the guide to extending, followed as they are written."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.manual, pytest.mark.timeout(900)]

ROOT = Path(__file__).parents[1]
NUMBER = re.compile(r"\d+(?:\.\d+)?")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """An empty folder, an activated environment, and no running cluster."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("RAY_TMPDIR", os.environ["HOME"] + "/m")
    monkeypatch.setenv("COLUMNS", "200")


def page(name):
    return (ROOT / name).read_text("utf-8")


def blocks(text):
    return re.findall(r"^```(\w*)\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)


def commands(text, language="sh"):
    code = "".join(body for kind, body in blocks(text) if kind == language)
    return [words_of(line) for line in code.replace("\\\n", "").splitlines()]


def words_of(line):
    return shlex.split(line.removeprefix("$ "), comments=True)


def files(text):
    """A block after a line that is only a path and a colon."""
    return dict(re.findall(r"^\[?`([\w/.]+)`\S*:\n\n```\w+\n(.*?)^```$", text, re.S | re.M))


def save(contents):
    for name, content in contents.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content, "utf-8")


def run(words, interrupt_at=None):
    """All that the command prints. Ctrl-C is pressed at the first line with `interrupt_at`."""
    lines, expected = [], 130 if interrupt_at else 0
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(words, text=True, **pipes) as process:
        try:
            for line in process.stdout:
                lines.append(line)
                if interrupt_at and re.search(interrupt_at, line):
                    process.send_signal(signal.SIGINT)
                    interrupt_at = None
        except BaseException:  # a timeout must not wait for the command
            process.terminate()
            raise
    assert process.returncode == expected, shlex.join(words) + "\n" + "".join(lines)
    return "".join(lines)


def assert_shows(output, shown):
    """Each shown line is there, in order. Its numbers may be a little off, as on another CPU."""

    def is_like(line, wanted):
        if NUMBER.sub("#", line).split() != NUMBER.sub("#", wanted).split():
            return False
        found, stated = ([*map(float, NUMBER.findall(text))] for text in (line, wanted))
        return found == pytest.approx(stated, rel=0.02, abs=0.02)

    lines = iter(output.splitlines())
    for wanted in filter(None, shown.splitlines()):
        assert any(is_like(line, wanted) for line in lines), f"no {wanted!r} in:\n{output}"


def summary(name):
    return json.loads(Path("results", name, "summary.json").read_text("utf-8"))


def test_the_tutorial_shows_the_files_in_examples():
    shown = files(page("docs/tutorial.md"))
    stored = [path.relative_to(ROOT).as_posix() for path in ROOT.glob("examples/tutorial/*.*")]
    assert shown == {name: page(name) for name in stored}


def test_the_tutorial_prints_what_it_says():
    text, outputs = page("docs/tutorial.md"), {}
    save(files(text))
    for language, body in blocks(text):
        if language == "sh" and body != "dsgd ui\n":
            words = words_of(body.replace("\\\n", ""))
            output = run(words, r"^trial +\d" if words[1] == "sweep" else None)
            outputs[words[1]] = output
        elif language == "text":
            assert_shows(output, body)

    assert "ended earlier, and are not run again" in outputs["resume"]
    for trial in summary("budget")["trials"]:
        assert (trial["status"] == "diverged") == (trial["params"]["optimizer.lr"] == 10.0)
        if trial["status"] == "finished":  # one more step would be over the budget
            sent, steps = (trial["metrics"][f"gossip/{key}"] for key in ("bytes", "rounds"))
            assert sent <= 300e6 < sent + sent / steps
    accuracy = summary("final")["metrics"]["val/accuracy"]
    assert outputs["examples/tutorial/predict.py"] == f"accuracy {accuracy:.2%}\n"


def test_the_readmes_commands_run():
    """All but the server and the download."""
    shutil.copytree(ROOT / "examples", "examples")
    smaller = {"run": ["steps=50"], "baseline": ["steps=50"], "study": ["seeds=[0,1]", "steps=64"]}
    chosen = [
        words
        for words in commands(page("README.md"))
        if words[0] == "dsgd" and not {"ui", "data=mnist"} & {*words}
    ]
    assert {"run", "resume", "report", "study", "baseline", "topology"} <= {w[1] for w in chosen}
    for words in chosen:
        output = run(words + smaller.get(words[1], []))
        assert "diverged" not in output
        assert "failed" not in output


def test_a_file_and_a_line_add_a_built_in(monkeypatch):
    text = page("docs/extending.md")
    for name in ("dsgd", "actors", "orchestrator", "tune_spaces", "examples"):
        shutil.copytree(ROOT / name, name)
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()))
    save(files(text))
    catalog = page("dsgd/catalog.py")
    for kind, line in re.findall(r"^Under `(.+?)`, add `(.+?)`", text, re.MULTILINE):
        catalog = catalog.replace(f"{kind}: {{\n", f"{kind}: {{\n{line}\n")
    save({"dsgd/catalog.py": catalog})

    (outside,), (built_in, study) = commands(text), commands(text, "console")
    run([*outside, "--local"])
    run([*built_in, "name=new"])
    run(["dsgd", "download", "wine"])
    assert summary("new")["metrics"]["train/accuracy"] > 0.95
    assert re.search(r"^reproduced +One changing peer", run(study), re.MULTILINE)
