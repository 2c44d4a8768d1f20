"""From flags or keywords to a recipe's config. Nothing here imports torch, so an error answers at once."""

import argparse
import json
import os
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields
from functools import cache
from itertools import takewhile
from operator import attrgetter
from pathlib import Path
from typing import Any

import jsonargparse
import yaml

from tianshou_ext import registry
from tianshou_ext.config.checks import configure
from tianshou_ext.config.help import recipe_help
from tianshou_ext.config.needs import Context, describe_need, refuse_unmet, unmet_needs
from tianshou_ext.config.paths import as_flag, flattened, groups_of, nested
from tianshou_ext.errors import InputError, require
from tianshou_ext.storage.migrations import is_written_by_a_run, migrated_options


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
    from_file, given = _layers(recipe, options, labels or {})
    preset = registry.presets(recipe).get(given.get("preset", from_file.get("preset")) or "", {})
    values = _parsed(recipe, [defaults or {}, preset, from_file, given], options, with_defaults=True)
    return configure(registry.config_class(recipe), values)


def given_options(recipe: str, options: Mapping[str, Any], labels: Mapping[str, str]) -> dict[str, Any]:
    """By path, only what `options` and their file set."""
    values = _parsed(recipe, _layers(recipe, options, labels), options, with_defaults=False)
    return _by_path(recipe, values)


def _layers(recipe: str, options: Mapping[str, Any], labels: Mapping[str, str]) -> list[dict[str, Any]]:
    """The options of the file, and the others."""
    given = {name: _plain(value) for name, value in options.items() if name not in labels}
    known = {"data", *(field.name for field in fields(registry.config_class(recipe)))}
    given |= {name: text for name, text in labels.items() if name in known}
    file = given.pop("config", None)
    from_file = _read(file) if file else {}
    if preset := given.get("preset", from_file.get("preset")):
        _check_preset(recipe, preset, [file] if file else [])
    return [from_file, given]


def _parsed(
    recipe: str, layers: Sequence[Mapping[str, Any]], options: Mapping[str, Any], with_defaults: bool
) -> dict[str, Any]:
    groups, merged = groups_of(registry.config_class(recipe)), None
    with _one_line_errors(recipe):
        for layer in list(filter(None, layers)) or [{}]:
            merged = _parser(recipe).parse_object(
                nested(flattened(layer, groups), groups), merged, defaults=with_defaults
            )
    assert merged is not None
    raw = isinstance(options.get("env_kwargs"), dict)  # these may be any objects, and are passed as they are
    return merged.as_dict() | ({"env_kwargs": options["env_kwargs"]} if raw else {})


def _by_path(recipe: str, options: Mapping[str, Any]) -> dict[str, Any]:
    return flattened(options, groups_of(registry.config_class(recipe)))


def refuse_idle_options(
    config: Any, options: Mapping[str, Any], context: Context, defaults: Mapping[str, Any] | None = None
) -> None:
    """Refuse an option that `merge` was given in `options` and that cannot act in this run.

    Its `defaults` and a preset serve many tasks, so they pass. A run's own config.yaml gives a warning.
    """
    recipe, file = config.recipe, options.get("config")
    preset = _by_path(recipe, {**(defaults or {}), **registry.presets(recipe).get(config.preset, {})})
    saved = _by_path(recipe, _read(file)) if file and _is_saved_config(file) else {}
    for path, what in unmet_needs(config, context).items():
        holds = path, attrgetter(path)(config)
        if holds in preset.items():
            continue
        if holds in saved.items():
            warnings.warn(f"{file}: {describe_need(as_flag(path), what)}", stacklevel=1)
        else:
            refuse_unmet({path: what}, as_flags=True)


def _is_saved_config(file: Any) -> bool:
    return is_written_by_a_run(_as_written(file))


def parse_flags(recipe: str, flags: Sequence[str]) -> dict[str, Any]:
    """The keywords for `train` that a command line gives. Later flags and files replace earlier ones."""
    if asks := {"-h", "--help", "--help_all"} & set(map(_underscored, flags)):
        jsonargparse.set_parsing_settings(docstring_parse_attribute_docstrings=True)  # which is slow
        parser = _parser_of.__wrapped__(registry.config_class(recipe), recipe, command_line=True)
        descriptions = {action.dest: action.help or "" for action in parser._actions}
        print(recipe_help(recipe, descriptions, everything="--help_all" in asks), end="")
        raise SystemExit(0)
    parser = _parser(recipe, command_line=True)
    flags = _joined([*map(_underscored, _with_data_list(flags))])
    switches = {f"--{action.dest}" for action in parser._actions if action.default is False}
    flags = [f"{flag}=true" if flag in switches else flag for flag in flags]
    with _one_line_errors(recipe):
        options = parser.parse_args(
            [_with_file_read(recipe, flag) for flag in flags], defaults=False
        ).as_dict()
    options.pop("config", None)
    configs = [flag.removeprefix("--config=") for flag in flags if flag.startswith("--config=")]
    files = list(filter(_is_file, configs))  # the flag also takes YAML itself
    if options.get("preset"):
        _check_preset(recipe, options["preset"], files)
    for file in filter(_is_saved_config, files):
        options["config"] = file  # for `refuse_idle_options`. Its values are among the others already
    options.pop("recipe", None)  # the parser has checked that it is this one
    return options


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
    options = _as_written(file)
    return migrated_options(options, file) if is_written_by_a_run(options) else options


def _as_written(file: Any) -> dict[str, Any]:
    try:
        text = Path(file).expanduser().read_text(encoding="utf-8")
        options, counts = yaml.safe_load(text) or {}, Counter(_paths(yaml.compose(text)))
    except (OSError, TypeError, UnicodeDecodeError, RecursionError, yaml.YAMLError) as error:
        raise InputError(f"cannot read the config file {file}: {' '.join(str(error).split())}") from None
    require(isinstance(options, dict), f"{file} should hold options by name")
    repeated = [path for path, count in counts.items() if count > 1]
    require(not repeated, f"{file} gives {', '.join(repeated)} more than once")
    return options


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


def _with_file_read(recipe: str, flag: str) -> str:
    """A flag that names a file gets its options, as jsonargparse would miss a repeated section."""
    name, _, text = flag.removeprefix("--").partition("=")
    if name not in ("config", *groups_of(registry.config_class(recipe))) or not _is_file(text):
        return flag
    return f"--{name}={yaml.safe_dump(_read(text), default_flow_style=True)}"


def _is_file(text: str) -> bool:
    return os.path.isfile(os.path.expanduser(text))  # noqa: PTH111, PTH113 (pathlib raises for a long text)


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
