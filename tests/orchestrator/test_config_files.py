import json

import pytest

from dsgd import Experiment, InputError
from orchestrator.config import as_yaml, load_experiment, load_space
from orchestrator.reports.stored import stored_runs
from tune_spaces.points import first_points

ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{k + 1}: &a{k + 1} [*a{k}, *a{k}]\n" for k in range(40))
DOUBLING = f"a0: {'x' * 9999}\n" + "".join(f"a{k + 1}: ${{a{k}}}${{a{k}}}\n" for k in range(40))
BAD = {
    "aliases": (ALIASES, "more than 250,000 values"),
    "an alias in itself": ("a: &a [*a]", "more than 250,000 values"),
    "references": (DOUBLING, "exceed 250,000 values or 16 MB"),
    "a circle": ("steps: ${seed}\nseed: ${steps}", "refers to itself"),
    "nesting": ("a: " + "[" * 40 + "]" * 40, "more than 32 levels"),
    "a stack's worth": ("a: " + "[" * 100_000, "nest"),
    "dots": ("a." * 400 + "b: 1", "more than 32 levels"),
    "size": ("#" * (2**24 + 1), "limit of 16 MB"),
    "environment": ("tracking.tags.a: ${oc.env:HOME}", "oc.env are not read"),
    "dotted twice": ("optimizer.lr: 1\noptimizer: {lr: 2}", "line 2.*optimizer.lr, which line 1"),
    "name twice": ("topology: ring\ntopology.name: grid", "duplicate key topology.name"),
    "emptied": ("optimizer.lr: 1\noptimizer:", "duplicate key optimizer"),
    "section twice": ("data: {seed: 1}\ndata: {alpha: 2}", "duplicate key data"),
    "tab": ("optimizer:\n\tlr: 1", "not tabs"),
    "odd indent": ("optimizer:\n\xa0\xa0lr: 1", "line 2.*non-breaking"),
    "odd space": ("steps: 3\nworkers:\xa08\nseed: 1", "non-breaking"),
    "curly quotes": ("tracking.experiment: \u201cmine\u201d", "curly quotes"),
    "empty": ("# nothing", "holds no settings"),
    "quoted number": ("workers: '8'", "without quotes"),
    "pasted": ("```yaml\nworkers: 8\n```", "Remove the lines with"),
    "name": ("name: ../outside", "expected a folder name"),
}


@pytest.mark.parametrize(("content", "message"), BAD.values(), ids=BAD)
def test_a_file_is_refused_with_its_cause(tmp_path, content, message):
    (tmp_path / "bad.yaml").write_text(content, "utf-8")
    with pytest.raises(InputError, match=message):
        load_experiment([str(tmp_path / "bad.yaml")])


@pytest.mark.parametrize(
    "content",
    [
        json.dumps({"seed": 2, "data": {"seed": 2}, "optimizer": {"lr": 1e-5}}, indent="\t"),
        "seed: &s 2\ndata: {<<: {seed: 1}, seed: *s}\noptimizer: sgd\noptimizer.lr: 1E-5",
        "seed: ${data.seed}\ndata.seed: 2\noptimizer.lr: 1e-5",
        "seed: 2\ndata:\n  seed: ${..seed}\noptimizer.lr: .1e-4",
    ],
)
def test_json_aliases_and_references_are_read(tmp_path, monkeypatch, content):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "a=b c.json").write_text(content)
    expected = Experiment(seed=2, data={"seed": 2}, optimizer={"lr": 1e-5})
    assert load_experiment(["~/a=b c.json"]) == expected


def test_long_lists_and_text_that_looks_like_a_slip_read_back(tmp_path):
    tags = {"a": "\u201cso\u201d", "b": "089", "c": "x:\xa0y", "d": "2020-01-02", "e": "1:30"}
    experiment = Experiment(data={"order": range(12_000)}, tracking={"tags": tags})
    (tmp_path / "config.yaml").write_text(as_yaml(experiment), "utf-8")
    assert load_experiment([str(tmp_path / "config.yaml")]) == experiment


@pytest.mark.parametrize("case", ["aliases", "nesting"])
def test_a_stored_config_has_the_same_limits(tmp_path, case):
    (tmp_path / "config.yaml").write_text(BAD[case][0])
    (tmp_path / "summary.json").write_text('{"format": 1, "status": "finished"}')
    with pytest.raises(InputError, match=BAD[case][1]):
        stored_runs(tmp_path)


GRID = {"grid": list(range(1, 1001))}


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"space": dict.fromkeys(["steps", "batch_size", "workers"], GRID)}, "10,000 points"),
        ({"space": {"steps": GRID}, "seeds": list(range(101))}, "100,000 runs"),
        ({"space": {"steps": {"grid": list(range(10_001))}}}, "10,000 values"),
        ({"space": {f"model.args.a{k}": {"grid": [1]} for k in range(101)}}, "100 keys"),
        ({"variants": {f"v{k}": {} for k in range(1001)}}, "more than 1,000"),
        ({"variants": {"a": {}, "b": {}}, "search": "optuna", "samples": 9999}, "10,000 points"),
        ({"space": {"steps": {"randint": [1, 1e30]}}, "search": "optuna"}, "steps: expected"),
    ],
)
def test_a_space_past_a_limit_is_refused(tmp_path, space, message):
    (tmp_path / "space.json").write_text(json.dumps(space))
    with pytest.raises(InputError, match=message):
        first_points(load_space(tmp_path / "space.json"))
