import re
import shlex
from itertools import pairwise

import pytest

from dsgd import Experiment, InputError
from orchestrator.config import as_yaml, load_experiment, load_space
from orchestrator.studies.spaces import study_space
from tests.orchestrator.conftest import ROOT
from tune_spaces import SHIPPED
from tune_spaces.points import first_points

CLEAN = "# é\nworkers: 8\ntopology: grid\noptimizer:\n  lr: 0.001\n  clip_norm: null\n"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("0.001", "1e-3").replace("grid", "Grid").replace("null", "None").encode(),
        b"workers: 8.0\ntopology: {name: grid}\noptimizer.lr: .001\nmodel:\n",
    ],
)
def test_files_as_people_save_them_give_the_clean_result(tmp_path, content):
    (tmp_path / "my run.yaml").write_bytes(content)
    expected = Experiment(workers=8, topology="grid", optimizer={"lr": 0.001})
    assert load_experiment([str(tmp_path / "my run.yaml")]) == expected


def test_overrides_win_over_the_file_and_text_stays_text(tmp_path):
    (file := tmp_path / "lr=1.yaml").write_text("optimizer: {name: adam, lr: 1}")
    words = ["optimizer=adamw", "name=007", "tracking.tags.note=a: ${b", "model.args.hidden=[4,2]"]
    experiment = load_experiment([*words, str(file), "steps=1e3"])
    assert (experiment.optimizer.name, experiment.optimizer.lr) == ("adamw", 1)
    assert (experiment.name, experiment.steps) == ("007", 1000)
    assert experiment.tracking.tags == {"note": "a: ${b"}
    assert experiment.model.args == {"hidden": [4, 2]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("workers: 4\nworkers: 8", "line 2.*duplicate key"),
        ("optimizer:\n\tlr: 1", "line 2"),
        ("seed: 010", "010 is ambiguous"),
        ("steps: ${absent}", "absent"),
        ("- workers", "key: value"),
        ("workers=4", "key: value"),
        ("workers: !!python/object/apply:os.getpid []", "not valid YAML"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, content, message):
    (tmp_path / "bad.yaml").write_text(content)
    with pytest.raises(InputError, match=message):
        load_experiment([str(tmp_path / "bad.yaml")])


def test_interpolations_see_the_overrides(tmp_path):
    (tmp_path / "run.yaml").write_text("workers: 4\ncluster:\n  actors: ${workers}")
    assert load_experiment([str(tmp_path / "run.yaml"), "workers=8"]).cluster.actors == 8


def test_written_settings_read_back_the_same(tmp_path):
    tags = {
        "number": "1e3",
        "secret": "${oc.env:HOME}",
        "word": "no",
        "odd": "${ é: #",
        "q": "???",
        "slash": r"\${a}\\${b}",
    }
    experiment = Experiment(optimizer={"lr": 1e-5}, tracking={"tags": tags}, loss="math:sqrt")
    (tmp_path / "config.yaml").write_text(as_yaml(experiment), "utf-8")
    assert load_experiment([str(tmp_path / "config.yaml")]) == experiment


def test_the_config_reference_is_the_one_that_the_settings_generate():
    from docs.config_table import PAGES, table

    for page, settings in PAGES.items():
        assert table(settings) in page.read_text("utf-8"), "run docs/config_table.py"


def test_every_command_in_the_docs_has_valid_settings(monkeypatch):
    monkeypatch.chdir(ROOT)
    pages = "\n".join(
        page.read_text("utf-8") for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    )
    commands = re.findall(
        r"^dsgd (?:run|baseline) ([^#\n]*)", pages.replace("\\\n", ""), re.MULTILINE
    )
    assert len(commands) > 5
    for command in commands:
        words = [word for word in command.split() if not re.search(r"^--|\.npz|photos|NAME", word)]
        load_experiment(words)
    sweeps = re.findall(r"^dsgd sweep ([^#\n]*)", pages.replace("\\\n", ""), re.MULTILINE)
    assert len(sweeps) > 3
    for name, *words in map(shlex.split, sweeps):
        if name in SHIPPED:
            assert first_points(
                load_space(name, [w for w in words if not re.search(r"^--|\.npz|my_", w)])
            )


def test_every_study_in_the_docs_has_valid_settings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pages = "\n".join(
        page.read_text("utf-8") for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    )
    for file in re.findall(r"data=([\w-]+\.npz)", pages):
        (tmp_path / file).touch()
    commands = re.findall(r"^dsgd study ([^#\n]*)", pages.replace("\\\n", ""), re.MULTILINE)
    assert len(commands) > 3
    for name, *words in map(shlex.split, commands):
        options = dict(pairwise(words))
        scale, protocol = options.get("--scale", "quick"), options.get("--protocol")
        assert first_points(study_space(name, scale, protocol, [w for w in words if "=" in w]))


def test_the_search_spaces_in_the_docs_are_valid(tmp_path):
    examples = re.findall(
        r"```yaml\n(.*?)```", (ROOT / "docs/sweeps.md").read_text("utf-8"), re.DOTALL
    )
    assert examples
    for text in examples:
        (file := tmp_path / "space.yaml").write_text(text, "utf-8")
        assert first_points(load_space(file))
