"""Reading the CSV files in docs/results."""

import math

import numpy as np
import pandas as pd

from benchmarks.collect import CURVES, FINALS

SPEED, RECIPES = CURVES.with_name("speed.csv"), CURVES.with_name("recipes.csv")
WAYS = {"train": "`train`", "script": "a stock script", "agent": "`Agent`"}
Table = list[list[str]]
curves, finals = pd.read_csv(CURVES), pd.read_csv(FINALS)


def values(run: str, measure: str) -> np.ndarray:
    """One for each seed."""
    return finals[(finals.run == run) & (finals.measure == measure)].value.to_numpy()


def with_seeds(numbers: np.ndarray, digits: int) -> str:
    """The mean, then each seed's value."""
    each = ", ".join(f"{number:.{digits}f}" for number in numbers)
    return f"{numbers.mean():.{digits}f} ({each})" if len(numbers) > 1 else each or "not run"


def by_seed(run: str, measure: str, digits: int) -> str:
    return with_seeds(values(run, measure), digits)


def cells(run: str, measures: str, digits: int) -> list[str]:
    return [by_seed(run, measure, digits) for measure in measures.split()]


def steps_to_solve(run: str, n_seeds: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """For the first seeds, in thousands: the steps to 0.9 success (or infinity), and the steps run."""
    seeds = [rows for _, rows in curves[curves.run == run].groupby("seed")][:n_seeds]
    first = [min(rows.env_steps[rows.success >= 0.9], default=math.inf) for rows in seeds]
    return np.divide(first, 1000), np.array([rows.env_steps.max() / 1000 for rows in seeds])


def speed_table() -> Table:
    rows = [["Job", "Time", "Ratio", "Share of the product rate"]]
    for machine, measured in pd.read_csv(SPEED).fillna("").groupby("machine", sort=False):
        rows.append([f"**On one core of {machine}**", "", "", ""])
        for job, seconds, ratios, share, *_ in measured.itertuples(index=False):
            time = seconds and (f"{seconds:.3g} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms")
            rows.append([job, time, ratios, share and f"{share:.0%}"])
    return rows


def precision_table() -> Table:
    runs = {
        "`bc` on Push-T (success)": ("pusht", "success_last", 2),
        "`bc` on Square (success)": ("square", "success_last", 2),
        "`bc` on the Adroit door (success)": ("door", "success_last", 2),
        "SAC, 2 x 256, 30,000 steps of HalfCheetah (return)": ("cheetah", "return", 0),
    }
    rows = [["Run", "float32", "bfloat16"]]
    for job, (task, *measure) in runs.items():
        rows.append([job, *(by_seed(f"precision/{task}-{name}", *measure) for name in rows[0][1:])])
    refined = (
        by_seed(run, "success_last", 2) for run in ("cloning/pusht-refine", "precision/refine-bfloat16")
    )
    return [*rows, ["`refine` on Push-T (success)", *refined]]


def recipes_table() -> Table:
    measured = pd.read_csv(RECIPES)
    sizes = measured["size"].unique()
    rows = [["Recipe", *(f"{words}, {size}" for size in sizes for words in WAYS.values())]]
    for recipe, own in measured.groupby("recipe", sort=False):
        times = {
            (size, way): f"{1000 * seconds:.3g}" + ("" if math.isnan(ratio) else f" ({ratio:.1f} x)")
            for _, size, way, seconds, ratio in own.itertuples(index=False)
        }
        rows.append([f"`{recipe}`", *(times.get((size, way), "") for size in sizes for way in WAYS)])
    return rows


def markdown(table: Table) -> str:
    head, *rows = table
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows))
