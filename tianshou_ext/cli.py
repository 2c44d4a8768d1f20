"""The `tianshou-ext` command: parse the arguments, call one function, print."""

import argparse
import json
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NoReturn

import jsonargparse
import yaml

from tianshou_ext import __version__
from tianshou_ext.errors import InputError, require
from tianshou_ext.recipes import configs
from tianshou_ext.recipes.presets import PRESETS
from tianshou_ext.runs.config import DataConfig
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


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="tianshou-ext", description="Reinforcement learning from what you already have.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)

    demo = commands.add_parser(
        "demo", help="solve a sparse-reward maze from demonstrations", allow_abbrev=False
    )
    demo.add_argument("--out", help="a new folder (default: runs/demo, numbered if taken)")
    demo.add_argument("--seed", type=int, default=0)

    train = commands.add_parser("train", help="train a recipe into a run folder")
    recipes = train.add_subparsers(dest="recipe", required=True)
    for name, (config, _) in RECIPES.items():
        recipes.add_parser(name, help=config.__doc__, add_help=False)

    evaluate = commands.add_parser("eval", help="play episodes with a trained policy", allow_abbrev=False)
    evaluate.add_argument("run", help="a run folder or a checkpoint")
    evaluate.add_argument("--env", help="a Gymnasium id or module:factory (default: the run's)")
    evaluate.add_argument(
        "--env-kwargs", type=json.loads, default={}, help="JSON arguments, added to the environment's"
    )
    evaluate.add_argument("--episodes", type=int, default=50)
    evaluate.add_argument("--seed", type=int, default=0)
    evaluate.add_argument(
        "--deterministic", action=argparse.BooleanOptionalAction, help="default: as the run"
    )
    evaluate.add_argument("--json", action="store_true", help="print the result as JSON")

    inspect = commands.add_parser("inspect", help="describe a data set", allow_abbrev=False)
    inspect.add_argument("data", help="a file, a dataset's folder or a Minari id")
    inspect.add_argument("--env", help="say whether the data fits this environment")
    inspect.add_argument("--env-kwargs", type=json.loads, default={}, help="its arguments, as JSON")
    inspect.add_argument(
        "--data-keys", type=json.loads, default={}, help="the arrays' names by role, as JSON"
    )
    inspect.add_argument("--episode-length", type=int, help="the step limit, if endings are not all marked")
    inspect.add_argument("--action-units", choices=["env", "unit"], help="default: as the format says")
    inspect.add_argument("--max-gb", type=float, default=DataConfig.max_gb, help="larger data is refused")
    inspect.add_argument("--json", action="store_true", help="print the result as JSON")
    return parser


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
    parser.add_argument("--out", required=True, type=str, help="The run folder to make.")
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


def _describe(result: dict[str, Any]) -> str:
    parts = [f"success {result['success']:.2f}"] if "success" in result else []
    if "return" in result:
        parts += [
            f"return {result['return']:.4g} ± {result['return_std']:.2g}",
            f"length {result['length']:.0f}",
        ]
    parts += [f"{name.replace('_', ' ')} {x:.4g}" for name, x in result.items() if name.endswith("_return")]
    if "spread" in result:
        parts.append(f"spread {result['spread']:.2f}")
    if result.get("detector") == "Oracle":
        parts.append("with the oracle's true labels")
    parts += [f"validation {name} {value:.3g}" for name, value in result.get("validation", {}).items()]
    return ", ".join(parts)


def _run(arguments: Sequence[str]) -> str:
    parser = _parser()
    args, options = parser.parse_known_args(arguments)
    if args.command == "train":
        config, folder = parse_recipe(args.recipe, options)
        folder.require_free()
        result = resolve_name(f"tianshou_ext.recipes.{RECIPES[args.recipe][1]}")(config, folder)
        return f"{folder.path}: {_describe(result) or 'done'}"
    parser.parse_args(arguments)  # only `train` has options of its own
    if args.command == "demo":
        return resolve_name("tianshou_ext.recipes.demo:run_demo")(args.out, args.seed)
    if args.command == "inspect":
        inspection = import_module("tianshou_ext.recipes.inspection")
        data = DataConfig(**{name: getattr(args, name) for name in vars(DataConfig())})
        summary = inspection.inspect_data(data, args.env, args.env_kwargs)
        return json.dumps(summary) if args.json else inspection.describe_data(summary)
    evaluate = resolve_name("tianshou_ext.runs.evaluation:evaluate_run")
    result = evaluate(args.run, args.env, args.episodes, args.seed, args.deterministic, args.env_kwargs)
    if args.json:
        return json.dumps(result)
    if "random" in result:
        return f"skill prior:    {_describe(result)}\nrandom actions: {_describe(result['random'])}"
    return f"{args.episodes} episodes: {_describe(result)}"


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
            print(_run(sys.argv[1:] if arguments is None else arguments))
    except (InputError, OSError, FloatingPointError) as error:
        print(f"error: {' '.join(str(error).split())}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    return 0
