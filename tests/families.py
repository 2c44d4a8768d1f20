"""Every family's contract cases, tiny commands and saved checkpoints, found by folder."""

from importlib import import_module
from pathlib import Path

from tests.marks import slow_except
from tianshou_ext import registry
from tianshou_ext.runs.config import OfflineConfig

TESTS = Path(__file__).parent
FAMILIES = [import_module(f"tests.{file.parent.name}.cases") for file in sorted(TESTS.glob("*/cases.py"))]

CASES = [case for family in FAMILIES for case in family.CASES]
_commands = {recipe: command for family in FAMILIES for recipe, command in family.RUNS.items()}
# The recipes whose run folders a command names. In `RUNS` it comes after them.
INPUTS = {recipe: _commands.keys() & command.split()[1:] for recipe, command in _commands.items()}
RUNS = dict(sorted(_commands.items(), key=lambda item: bool(INPUTS[item[0]])))
# For a test that trains or exports: `make test` takes the recipe that a family lists last, and CI takes all.
EACH_RECIPE = slow_except(RUNS, [list(family.RUNS)[-1] for family in FAMILIES])
OFFLINE = [recipe for recipe in RUNS if issubclass(registry.config_class(recipe), OfflineConfig)]
# Each is in format version 1, with what it answered in `answers.json` beside it. Never write them anew.
CHECKPOINTS = {file.stem: file for file in TESTS.glob("*/checkpoints/*.pt")}
