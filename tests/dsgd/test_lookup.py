import pytest

from dsgd import InputError, lookup


def resolved(source):
    return lookup.resolve("model", lookup.canonical("model", source))


def test_files_of_one_name_stay_apart_and_edits_are_seen(tmp_path):
    for folder, value in [("a", 1), ("b", 2), ("a", 3)]:
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / "my net.py").write_text(f"def build(): return {value}")
        assert resolved(f"{tmp_path / folder}/my net.py:build")() == value


def test_a_file_inside_a_package_keeps_its_relative_imports(tmp_path):
    (package := tmp_path / "looked_up").mkdir()
    (package / "__init__.py").write_text("WIDTH = 7")
    (package / "net.py").write_text("from . import WIDTH\ndef build(): return WIDTH")
    assert resolved(f"{package}/net.py:build")() == 7


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("no_such_package.net:build", "cannot import no_such_package.net"),
        ("tests.user_models:Brancing", "Did you mean Branching?"),
        ("math:pi", "not a function"),
    ],
)
def test_a_wrong_import_path_says_what_is_wrong(source, message):
    with pytest.raises(InputError, match=message):
        resolved(source)


def test_a_function_gets_only_the_offers_that_it_names():
    def build(classes, width=1, **rest):
        return classes, width, rest

    assert lookup.call("model", build, {"width": 2}, classes=3, input_shape=(1,)) == (3, 2, {})
    with pytest.raises(InputError, match=r"model\.args: .*'depth'.* takes width"):
        lookup.call("model", lambda classes, width: None, {"depth": 2}, classes=3)


def test_a_graph_is_a_name_a_path_or_code(tmp_path):
    for file in ("net.csv", "net.py"):
        (tmp_path / file).touch()
    sources = ["Watts-Strogatz", f"{tmp_path}/net.csv", f"{tmp_path}/net.py:build"]
    found = [lookup.canonical("topology", source) for source in sources]
    assert [lookup.is_path(source) for source in found] == [False, True, False]
    assert [lookup.short_name(source) for source in found] == ["small_world", "net.csv", "build"]


@pytest.mark.parametrize("text", ["a\0.csv", "x" * 5000], ids=["nul", "long"])
def test_text_that_cannot_be_a_path_is_bad_input(text):
    with pytest.raises(InputError, match="topology: "):
        lookup.canonical("topology", text)
