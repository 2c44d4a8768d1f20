import pytest

from tests.families import RUNS
from tests.promises.layout import layout_of, written_layout


@pytest.mark.parametrize("name", RUNS)
def test_the_saved_layout_is_that_of_its_format(name, trained):
    assert layout_of(trained / name) == written_layout(name), (
        "A saved file has other entries. Make the migrations give them to older files, in a new step if this "
        "format is released, and then run `python -m tests.promises.layout`."
    )
