"""From the plain data of an older file to today's format. This is the only code that knows an old one.

Each format has a module, with the step to it from the format before: `checkpoint` and `options` take plain
data and return it. Nothing here imports torch.
"""

from collections.abc import Callable
from types import ModuleType

from tianshou_ext.errors import require
from tianshou_ext.storage.migrations import format_2, format_3
from tianshou_ext.storage.migrations.plain import Plain

STEPS = {2: format_2, 3: format_3}
FORMAT_VERSION = max(STEPS)

Reader = Callable[[], Plain]
"""Gives another file of the same run, or nothing if there is none."""


def _steps_for(saved: Plain, file: object) -> list[ModuleType]:
    version = saved.get("format_version", 1)  # run.json and config.yaml have one since format 3
    require(isinstance(version, int), f"{file} is damaged: its format version is {version!r}")
    require(
        version <= FORMAT_VERSION,
        f"{file} has format version {version}, newer than this tianshou-ext: upgrade it",
    )
    # Format 2 gained entries while it kept its number. The step to it adds only what is missing.
    return [step for number, step in STEPS.items() if number > version or number == version == 2]


def migrated_checkpoint(contents: Plain, file: object, run_options: Reader) -> Plain:
    for step in _steps_for(contents, file):
        if "blueprint" in contents:  # the layout of the replay's files has never changed
            contents = step.checkpoint(contents, run_options())
    return contents | {"format_version": FORMAT_VERSION}


def migrated_options(saved: Plain, file: object) -> Plain:
    """The options in a run's config.yaml, without its version."""
    options = {name: value for name, value in saved.items() if name != "format_version"}
    for step in _steps_for(saved, file):
        options = step.options(options)
    return options


def migrated_record(record: Plain, file: object, run_options: Reader, checkpoint: Reader) -> Plain:
    """A run's run.json. The readers give their files in today's format."""
    for step in _steps_for(record, file):
        held = [name for name in ("asked", "resolved") if isinstance(record.get(name), dict)]
        record = record | {name: step.options(record[name]) for name in held}
    if "format_version" not in record and "asked" in record and "resolved" not in record:
        record = format_2.completed_record(record, run_options(), checkpoint())
    return record | {"format_version": FORMAT_VERSION}


def is_written_by_a_run(options: Plain) -> bool:
    """Before format 3, only that it sets options which nobody would write down tells such a file."""
    always_set = {"recipe", "env_kwargs", "preset", "device", "threads", "progress"}
    return "format_version" in options or options.keys() >= always_set
