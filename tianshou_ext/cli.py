"""The `tianshou-ext` command: parse the arguments, call one function, print.

Functions are named and not imported, so that torch loads only once the options are known to be sound.
"""

import argparse
import atexit
import gc
import io
import json
import shlex
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from pkgutil import resolve_name
from typing import Any, NoReturn

import yaml

from tianshou_ext import registry
from tianshou_ext.commands.sweep import plan_sweep, run_sweep
from tianshou_ext.config.merging import parse_flags, refuse_idle_options
from tianshou_ext.config.needs import Context, refuse_unmet, unmet_needs
from tianshou_ext.core.summary import summary_of
from tianshou_ext.errors import InputError, require
from tianshou_ext.interrupts import Interrupted, stoppable
from tianshou_ext.runs.config import DataConfig
from tianshou_ext.runs.folder import RunFolder
from tianshou_ext.runs.request import request
from tianshou_ext.version import __version__


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def _parser(words: Sequence[str]) -> argparse.ArgumentParser:
    parser = _Parser(prog="tianshou-ext", description="Reinforcement learning from what you already have.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)

    demo = commands.add_parser(
        "demo", help="solve a sparse-reward task from demonstrations", allow_abbrev=False
    )
    demo.add_argument(
        "--out", help="a new folder, or a demo's to go on with (default: runs/demo, numbered if taken)"
    )
    demo.add_argument(
        "--task",
        choices=["maze", "arm"],
        default="maze",
        help="maze: skills from other trips, and a planner; arm: cloning and refining (default: maze)",
    )
    demo.add_argument("--seed", type=int, default=0)

    _add_record(commands)

    training = commands.add_parser("train", help="train a recipe into a run folder, or go on with it")
    recipes = training.add_subparsers(dest="recipe", required=True)
    is_chosen = len(words) > 1 and words[1] in registry.recipes()  # then the other families need no import
    for name in registry.recipes():
        recipes.add_parser(
            name, help="" if is_chosen else registry.config_class(name).__doc__, add_help=False
        )

    sweep = commands.add_parser(
        "sweep",
        help="train a recipe for several seeds and options, in parallel",
        epilog="Other options are the recipe's, and go to every run. In them, {seed} stands for its seed.",
        allow_abbrev=False,
    )
    sweep.add_argument("recipe", choices=list(registry.recipes()), metavar="RECIPE")
    sweep.add_argument("--out", required=True, help="the folder to hold the run folders")
    sweep.add_argument("--seeds", nargs="+", default=["0"], metavar="N", help="such as 0 1 2, or 0-9")
    sweep.add_argument(
        "--grid", action="append", default=[], metavar="OPTION=A,B", help="values to try; may be repeated"
    )
    sweep.add_argument("--ray", action="store_true", help="run on Ray, in place of plain processes")
    where = sweep.add_mutually_exclusive_group()
    where.add_argument("--workers", type=int, help="cores to use on this machine (default: all)")
    where.add_argument("--address", help="a running Ray cluster, whose nodes share this folder")

    plot = commands.add_parser("plot", help="draw and tabulate runs by configuration", allow_abbrev=False)
    plot.add_argument("runs", nargs="+", metavar="RUN", help="run folders, or folders that hold them")
    plot.add_argument("--out", required=True, nargs="+", metavar="FILE", help=".png, .pdf, .csv or .md")
    plot.add_argument(
        "--labels", nargs="+", metavar="LABEL", help="one for each RUN (default: their options)"
    )
    plot.add_argument("--metric", help="a column of progress.csv (default: eval/return, or the loss)")

    export = commands.add_parser("export", help="write a trained policy as ONNX", allow_abbrev=False)
    export.add_argument("run", help="a run folder or a checkpoint")
    export.add_argument("--out", required=True, metavar="FILE.onnx")
    export.add_argument(
        "--deterministic", action=argparse.BooleanOptionalAction, help="default: as the run's evaluation"
    )
    export.add_argument(
        "--actor-only", action="store_true", help="for TD-MPC: its actor, without the planner"
    )
    export.add_argument("--env", help="where to evaluate another policy than the run's (default: the run's)")
    export.add_argument("--episodes", type=int, help="of that evaluation (default: 50)")

    evaluate = commands.add_parser("eval", help="play episodes with a trained policy", allow_abbrev=False)
    evaluate.add_argument("run", help="a run folder or a checkpoint")
    evaluate.add_argument("--env", help="a Gymnasium id or module:factory (default: the run's)")
    evaluate.add_argument(
        "--env-kwargs", type=json.loads, default={}, help="JSON arguments, added to the environment's"
    )
    evaluate.add_argument("--episodes", type=int, help="default: 50")
    evaluate.add_argument("--seed", type=int, default=0)
    evaluate.add_argument("--task", help="the name or number of the one task to play (default: all, in turn)")
    evaluate.add_argument(
        "--deterministic", action=argparse.BooleanOptionalAction, help="default: as the run"
    )
    evaluate.add_argument(
        "--robot", action=argparse.BooleanOptionalAction, help="use one environment (default: as the run did)"
    )
    evaluate.add_argument("--video", metavar="FILE", help="film one episode, as .mp4 or .gif")
    evaluate.add_argument("--report", metavar="DIR", help="write a page on why it fails, as DIR/index.html")
    evaluate.add_argument(
        "--data", nargs="+", help="recordings to score its actions on instead of playing, or for --report"
    )
    _add_reading_flags(evaluate)
    evaluate.add_argument("--json", action="store_true", help="print the result as JSON")

    inspect = commands.add_parser("inspect", help="describe a data set", allow_abbrev=False)
    inspect.add_argument("data", nargs="+", help="files, folders or patterns, or a Minari id")
    inspect.add_argument("--env", help="say whether the data fits this environment")
    inspect.add_argument("--env-kwargs", type=json.loads, default={}, help="its arguments, as JSON")
    inspect.add_argument("--out-of-bounds", choices=["clip", "rescale"], help="for actions; needs --env")
    _add_reading_flags(inspect)
    inspect.add_argument("--contact-sheet", metavar="FILE.png", help="draw some frames of every camera")
    inspect.add_argument("--json", action="store_true", help="print the result as JSON")
    return parser


def _add_record(commands: Any) -> None:
    record = commands.add_parser(
        "record", help="play episodes into a data set: a person's, a policy's, or both", allow_abbrev=False
    )
    record.add_argument("--out", required=True, help="a Minari data set, which is made or appended to")
    record.add_argument("--env", help="a Gymnasium id or module:factory (default: the policy's)")
    record.add_argument("--env-kwargs", type=json.loads, help="its arguments, as JSON")
    record.add_argument("--env-keys", type=json.loads, help="its entries of info by role, as JSON")
    record.add_argument(
        "--person", help="keyboard, gamepad, or module:name of a function or a teleoperator of LeRobot"
    )
    record.add_argument("--policy", metavar="RUN", help="acts whenever no person takes over")
    record.add_argument("--task", help="what the episodes show, where a set holds several tasks")
    record.add_argument("--episodes", type=int, help="to keep (default: 10)")
    record.add_argument(
        "--seed", type=int, nargs="+", help="the first start, or each episode's (default: after the set's)"
    )
    record.add_argument("--fps", type=float, help="steps in a second (default: for a device, the task's)")
    switches = {
        "--position-targets": "a key or stick moves a target (default: for actions named *.pos)",
        "--deterministic": "whether the policy acts without noise (default: as its run)",
        "--robot": "the environment is a real one (default: as the policy's run)",
    }
    for flag, text in switches.items():
        record.add_argument(flag, action=argparse.BooleanOptionalAction, help=text)


def _yaml(text: str) -> Any:
    """As `train` reads an option."""
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError:
        raise argparse.ArgumentTypeError(f"cannot read {text!r}") from None


def _add_reading_flags(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--data-keys", type=json.loads, default={}, help="the arrays' names by role, as JSON"
    )
    command.add_argument(
        "--tasks", type=_yaml, help="true if each has a folder or file, [NAME, ...], or false if all is one"
    )
    command.add_argument("--episode-length", type=int, help="the step limit, if endings are not all marked")
    command.add_argument(
        "--layout", choices=["flat", "stacked", "vector"], help="[steps], [episodes, steps] or [steps, envs]"
    )
    command.add_argument(
        "--autoreset", choices=["next-step", "same-step", "disabled"], help="of a vector environment's log"
    )
    command.add_argument("--action-units", choices=["env", "unit"], help="default: as the format says")
    command.add_argument(
        "--cameras", type=_yaml, help="true, false or [NAME, ...] (default: the environment's)"
    )
    command.add_argument(
        "--image-size", type=json.loads, help="of their frames: the shorter side, or [height, width]"
    )
    command.add_argument(
        "--max-gb",
        type=float,
        default=DataConfig.max_gb,
        help="larger data is refused, and frames go to disk",
    )


def _take_data_config(flags: dict[str, Any]) -> DataConfig:
    """Remove the flags on data from `flags`, and check them."""
    given = {name: flags.pop(name) for name in vars(DataConfig()) if name in flags}
    paths = given.pop("data") or [None]
    config = DataConfig(data=paths if len(paths) > 1 else paths[0], **given)
    refuse_unmet(unmet_needs(config, Context(env=bool(flags["env"]))), as_flags=True)
    return config


def _imported(name: str) -> Any:
    """Torch and Tianshou make a million objects that all stay, so the garbage collector need not see them."""
    if "torch" in sys.modules or not gc.isenabled():
        return resolve_name(name)
    gc.disable()
    try:
        return resolve_name(name)
    finally:
        gc.freeze()
        gc.enable()


def _train(args: argparse.Namespace, flags: list[str]) -> str:
    options = parse_flags(args.recipe, flags)
    folder = RunFolder(options.pop("out"))
    config, _, finished = request(args.recipe, options, folder)
    if not folder.record.exists():  # `train` does this too, but only once torch has loaded
        refuse_idle_options(config, options, Context())
    summary = "\n".join(_imported("tianshou_ext.api:train")(args.recipe, out=folder.path, **options).summary)
    return f"{folder.path} is already finished: {summary}" if finished else f"{folder.path}: {summary}"


def _sweep(args: argparse.Namespace, options: list[str]) -> str:
    runs = plan_sweep(args.recipe, args.out, args.seeds, args.grid, options)
    failed = 0
    for path, state, outcome in run_sweep(runs, args.workers, args.ray, args.address):
        failed += state == "failed"
        print(f"{path} {state}: {outcome if state == 'failed' else summary_of(outcome)[0]}", flush=True)
    require(not failed, f"{failed} of {len(runs)} runs failed: the same command tries those again")
    return f"To compare the runs: tianshou-ext plot {shlex.quote(args.out)} --out curves.png"


def _demo(args: argparse.Namespace) -> str:
    return resolve_name("tianshou_ext.commands.demo:run_demo")(args.out, args.seed, args.task)


def _record(args: argparse.Namespace) -> str:
    options = {name: value for name, value in vars(args).items() if name != "command"}
    return str(resolve_name("tianshou_ext.commands.record:record")(**options, progress=True))


def _plot(args: argparse.Namespace) -> str:
    return resolve_name("tianshou_ext.runs.plot:plot_runs")(args.runs, args.out, args.metric, args.labels)


def _export(args: argparse.Namespace) -> str:
    options = {name: value for name, value in vars(args).items() if name != "command"}
    return resolve_name("tianshou_ext.runs.export:export")(**options)


def _inspect(args: argparse.Namespace) -> str:
    data = _take_data_config(vars(args))
    refuse_unmet({"env_kwargs": "--env"} if args.env_kwargs and not args.env else {}, as_flags=True)
    inspection = import_module("tianshou_ext.commands.inspect")
    summary = inspection.inspect_data(data, args.env, args.env_kwargs, args.contact_sheet)
    return json.dumps(summary) if args.json else inspection.describe_data(summary)


def _eval(args: argparse.Namespace) -> str:
    options = {name: value for name, value in vars(args).items() if name not in ("command", "json")}
    data = _take_data_config(options)
    if data.data:
        load = resolve_name("tianshou_ext.runs.load:load_to_act")
        options["data"] = resolve_name("tianshou_ext.runs.task:read_data")(
            data, observation_space=lambda: load(args.run).frame_preprocessor.spaces
        )
    result = _imported("tianshou_ext.api:evaluate")(**options)
    if args.json:
        return json.dumps(result)
    lines = result.summary
    return f"{result['episodes']} episodes: {lines[0]}" if len(lines) == 1 else "\n".join(lines)


WITH_RECIPE_OPTIONS = {"train": _train, "sweep": _sweep}
OTHERS = {
    "demo": _demo,
    "record": _record,
    "plot": _plot,
    "export": _export,
    "inspect": _inspect,
    "eval": _eval,
}


def _spare_the_garbage_collector() -> None:
    """It would walk the million objects of the imports again and again, and once more at the exit."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


def main(arguments: Sequence[str] | None = None) -> int:
    if arguments is None:  # the process is ours
        _spare_the_garbage_collector()
    parser, command = _parser(sys.argv[1:] if arguments is None else arguments), None
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a pipe on Windows cannot encode γ
    try:
        with warnings.catch_warnings(), stoppable():
            warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
            args, flags = parser.parse_known_args(arguments)
            command = args.command
            if command in WITH_RECIPE_OPTIONS:
                print(WITH_RECIPE_OPTIONS[command](args, flags))
            else:
                print(OTHERS[command](parser.parse_args(arguments)))
    except (InputError, OSError, FloatingPointError) as error:
        print(f"error: {' '.join(str(error).split())}", file=sys.stderr)
        return 2
    except MemoryError as error:
        hint = ": a smaller --buffer-size, --batch-size or width needs less" if command == "train" else ""
        print(f"error: memory ran out ({error}){hint}", file=sys.stderr)
        return 2
    except Interrupted as stop:
        message = str(stop)
        if command in ("train", "sweep", "demo"):
            message += ": to resume, run the same command with the same --out"
        if command == "record":
            message += ": the finished episodes are kept, and recording again appends"
        print(message, file=sys.stderr)
        return stop.exit_status
    return 0
