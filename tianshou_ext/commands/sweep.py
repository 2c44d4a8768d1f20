"""`tianshou-ext sweep`: one recipe for several seeds and options, each run a task on Ray."""

import math
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import product
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple
from urllib.parse import quote

import yaml

from tianshou_ext.errors import InputError, require
from tianshou_ext.interrupts import GRACE, Interrupted
from tianshou_ext.runs.cluster import ray_cluster
from tianshou_ext.runs.folder import RunFolder
from tianshou_ext.runs.options import merge, parse_flags

MOST_RUNS = 1000
RESTARTS = 5  # of a run whose worker dies


class Run(NamedTuple):
    options: dict[str, Any]  # the keywords of `train`
    config: Any
    folder: RunFolder


def plan_sweep(
    recipe: str, out: str, seeds: Sequence[str], grid: Sequence[str], options: Sequence[str]
) -> list[Run]:
    """Every run's config, checked, and its folder, such as OUT/policy.tau=0.01/seed-0."""
    axes, ranges = dict(map(_axis, grid)), [_seeds(part) for text in seeds for part in text.split(",")]
    require(len(axes) == len(grid), "--grid names an option twice")
    given = {option.partition("=")[0].replace("-", "_") for option in options}
    require("__seed" not in given and "seed" not in axes, "give the seeds as --seeds")
    for name in axes:
        require(f"__{name}" not in given and name != "out", f"{name} is both in --grid and an option")
    count = sum(map(len, ranges)) * math.prod(map(len, axes.values()))
    require(count <= MOST_RUNS, f"that is {count} runs, and a sweep may have {MOST_RUNS}")
    runs = []
    for *values, seed in product(*axes.values(), [seed for part in ranges for seed in part]):
        chosen = [f"{name}={value}" for name, value in zip(axes, values, strict=True)]
        path = Path(out, *(quote(one, safe="=,") for one in chosen), f"seed-{seed}")
        own = [one.replace("{seed}", str(seed)) for one in (*options, *(f"--{one}" for one in chosen))]
        flags = ["--progress=false", *own, f"--seed={seed}", f"--out={path}"]
        keywords = parse_flags(recipe, flags)
        del keywords["out"]
        runs.append(Run(keywords, merge(recipe, keywords), RunFolder(path)))
    require(len({folder.path for *_, folder in runs}) == count, "a seed or a value of --grid is given twice")
    return runs


def _seeds(text: str) -> range:
    found = re.fullmatch(r"(\d{1,10})(?:-(\d{1,10}))?", text)
    seeds = range(int(found[1]), int(found[2] or found[1]) + 1) if found else range(0)
    require(seeds, f"a seed is a number, or a range such as 0-9, not {text!r}")
    return seeds


def _axis(text: str) -> tuple[str, list[str]]:
    """Commas part the values, except within brackets, braces and quotes."""
    name, _, values = text.replace("{seed}", "<seed>").partition("=")  # braces would be read as a dict
    try:
        nodes = getattr(yaml.compose(listed := f"[{values}]"), "value", [])
    except yaml.YAMLError:
        nodes = []
    require(name and nodes, f"--grid takes OPTION=VALUE,VALUE,..., not {text!r}")
    parts = [listed[n.start_mark.index : n.end_mark.index] if n.id != "scalar" else n.value for n in nodes]
    return name.lstrip("-").replace("-", "_"), [part.replace("<seed>", "{seed}") for part in parts]


def run_sweep(runs: list[Run], address: str | None, cpus: int | None) -> Iterator[tuple[Path, str, Any]]:
    """As each run ends: its folder, then "skipped" or "done" and its result, or "failed" and the reason."""
    threads = max(config.threads for _, config, _ in runs)
    require(cpus is None or cpus >= threads, f"--workers must be at least {threads}, the threads of a run")
    finished = [folder.check(asdict(config)) for _, config, folder in runs]
    for _, config, folder in runs:
        folder.check_inputs(asdict(config), resolve_name("tianshou_ext.runs.record:describe"))
    for (*_, folder), skip in zip(runs, finished, strict=True):
        if skip:
            yield folder.path, "skipped", folder.read(folder.result)
    if all(finished):
        return
    with ray_cluster(address, cpus) as ray:
        # One call each, so that every run has a fresh process.
        task = ray.remote(max_calls=1, max_retries=RESTARTS, retry_exceptions=[InterruptedError])(_work)
        pending = {}
        for (options, config, folder), skip in zip(runs, finished, strict=True):
            needs = {"CPU": config.threads, "GPU": int(config.device.startswith("cuda"))}
            for name, count in needs.items() if address is None else ():  # a cluster may yet grow
                require(
                    count <= ray.cluster_resources().get(name, 0),
                    f"a run needs {count} {name}: Ray has fewer",
                )
            if not skip:
                sized = task.options(num_cpus=needs["CPU"], num_gpus=needs["GPU"])
                pending[sized.remote(config.recipe, options, str(folder.path), str(Path.cwd()))] = folder.path
        try:
            yield from _as_they_end(ray, pending)
        except KeyboardInterrupt:  # give the runs their time to save
            for reference in pending:
                ray.cancel(reference)
            ray.wait(list(pending), num_returns=len(pending), timeout=4 * GRACE)
            raise


def _as_they_end(ray: Any, pending: dict[Any, Path]) -> Iterator[tuple[Path, str, Any]]:
    while pending:
        for reference in ray.wait(list(pending), timeout=0.5)[0]:
            try:
                state, outcome = "done", ray.get(reference)
            except ray.exceptions.RayError as error:
                cause = getattr(error, "cause", error)
                state, outcome = "failed", cause if isinstance(cause, InputError) else repr(cause)
            yield pending.pop(reference), state, outcome


def _work(recipe: str, options: dict[str, Any], out: str, directory: str) -> dict[str, Any]:
    os.chdir(directory)
    try:
        resolve_name("tianshou_ext.api:train")(recipe, out=out, **options)
        return RunFolder.read(RunFolder(out).result)
    except Interrupted as stop:  # as when a node is taken away; Ray would read it as a cancellation
        raise InterruptedError(str(stop)) from None
