"""Every speed benchmark, on one core, as one table. The rows are kept in docs/results/speed.csv.

python -m benchmarks.speed [NAME ...]      such as sac or loading; default: all, in about half an hour
"""

import os
import sys
from importlib import import_module

import numpy as np
import pandas as pd
import torch

from benchmarks.results import SPEED, markdown, speed_table

BENCHMARKS = ("sac", "whole_run", "replay", "tdmpc", "icvf", "ppo", "gps", "loading", "video")


def main() -> None:
    if hasattr(os, "sched_setaffinity"):  # the one way to hold JAX to one core
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    torch.set_num_threads(1)
    for name in sys.argv[1:] or BENCHMARKS:
        np.random.seed(0)
        torch.manual_seed(0)
        rows = pd.DataFrame(import_module(f"benchmarks.{name}_speed").measure()).assign(benchmark=name)
        table = pd.concat([pd.read_csv(SPEED).query("benchmark != @name"), rows])
        table = table.sort_values("benchmark", key=lambda names: names.map(BENCHMARKS.index), kind="stable")
        table.to_csv(SPEED, index=False, float_format="%.3g")
    print(markdown(speed_table()))


if __name__ == "__main__":
    main()
