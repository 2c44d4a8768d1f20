"""From flags or keywords to a recipe's config. Nothing here imports torch, so an error answers at once."""

import argparse
import json
import os
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import fields, is_dataclass
from functools import cache
from inspect import get_annotations
from itertools import takewhile
from operator import attrgetter
from pathlib import Path
from typing import Any, get_type_hints

import jsonargparse
import yaml

from tianshou_ext import registry
from tianshou_ext.config.compat import by_path, old_options, renamed
from tianshou_ext.config.help import recipe_help
from tianshou_ext.config.inputs import input_runs
from tianshou_ext.config.needs import Context, describe_need, refuse_unmet, unmet_needs
from tianshou_ext.config.paths import as_flag, defaults_of
from tianshou_ext.errors import InputError, require
from tianshou_ext.storage.migrations import migrated_options


def merge(
    recipe: str,
    options: Mapping[str, Any],
    labels: Mapping[str, str] | None = None,
    defaults: Mapping[str, Any] | None = None,
) -> Any:
    """A recipe's config: its defaults, then the preset, then the file `options["config"]`, then `options`.

    `labels` stand in for options that no file can hold. Those of networks are left out.
    `defaults` replace the recipe's own.
    """
    kind, labels = registry.config_class(recipe), labels or {}
    given = {name: _plain(value) for name, value in options.items() if name not in labels}
    known = {"data", *(field.name for field in fields(kind))}
    given |= {name: text for name, text in labels.items() if name in known}
    file = given.pop("config", None)
    from_file = _read(file) if file else {}
    preset = given.get("preset", from_file.get("preset"))
    if preset:
        _check_preset(recipe, preset, [file] if file else [])
    parser, merged = _parser(recipe), None
    with _one_line_errors(recipe):
        for layer in (
            *filter(None, [defaults, registry.presets(recipe).get(preset or ""), from_file]),
            given,
        ):
            merged = parser.parse_object(renamed(kind, layer, merged=False), merged)
    assert merged is not None
    values = renamed(kind, merged.as_dict())
    if isinstance(options.get("env_kwargs"), dict):  # these may be any objects, and are passed as they are
        values["env_kwargs"] = options["env_kwargs"]
    return _instantiate(kind, values)


def refuse_idle_options(config: Any, options: Mapping[str, Any], context: Context) -> None:
    """Refuse an option that `merge` was given in `options` and that cannot act in this run.

    A preset serves many tasks, so its values pass. Those of a run's own config.yaml give a warning.
    """
    kind, file = type(config), options.get("config")
    preset = by_path(kind, renamed(kind, registry.presets(config.recipe).get(config.preset, {})))
    saved = by_path(kind, renamed(kind, _read(file))) if file and _is_saved_config(file) else {}
    for path, what in unmet_needs(config, context).items():
        holds = path, attrgetter(path)(config)
        if holds in preset.items():
            continue
        if holds in saved.items():
            warnings.warn(f"{file}: {describe_need(as_flag(path), what)}", stacklevel=1)
        else:
            refuse_unmet({path: what}, as_flags=True)


def _is_saved_config(file: Any) -> bool:
    """Whether the file sets what every run's config.yaml does, and one written by hand would not."""
    return _read(file).keys() >= {"recipe", "env_kwargs", "preset", "device", "threads", "progress"}


def parse_flags(recipe: str, flags: Sequence[str]) -> dict[str, Any]:
    """The keywords for `train` that a command line gives. Later flags and files replace earlier ones."""
    jsonargparse.set_parsing_settings(docstring_parse_attribute_docstrings=True)
    parser = _parser(recipe, command_line=True)
    if asks := {"-h", "--help", "--help_all"} & set(map(_underscored, flags)):
        descriptions = {action.dest: action.help or "" for action in parser._actions}
        print(recipe_help(recipe, descriptions, everything="--help_all" in asks), end="")
        raise SystemExit(0)
    flags = _joined([*map(_underscored, _with_data_list(flags))])
    switches = {f"--{action.dest}" for action in parser._actions if action.default is False}
    flags = [f"{flag}=true" if flag in switches else flag for flag in flags]
    with _one_line_errors(recipe):
        options = parser.parse_args(_renamed_flags(recipe, flags), defaults=False).as_dict()
    options.pop("config", None)
    configs = [flag.removeprefix("--config=") for flag in flags if flag.startswith("--config=")]
    files = list(filter(_is_file, configs))  # the flag also takes YAML itself
    if options.get("preset"):
        _check_preset(recipe, options["preset"], files)
    for file in filter(_is_saved_config, files):
        options["config"] = file  # for `refuse_idle_options`. Its values are among the others already
    options.pop("recipe", None)  # the parser has checked that it is this one
    return options


def default_options(recipe: Any) -> dict[str, Any]:
    """Those of a run whose files name `recipe`, as nested dicts."""
    if recipe in list(registry.recipes()):
        return defaults_of(registry.config_class(recipe))
    kind = _policy_config(recipe)
    return {"policy": defaults_of(kind)} if kind else {}


def renamed_in_run(saved: dict[str, Any]) -> dict[str, Any]:
    """The options in a run's files, under today's names."""
    saved, recipe = migrated_options(saved), saved.get("recipe")
    if recipe in list(registry.recipes()):
        saved = renamed(registry.config_class(recipe), saved)
        for run in input_runs(registry.config_class(recipe)).values():
            if run.recipe and isinstance(saved.get("pretrain"), dict):
                saved["pretrain"] = renamed(registry.config_class(run.recipe), saved["pretrain"])
        return saved
    kind = _policy_config(recipe) if isinstance(saved.get("policy"), dict) else None
    return saved | {"policy": renamed(kind, saved["policy"])} if kind else saved


def _policy_config(name: Any) -> type | None:
    """The run of a script gives its policy's class as the recipe. This is the dataclass of its options."""
    if name not in list(registry.public_names()):
        return None
    policy = registry.policy_class(name)
    kind = getattr(policy, "config_class", get_annotations(policy).get("config"))
    return kind if isinstance(kind, type) and is_dataclass(kind) else None


def policy_options(recipe: str, preset: str) -> dict[str, Any]:
    """A preset's options for the policy, as its constructor takes them."""
    options: dict[str, Any] = {}
    for path, value in registry.presets(recipe)[preset].items():
        if path.startswith("policy."):
            _, *group, name = path.split(".")
            (options.setdefault(group[0], {}) if group else options)[name] = value
    return options


def _parser(recipe: str, command_line: bool = False) -> jsonargparse.ArgumentParser:
    return _parser_of(registry.config_class(recipe), recipe, command_line)


@cache  # making one reads the dataclasses' source, and a sweep needs two for each run
def _parser_of(kind: type, recipe: str, command_line: bool) -> jsonargparse.ArgumentParser:
    parser = jsonargparse.ArgumentParser(
        prog=f"tianshou-ext train {recipe}",
        exit_on_error=False,
        allow_abbrev=False,
    )
    if command_line:
        parser.add_argument(
            "--out", required=True, type=str, help="The run folder to make, or to go on with."
        )
        parser.add_argument("--config", action="config", help="A YAML file of options, such as a run's own.")
    parser.add_class_arguments(kind)
    for path, old in old_options(kind).items():
        if old.late:
            parser.add_argument(f"--{path}", type=bool, help=argparse.SUPPRESS)
    return parser


@contextmanager
def _one_line_errors(recipe: str) -> Iterator[None]:
    try:
        yield
    except argparse.ArgumentError as error:
        raise InputError(
            f"{' '.join(str(error).split())} (see tianshou-ext train {recipe} --help-all)"
        ) from None
    except UnicodeDecodeError as error:
        raise InputError(f"a config file must be UTF-8 text: {error}") from None


def _check_preset(recipe: str, preset: str, files: Sequence[Any]) -> None:
    for file in files:
        named = _read(file).get("preset", preset)  # a run's config.yaml sets every option
        require(named == preset, f"{file} has preset {named}, and its options would override {preset}")
    known = registry.presets(recipe)
    require(preset in list(known), f"{recipe} has no preset {preset!r}, only: {', '.join(known) or 'none'}")


def _read(file: Any) -> dict[str, Any]:
    try:
        text = Path(file).expanduser().read_text(encoding="utf-8")
        options, counts = yaml.safe_load(text) or {}, Counter(_paths(yaml.compose(text)))
    except (OSError, TypeError, UnicodeDecodeError, RecursionError, yaml.YAMLError) as error:
        raise InputError(f"cannot read the config file {file}: {' '.join(str(error).split())}") from None
    require(isinstance(options, dict), f"{file} should hold options by name")
    repeated = [path for path, count in counts.items() if count > 1]
    require(not repeated, f"{file} gives {', '.join(repeated)} more than once")
    return migrated_options(options)


def _paths(node: yaml.Node | None, above: str = "") -> Iterator[str]:
    """Every key as it is written, under its name on the command line."""
    for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
        yield f"{above}{key.value}"
        yield from _paths(value, f"{above}{key.value}.")


def _plain(value: Any) -> Any:
    """Paths as text, and NumPy's numbers and arrays as Python's."""
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value


def _instantiate(kind: type, options: dict[str, Any]) -> Any:
    """The dataclass `kind` from nested dicts."""
    hints = get_type_hints(kind)
    groups = {name: _instantiate(hints[name], options[name]) for name in options if is_dataclass(hints[name])}
    return kind(**options | groups)


def _renamed_flags(recipe: str, flags: Sequence[str]) -> list[str]:
    """Each flag that has an old name, or holds one, becomes a --config with today's names."""
    kind, current, direct = registry.config_class(recipe), [], dict[str, Any]()
    for flag in flags:
        name, equals, text = flag.removeprefix("--").partition("=")
        holds_options = name == "config" or not by_path(kind, {name: {}})
        # Reading a file here also finds a repeated section, of which jsonargparse drops the first.
        value = _read(text) if holds_options and _is_file(text) else _parsed(text)
        given = value if name == "config" and isinstance(value, dict) else {name: value} if equals else {}
        given, new = by_path(kind, given), renamed(kind, given, merged=False)
        is_current = given.keys() == by_path(kind, new).keys()
        current.append(flag if is_current else f"--config={yaml.safe_dump(new, default_flow_style=True)}")
        direct |= {} if name == "config" else given
    renamed(kind, direct, merged=False)  # a flag replaces a file's value, but not its own other name's
    return current


def _is_file(text: str) -> bool:
    return os.path.isfile(os.path.expanduser(text))  # noqa: PTH111, PTH113 (pathlib raises for a long text)


def _parsed(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text)  # YAML would take 1e-3 for text
    with suppress(ValueError, RecursionError, yaml.YAMLError):
        return yaml.safe_load(text)
    return text


def _joined(flags: Sequence[str]) -> list[str]:
    """`--name value` as `--name=value`."""
    joined: list[str] = []
    for word in flags:
        last = joined[-1] if joined else ""
        awaits_value = last.startswith("--") and "=" not in last
        if awaits_value and not word.startswith("--"):
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined


def _with_data_list(flags: Sequence[str]) -> list[str]:
    """`--data a b`, as a shell expands a pattern, with its paths as one list."""
    for at, flag in enumerate(flags):
        paths = list(takewhile(lambda word: not word.startswith("-"), flags[at + 1 :]))
        if flag == "--data" and len(paths) > 1:
            return [*flags[: at + 1], json.dumps(paths), *_with_data_list(flags[at + 1 + len(paths) :])]
    return list(flags)


def _underscored(flag: str) -> str:
    """--checkpoint-every and --checkpoint_every are one option."""
    if not flag.startswith("--"):
        return flag
    name, equals, value = flag[2:].partition("=")
    return f"--{name.replace('-', '_')}{equals}{value}"
