"""The names of the entries that each recipe saves. `python -m tests.promises.layout` writes them down."""

import re
import sys
from collections import defaultdict
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.commands import run
from tests.families import RUNS
from tests.promises.archives import ARCHIVES
from tests.tasks import save_line_demonstrations
from tianshou_ext.storage.checkpoint import read_checkpoint
from tianshou_ext.storage.files import read_mapping
from tianshou_ext.storage.migrations import FORMAT_VERSION
from tianshou_ext.storage.plain import KIND

FILE = Path(__file__).with_name(f"layout-{FORMAT_VERSION}.txt")
# What lies within these is laid out by a library or by the environment, or repeats config.yaml.
OPAQUE = {"asked", "resolved", "options", "env_kwargs", "versions", "generators", "scheduler", "log", "rows"}
OPAQUE |= {"param_groups", "state", "_pre_collect_info_R"}


def paths(value, above):
    if isinstance(value, dict) and value and KIND not in value:
        for name, item in value.items():
            yield from [f"{above}/{name}"] if name in OPAQUE else paths(item, f"{above}/{name}")
    elif isinstance(value, list) and value and isinstance(value[0], dict):
        for item in value:
            yield from paths(item, above)
    else:
        yield above


def layout_of(folder):
    """Numbers, as of layers and files, count as one name."""
    files = {name: read_mapping(folder / name) for name in ("run.json", "config.yaml")}
    files |= {file.name: read_checkpoint(file) for file in (folder / "policy.pt", *folder.glob("replay/*"))}
    return {re.sub(r"\d+", "N", path) for name, contents in files.items() for path in paths(contents, name)}


def written_layout(recipe):
    lines = (line.split() for line in FILE.read_text().splitlines())
    return {path for path, *recipes in lines if recipe in recipes or recipes == ["*"]}


if __name__ == "__main__":
    if any(name.startswith(f"format-{FORMAT_VERSION}-") for name in ARCHIVES):
        sys.exit(f"format {FORMAT_VERSION} is released: first add a step to tianshou_ext/storage/migrations")
    recipes = defaultdict(list)
    with TemporaryDirectory() as folder, chdir(folder):
        save_line_demonstrations("data.npz")
        for recipe, command in RUNS.items():
            assert run(f"train {command} --out {recipe}") == 0
            for path in layout_of(Path(recipe)):
                recipes[path].append(recipe)
    lines = (f"{path} {'*' if len(x) == len(RUNS) else ' '.join(x)}\n" for path, x in sorted(recipes.items()))
    FILE.write_text("".join(lines))
