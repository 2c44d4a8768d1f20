"""`tianshou-ext sweep`: one recipe for several seeds and options, each run in a process of its own."""

import math
import multiprocessing
import os
import re
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import product
from multiprocessing.connection import Connection, wait
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple
from urllib.parse import quote

import yaml

from tianshou_ext import registry
from tianshou_ext.config.merging import parse_flags, refuse_idle_options
from tianshou_ext.config.needs import Context
from tianshou_ext.errors import InputError, require
from tianshou_ext.interrupts import GRACE, Interrupted
from tianshou_ext.runs.cluster import ray_cluster
from tianshou_ext.runs.folder import RunFolder
from tianshou_ext.runs.request import Request, request

MOST_RUNS = 1000
RESTARTS = 5  # of a run whose worker dies


class Run(NamedTuple):
    options: dict[str, Any]  # the keywords of `train`
    request: Request
    folder: RunFolder
    family: registry.Family
    directory: Path  # from which its paths count


Outcome = tuple[Path, str, Any]
"""A run's folder, then "skipped" or "done" and its result, or "failed" and the reason."""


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
        folder = RunFolder(keywords.pop("out"))
        runs.append(
            Run(keywords, request(recipe, keywords, folder), folder, registry.family_of(recipe), Path.cwd())
        )
    require(len({run.folder.path for run in runs}) == count, "a seed or a value of --grid is given twice")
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


def run_sweep(runs: list[Run], cpus: int | None, on_ray: bool, address: str | None) -> Iterator[Outcome]:
    """Train the unfinished runs, on `cpus` cores of this machine or on the cluster at `address`."""
    threads = max(run.request.config.threads for run in runs)
    require(cpus is None or cpus >= threads, f"--workers must be at least {threads}, the threads of a run")
    require(
        not any(getattr(run.request.config, "robot", False) for run in runs),
        "a sweep trains several runs at once, and --robot means that there is one: train them in turn",
    )
    for run in runs:
        if not run.folder.record.exists():
            refuse_idle_options(run.request.config, run.options, Context())
        run.folder.check_inputs(run.request.options, resolve_name("tianshou_ext.runs.record:describe"))
    unfinished = []
    for run in runs:
        if run.request.is_finished:
            yield run.folder.path, "skipped", run.folder.read(run.folder.result)
        else:
            unfinished.append(run)
    if unfinished and (on_ray or address):
        yield from _on_ray(unfinished, cpus, address)
    elif unfinished:
        yield from _on_processes(unfinished, max((cpus or os.cpu_count() or 1) // threads, 1))


def _on_processes(runs: list[Run], workers: int) -> Iterator[Outcome]:
    context = multiprocessing.get_context("spawn")
    waiting = deque((run, 0) for run in runs)
    running: dict[Any, tuple[Any, Run, int]] = {}
    try:
        while waiting or running:
            while waiting and len(running) < workers:
                run, restarts = waiting.popleft()
                receiver, sender = context.Pipe(duplex=False)
                process = context.Process(target=_work_and_send, args=(run, sender))
                process.start()
                sender.close()  # so that the pipe ends when the process does
                running[receiver] = process, run, restarts
            for ready in wait(list(running)):
                process, run, restarts = running[ready]
                outcome = _receive(ready)
                process.join()
                del running[ready]
                if outcome:
                    yield outcome
                elif restarts < RESTARTS:
                    waiting.appendleft((run, restarts + 1))
                else:
                    yield run.folder.path, "failed", f"its process ended with status {process.exitcode}"
    finally:
        _stop([process for process, *_ in running.values()])


def _receive(receiver: Any) -> Outcome | None:
    """None if the process died without a word."""
    with receiver, suppress(EOFError):
        return receiver.recv()
    return None


def _stop(processes: list[Any]) -> None:
    """Let the runs save. They may have had the signal too, and a second one would cut the saving short."""
    if processes:
        time.sleep(1)
    for process in processes:
        process.terminate()
    for process in processes:
        process.join()


def _on_ray(runs: list[Run], cpus: int | None, address: str | None) -> Iterator[Outcome]:
    with ray_cluster(address, cpus) as ray:
        # One call each, so that every run has a fresh process.
        task = ray.remote(max_calls=1, max_retries=RESTARTS, retry_exceptions=[InterruptedError])(_work)
        pending = {}
        for run in runs:
            needs = {
                "CPU": run.request.config.threads,
                "GPU": int(run.request.config.device.startswith("cuda")),
            }
            for name, count in needs.items():
                enough = address or count <= ray.cluster_resources().get(name, 0)  # a cluster may yet grow
                require(enough, f"a run needs {count} {name}: Ray has fewer")
            pending[task.options(num_cpus=needs["CPU"], num_gpus=needs["GPU"]).remote(run)] = run.folder.path
        try:
            while pending:
                for reference in ray.wait(list(pending), timeout=0.5)[0]:
                    try:
                        state, outcome = "done", ray.get(reference)
                    except ray.exceptions.RayError as error:
                        state, outcome = "failed", _reason(getattr(error, "cause", error))
                    yield pending.pop(reference), state, outcome
        except KeyboardInterrupt:  # give the runs their time to save
            for reference in pending:
                ray.cancel(reference)
            ray.wait(list(pending), num_returns=len(pending), timeout=4 * GRACE)
            raise


def _work(run: Run) -> dict[str, Any]:
    os.chdir(run.directory)
    registry.register(*run.family)  # a new process does not know a family of the user's own
    try:
        resolve_name("tianshou_ext.api:train")(run.request.config.recipe, out=run.folder.path, **run.options)
    except Interrupted as stop:  # as when a node is taken away; Ray would read it as a cancellation
        raise InterruptedError(str(stop)) from None
    return run.folder.read(run.folder.result)


def _work_and_send(run: Run, sender: Connection) -> None:
    try:
        sender.send((run.folder.path, "done", _work(run)))
    except (InterruptedError, KeyboardInterrupt):
        pass  # it is started again, unless the sweep has been stopped too
    except Exception as error:
        sender.send((run.folder.path, "failed", _reason(error)))


def _reason(error: BaseException) -> str:
    return str(error) if isinstance(error, InputError) else repr(error)
