import pytest

pytest.register_assert_rewrite("tests.faults.commands")


@pytest.fixture
def place(tmp_path):
    from tests.faults.commands import Place

    with Place(tmp_path) as place:
        yield place
