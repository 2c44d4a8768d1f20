"""From a recipe's name and command-line options to its config and its function."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import jsonargparse
import yaml

from tianshou_ext.errors import InputError, require
from tianshou_ext.recipes import configs
from tianshou_ext.recipes.presets import PRESETS
from tianshou_ext.runs.folder import RunFolder

# Functions are named, not imported: torch loads only once the options are known to be sound.
RECIPES: dict[str, tuple[type, str]] = {
    "skills": (configs.SkillsRecipe, "skills:train_skills"),
    "skill-sac": (configs.SkillSACRecipe, "skills:train_skill_sac"),
    "tdmpc": (configs.TDMPCRecipe, "tdmpc:train_tdmpc"),
    "skill-tdmpc": (configs.SkillTDMPCRecipe, "tdmpc:train_skill_tdmpc"),
    "icvf": (configs.ICVFRecipe, "icvf:train_icvf"),
    "ppo": (configs.PPORecipe, "objects:train_ppo"),
    "ocarl": (configs.OCARLRecipe, "objects:train_ocarl"),
    "rrl": (configs.RRLRecipe, "objects:train_ocarl"),
    "smorl": (configs.SMORLRecipe, "objects:train_smorl"),
    "sac": (configs.SACRecipe, "compositional:train"),
    "ddpg": (configs.DDPGRecipe, "compositional:train"),
    "hiu-sac": (configs.HIUSACRecipe, "compositional:train"),
    "hiu-ddpg": (configs.HIUDDPGRecipe, "compositional:train"),
    "mdgps": (configs.MDGPSRecipe, "gps:train_mdgps"),
}


def train(config: Any, folder: RunFolder) -> dict[str, Any]:
    return resolve_name(f"tianshou_ext.recipes.{RECIPES[config.recipe][1]}")(config, folder)


def parse_recipe(name: str, arguments: Sequence[str]) -> tuple[Any, RunFolder]:
    """A recipe's config from its defaults, then the preset, then the config file and options in order."""
    kind = RECIPES[name][0]
    jsonargparse.set_parsing_settings(docstring_parse_attribute_docstrings=True)
    presets = PRESETS.get(name, {})
    parser = jsonargparse.ArgumentParser(
        prog=f"tianshou-ext train {name}",
        usage="%(prog)s --out DIR [options]",
        epilog=f"Presets: {', '.join(presets) or 'none'}.",
        exit_on_error=False,
        allow_abbrev=False,
    )
    parser.add_argument("--out", required=True, type=str, help="The run folder to make, or to go on with.")
    parser.add_argument(
        "--config", action="config", help="A YAML file of options, such as a run's config.yaml."
    )
    parser.add_class_arguments(kind)
    arguments = [_underscored(argument) for argument in arguments]
    try:
        given = parser.parse_args(arguments)
        if given.preset:
            _check_preset(name, given.preset, given.config or ())
            parser.set_defaults(presets[given.preset])
        options = parser.parse_args(arguments).as_dict()
    except argparse.ArgumentError as error:
        raise InputError(f"{error} (see {parser.prog} --help)") from None
    folder = RunFolder(options.pop("out"))
    del options["config"]
    return configs.from_options(kind, options), folder


def _check_preset(recipe: str, preset: str, config_files: Sequence[Any]) -> None:
    for file in config_files:
        # A run's config.yaml sets every option, and would undo the preset.
        named = (yaml.safe_load(Path(file).read_bytes()) or {}).get("preset", preset)
        require(named == preset, f"{file} has preset {named}, and its options would override {preset}")
    known = PRESETS.get(recipe, {})
    require(preset in known, f"{recipe} has no preset {preset!r}, only: {', '.join(known) or 'none'}")


def _underscored(argument: str) -> str:
    """--checkpoint-every and --checkpoint_every are one option."""
    if not argument.startswith("--"):
        return argument
    name, equals, value = argument[2:].partition("=")
    return f"--{name.replace('-', '_')}{equals}{value}"
