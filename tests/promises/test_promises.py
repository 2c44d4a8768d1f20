"""What the released manual shows is still there. `names.json` lists it."""

import inspect
import json
from pathlib import Path
from pkgutil import resolve_name

import pytest

from tests.commands import run
from tianshou_ext import registry

HERE = Path(__file__).parent
PROMISED = json.loads((HERE / "names.json").read_text("utf-8"))


def test_every_name_takes_its_arguments_in_their_order():
    for name, arguments in PROMISED["names"].items():
        function = resolve_name(name)
        parameters = inspect.signature(function).parameters if arguments else {}
        assert set(arguments) <= set(parameters), name
        positional = [
            x.name for x in parameters.values() if x.kind is x.POSITIONAL_OR_KEYWORD and x.name != "self"
        ]
        assert positional[: len(arguments)] == arguments[: len(positional)], name


@pytest.mark.parametrize("command", PROMISED["flags"])
def test_every_command_has_its_flags(command, capsys):
    with pytest.raises(SystemExit):
        run(f"{command} --help")
    assert set(PROMISED["flags"][command]) <= {word.strip(",") for word in capsys.readouterr().out.split()}


@pytest.mark.parametrize("recipe", PROMISED["presets"])
def test_every_recipe_has_its_presets(recipe):
    assert set(PROMISED["presets"][recipe]) <= set(registry.presets(recipe))


def test_every_example_is_there():
    assert set(PROMISED["examples"]) <= {path.name for path in (HERE.parents[1] / "examples").iterdir()}
