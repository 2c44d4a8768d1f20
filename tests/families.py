"""Every family's contract cases, tiny commands and saved checkpoints, found by folder."""

from importlib import import_module
from pathlib import Path

from tianshou_ext import registry
from tianshou_ext.runs.config import OfflineConfig

TESTS = Path(__file__).parent
FAMILIES = [import_module(f"tests.{file.parent.name}.cases") for file in sorted(TESTS.glob("*/cases.py"))]

CASES = [case for family in FAMILIES for case in family.CASES]
_commands = {recipe: command for family in FAMILIES for recipe, command in family.RUNS.items()}
# A command that names another recipe's run folder comes after it.
RUNS = dict(sorted(_commands.items(), key=lambda item: not _commands.keys().isdisjoint(item[1].split()[1:])))
OFFLINE = [recipe for recipe in RUNS if issubclass(registry.config_class(recipe), OfflineConfig)]
# Each is in format version 1, with what it answered in `answers.json` beside it. Never write them anew.
CHECKPOINTS = {file.stem: file for file in TESTS.glob("*/checkpoints/*.pt")}
