"""Runs grouped by configuration, and their interquartile means with bootstrap intervals."""

import io
import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import bootstrap, trim_mean

from tianshou_ext.config.inputs import input_options
from tianshou_ext.config.paths import flattened
from tianshou_ext.errors import InputError, require
from tianshou_ext.runs.folder import FREE_OPTIONS, RunFolder

RESAMPLES = 2000


@dataclass
class Run:
    path: Path
    options: dict[str, Any]
    rows: pd.DataFrame
    result: dict[str, Any] | None  # None until it is finished

    @property
    def unit(self) -> str:
        return "updates" if "updates" in self.rows else "env_steps"

    def curve(self, metric: str) -> pd.Series:
        logged = metric in self.rows and self.unit in self.rows
        return self.rows.set_index(self.unit)[metric].dropna() if logged else pd.Series(dtype=float)

    def final(self, metric: str) -> float:
        """The final policy's own evaluation where there is one, or else the end of the curve."""
        name = metric.removeprefix("eval/")
        return self.result[name] if self.result and name in self.result else self.curve(metric).iloc[-1]

    def interval(self, metric: str) -> list[float]:
        """That of a `final` rate, over its episodes. NaN for any other measure."""
        name = metric.removeprefix("eval/")
        found = self.result if self.result and name in self.result else None
        if found is None:
            name, found = metric, dict(self.rows.loc[self.rows[metric].last_valid_index()])
        return [found.get(f"{name}_{end}", np.nan) for end in ("low", "high")]


def find_runs(paths: Sequence[str]) -> list[Run]:
    """The runs in or beneath `paths`, each once."""
    folders: dict[Path, RunFolder] = {}
    for path in (Path(one).expanduser() for one in paths):
        found = [RunFolder(file.parent) for file in sorted(path.rglob("progress.csv"))]
        found = [folder for folder in found if folder.config.exists()]
        require(found, f"{path} is not a run folder, and holds none")
        folders |= {folder.path.resolve(): folder for folder in found}
    runs, spellings = list(map(_read, folders.values())), dict[tuple[str, str], Any]()
    for run, folder in zip(runs, folders.values(), strict=True):  # one name for inputs with the same contents
        hashes = folder.read(folder.record).get("sha256", {}) if folder.record.exists() else {}
        for name in filter(run.options.get, hashes):
            run.options[name] = spellings.setdefault((name, hashes[name]), run.options[name])
    return runs


def _read(folder: RunFolder) -> Run:
    text = folder.progress.read_bytes()
    try:
        whole_lines = text[: text.rfind(b"\n") + 1]  # a run may be writing its last one
        rows = pd.read_csv(io.BytesIO(whole_lines), dtype=float) if whole_lines else pd.DataFrame()
    except ValueError as error:
        raise InputError(f"{folder.progress} is damaged: {error}") from None
    result = folder.read(folder.result) if folder.result.exists() else None
    return Run(folder.path, flattened(folder.read(folder.config)), rows, result)


def copies(runs: list[Run]) -> dict[Path, Path]:
    """Each run that has the options and seed of another, and so is no new sample, with that other."""
    first: dict[str, Path] = {}
    found = {}
    for run in sorted(runs, key=lambda run: not run.result):  # a finished one is kept
        options = sorted((name, str(x)) for name, x in run.options.items() if name not in FREE_OPTIONS)
        if (original := first.setdefault(str(options), run.path)) != run.path and "seed" in run.options:
            found[run.path] = original
    return found


def group(runs: list[Run]) -> dict[str, list[Run]]:
    """Runs that differ only in their seed, under their recipe and the options that set them apart."""
    groups = defaultdict(list)
    for run, options in zip(runs, _without_seeds(runs), strict=True):
        groups[tuple(sorted(options.items()))].append(run)
    configs = [dict(key) for key in groups]
    labels = []
    for config in configs:
        siblings = [other for other in configs if other["recipe"] == config["recipe"]]
        telling = [
            f"{name}={value}"
            for name, value in config.items()
            if any(other.get(name) != value for other in (configs if name.startswith("env") else siblings))
        ]
        labels.append(" ".join([config["recipe"], *telling]))
    return dict(zip(labels, groups.values(), strict=True))


def _without_seeds(runs: list[Run]) -> list[dict[str, str]]:
    """Each run's options as text. Inputs that are named by the seed, as skills-0 and skills-1, are one."""

    def pattern(run: Run, name: str) -> str:
        stem, suffix = os.path.splitext(str(run.options.get(name)))  # noqa: PTH122
        return re.sub(rf"(?<!\d){run.options.get('seed')}(?=\D*$)", "{seed}", stem) + suffix

    configs = [
        {"recipe": "run"}
        | {name: str(x) for name, x in run.options.items() if name not in ("seed", *FREE_OPTIONS)}
        for run in runs
    ]
    for name in input_options():
        seeds = defaultdict(set)
        inputs = [str(run.options.get(name)) for run in runs]  # as text, since data may be a list
        for run, given in zip(runs, inputs, strict=True):
            seeds[given].add(run.options.get("seed"))
        alone = {
            given: pattern(run, name)
            for run, given in zip(runs, inputs, strict=True)
            if len(seeds[given]) == 1
        }
        counts = Counter[str | None](alone.values())
        for given, config in zip(inputs, configs, strict=True):
            if counts[shared := alone.get(given)] > 1:
                config[name] = str(shared)
    return configs


def interquartile_mean(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Over the first axis: the mean of the middle half, and its 95% percentile-bootstrap bounds."""
    statistic = partial(trim_mean, proportiontocut=0.25)
    mean = statistic(values)
    if len(values) == 1:
        return mean, mean, mean
    found = bootstrap((values,), statistic, n_resamples=RESAMPLES, method="percentile", random_state=0)
    return mean, *found.confidence_interval


def aligned_curves(runs: list[Run], metric: str) -> tuple[np.ndarray, np.ndarray]:
    """Steps [T] and values [runs, T], as far as all unfinished runs have come. A finished one stays level."""
    curves = [run.curve(metric) for run in runs]
    ends = [curve.index[-1] for run, curve in zip(runs, curves, strict=True) if not run.result]
    steps = max(curves, key=lambda curve: curve.index[-1]).index.to_numpy()
    steps = np.unique(np.minimum(steps, min(ends, default=np.inf)))
    return steps, np.array([np.interp(steps, curve.index, curve) for curve in curves])
