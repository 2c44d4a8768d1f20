"""`tianshou-ext plot`: learning curves and a table of final results, by configuration."""

import re
import textwrap
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from tianshou_ext.errors import require
from tianshou_ext.runs.comparison import Run, aligned_curves, copies, find_runs, group, interquartile_mean
from tianshou_ext.storage.files import replacing, write_text

DEFAULT_METRICS = ("eval/return", "train/return", "validation/loss", "update/loss")


def plot_runs(
    paths: Sequence[str], outs: Sequence[str], metric: str | None = None, labels: Sequence[str] | None = None
) -> str:
    """Write each of `outs`, a figure or a table by its suffix, and return the table as Markdown."""
    for out in map(Path, outs):
        require(out.suffix.lower() in (".png", ".pdf", ".csv", ".md"), f"{out}: use .png, .pdf, .csv or .md")
        require(out.name != "progress.csv", f"{out} is the name of a run's log: choose another")
    require(not labels or len(labels) == len(paths), f"give one label for each of the {len(paths)} paths")
    runs = find_runs(paths)
    # Under two labels, the same options and seed are two runs, as from before and after a change of the code.
    sets = list(_by_label(paths, labels).values()) if labels else [runs]
    repeated = {copy: original for one in sets for copy, original in copies(one).items()}
    runs = [run for run in runs if run.path not in repeated]
    logged = sorted({name for run in runs for name in run.rows if "/" in name and len(run.curve(name))})
    require(logged, "these runs have logged nothing yet")
    metric = metric or next((name for name in DEFAULT_METRICS if name in logged), logged[0])
    require(metric in logged, f"no run has logged {metric}, only: {', '.join(logged)}")
    # A finished run without the metric is of another kind, as the skills beside a task's runs.
    others = [run for run in runs if run.result and not len(run.curve(metric))]
    kept = [run for run in runs if not any(run is other for other in others)]
    groups = _labelled(kept, paths, labels) if labels else group(kept)
    table = _table(groups, metric)
    for out in map(Path, outs):
        suffix = out.suffix.lower()
        if suffix in (".csv", ".md"):
            write_text(out, _csv(table) if suffix == ".csv" else _markdown(table))
        else:
            with replacing(out) as file:
                _figure(groups, metric).savefig(file, format=suffix[1:], dpi=150)
    notes = [f"unfinished: {run.path}" for run in runs if not run.result]
    if ((table.finished == 1) & table.low.notna()).any():
        notes.append("the interval of a single run covers the luck of its episodes, and not that of training")
    notes += [f"left out, as it has no {metric}: {run.path}" for run in others]
    notes += [
        f"left out, as it has the options and seed of {first}: {path}" for path, first in repeated.items()
    ]
    return "\n".join([_markdown(table), *notes]).rstrip()


def _by_label(paths: Sequence[str], labels: Sequence[str]) -> dict[str, list[Run]]:
    pairs = list(zip(paths, labels, strict=True))
    return {label: find_runs([path for path, other in pairs if other == label]) for label in labels}


def _labelled(runs: list[Run], paths: Sequence[str], labels: Sequence[str]) -> dict[str, list[Run]]:
    """Those of `runs` beneath each path under its label. If their configurations differ, it is extended."""
    groups: dict[str, list[Run]] = {}
    for label, beneath in _by_label(paths, labels).items():
        folders = {run.path.resolve() for run in beneath}
        found = group([run for run in runs if run.path.resolve() in folders])
        groups |= {label if len(found) == 1 else f"{label}: {name}": seeds for name, seeds in found.items()}
    return groups


def _table(groups: dict[str, list[Run]], metric: str) -> pd.DataFrame:
    """Only finished runs count towards the figures."""
    rows = []
    for label, runs in groups.items():
        finished = [run for run in runs if run.result]
        finals = np.array([run.final(metric) for run in finished])
        mean, *bounds = map(float, interquartile_mean(finals)) if finished else [np.nan] * 3
        low, high = finished[0].interval(metric) if len(finished) == 1 else bounds
        rows.append([label, len(finals), len(runs) - len(finals), mean, low, high])
    return pd.DataFrame(
        rows, columns=["configuration", "finished", "unfinished", f"{metric} IQM", "low", "high"]
    )


def _csv(table: pd.DataFrame) -> str:
    def as_text(cell: str) -> str:
        return re.sub(r"^(?=\s*[-+=@])", "'", cell)  # or a spreadsheet would take it for a formula

    return (
        table.assign(configuration=table.configuration.map(as_text))
        .rename(columns=as_text)
        .to_csv(index=False)
    )


def _markdown(table: pd.DataFrame) -> str:
    def cell(value: object) -> str:
        if isinstance(value, float):
            return "" if np.isnan(value) else f"{value:.4g}"
        return re.sub(r"[\\|*`<>\[\]$&~]|\b_|_\b", r"\\\g<0>", " ".join(str(value).split()))

    lines = [table.columns, ["---"] * table.shape[1], *table.itertuples(index=False)]
    return "".join(f"| {' | '.join(map(cell, line))} |\n" for line in lines)


def _figure(groups: dict[str, list[Run]], metric: str) -> Figure:
    figure = Figure(figsize=(6.4, 4.2 + 0.35 * len(groups)), layout="constrained")
    axes, lines, labels, units = figure.subplots(), [], [], set()
    for label, runs in groups.items():
        unfinished = sum(not run.result for run in runs)
        if begun := [run for run in runs if len(run.curve(metric))]:
            steps, values = aligned_curves(begun, metric)
            mean, low, high = interquartile_mean(values)
            lines += axes.plot(
                steps, mean, "--" if unfinished else "-", marker="." if len(steps) < 20 else ""
            )
            axes.fill_between(steps, low, high, color=lines[-1].get_color(), alpha=0.2, linewidth=0)
            count = f"n = {len(runs)}, {unfinished} unfinished" if unfinished else f"n = {len(runs)}"
            labels.append(textwrap.fill(f"{textwrap.shorten(label, 130)} ({count})", 80))
            units.add(begun[0].unit.replace("env_", "environment "))
    axes.set_xlabel(" or ".join(sorted(units)))
    axes.set_ylabel(f"{metric}: IQM and 95% interval", parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    for text in figure.legend(lines, labels, loc="outside lower center", frameon=False).get_texts():
        text.set_parse_math(False)
    return figure
