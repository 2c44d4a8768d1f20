"""`tianshou-ext train RECIPE --help`, and `--help-all`."""

import argparse
import json
from collections.abc import Iterable, Mapping
from typing import Any, Literal, get_args, get_origin, get_type_hints

from tianshou_ext import registry
from tianshou_ext.config.paths import as_flag, defaults_of, flattened, groups_of


def recipe_help(recipe: str, descriptions: Mapping[str, str], everything: bool) -> str:
    """The `main_options` of the config and its groups, or `everything`. `descriptions` are by path."""
    kind = registry.config_class(recipe)
    groups = {"": kind} | {f"{path}.": group for path, group in groups_of(kind).items()}
    hints = {above + name: x for above, group in groups.items() for name, x in get_type_hints(group).items()}
    defaults = flattened(defaults_of(kind), groups_of(kind))
    del defaults["recipe"]
    main = [above + name for above, group in groups.items() for name in getattr(group, "main_options", ())]
    for_papers = tuple(
        f"{above}{name}."
        for above, group in groups.items()
        for base in group.__mro__
        for name in vars(base).get("paper_options", ())
    )
    paper = [path for path in defaults if f"{path}.".startswith(for_papers)]
    rest = [path for path in defaults if path not in (*main, *paper)]

    short = main and not everything
    presets = f"Presets: {', '.join(registry.presets(recipe)) or 'none'}."
    parser = argparse.ArgumentParser(
        prog=f"tianshou-ext train {recipe}",
        usage="%(prog)s --out DIR [options]",
        description=kind.__doc__,
        epilog=f"{presets} --help-all shows the other {len(rest) + len(paper)} options."
        if short
        else presets,
        add_help=False,
    )
    parser.add_argument("--out", metavar="DIR", help=descriptions["out"])
    parser.add_argument("--config", metavar="FILE", help=descriptions["config"])

    def add_section(title: str, paths: Iterable[str]) -> None:
        section = parser.add_argument_group(title)
        for path in paths:
            text = descriptions.get(path, "").replace("%", "%%")
            if defaults[path] not in (None, {}):
                text += f" Default: {json.dumps(defaults[path], default=str).strip(chr(34))}."
            section.add_argument(as_flag(path), metavar=_placeholder(hints[path]), help=text)

    add_section("the options to change first", main)
    if not short:
        parser.add_argument(
            "--print-config", action="store_true", help="Print the options as YAML, and exit."
        )
        add_section("more options of the run", [path for path in rest if not path.startswith("policy.")])
        add_section("more options of the policy", [path for path in rest if path.startswith("policy.")])
        add_section("kept to reproduce a paper", paper)
    return parser.format_help()


def _placeholder(hint: Any) -> str:
    """What stands for an option's value, such as `N`, or `{closed,open}`."""
    if get_origin(hint) is Literal:
        return f"{{{','.join(map(str, get_args(hint)))}}}"
    words = {
        bool: "{true,false}",
        int: "N",
        float: "X",
        str: "TEXT",
        list: "LIST",
        tuple: "LIST",
        dict: "JSON",
    }
    if word := words.get(get_origin(hint) or hint):
        return word
    return "|".join(_placeholder(one) for one in get_args(hint) if one is not type(None)) or "VALUE"
