"""Bringing the plain data of an older file up to today's format. Nothing here imports torch."""

from typing import Any

from tianshou_ext.storage.migrations import format_3
from tianshou_ext.storage.migrations.constants import run_without_constants

STEPS = {3: format_3.checkpoint}


def migrated(contents: dict[str, Any]) -> dict[str, Any]:
    """The contents of a checkpoint."""
    for version, step in STEPS.items():
        if contents["format_version"] < version and "blueprint" in contents:
            contents = step(contents) | {"format_version": version}
    return contents


def migrated_options(options: dict[str, Any]) -> dict[str, Any]:
    """Those of a run."""
    return run_without_constants(options)
