"""Every speed benchmark, on one core, as one table. The rows are kept in docs/results/speed.csv.

python -m benchmarks.speed [NAME ...]      such as sac or loading; default: all, in about a quarter of an hour
"""

import os
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from threadpoolctl import threadpool_info

from benchmarks.reports.results import SPEED, markdown, speed_table
from tianshou_ext.nn.devices import set_threads

BENCHMARKS = (
    "whole_run",
    "main_job",
    "recipes",
    "sac",
    "refine",
    "acting",
    "replay",
    "tdmpc",
    "icvf",
    "ppo",
    "gps",
    "loading",
    "video",
    "recording",
)


def machine() -> str:
    """The processor, on Linux, and the kernel that OpenBLAS chose for it."""
    lines = (line.partition(":") for line in Path("/proc/cpuinfo").read_text("utf-8").splitlines())
    cpu = {name.strip(): value.strip() for name, _, value in lines}
    pools = (pool for pool in threadpool_info() if "opencv" not in pool["filepath"])  # it brings an old one
    kernels = {pool["architecture"] for pool in pools if pool["internal_api"] == "openblas"}
    family = f" (family {cpu['cpu family']})" if "cpu family" in cpu else ""
    return (
        f"{cpu.get('model name', 'a processor')}{family} with OpenBLAS's {', '.join(sorted(kernels))} kernel"
    )


def main() -> None:
    if hasattr(os, "sched_setaffinity"):  # the one way to hold JAX to one core
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    set_threads(1)
    for name in sys.argv[1:] or BENCHMARKS:
        np.random.seed(0)
        torch.manual_seed(0)
        rows = pd.DataFrame(import_module(f"benchmarks.speed.{name}").measure()).assign(
            benchmark=name, machine=machine()
        )
        if rows.empty:  # it was skipped, and keeps its rows
            continue
        table = pd.concat([pd.read_csv(SPEED).query("benchmark != @name"), rows])
        table = table.sort_values("benchmark", key=lambda names: names.map(BENCHMARKS.index), kind="stable")
        table.to_csv(SPEED, index=False, float_format="%.3g")
    print(markdown(speed_table()))


if __name__ == "__main__":
    main()
