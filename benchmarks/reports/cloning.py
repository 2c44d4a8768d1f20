"""The tables and the curves of `bc` and `refine`, from the CSV files in docs/results."""

from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from benchmarks.learning_runs import ARMS
from benchmarks.reports.results import Table, curves, values, with_seeds


class Row(NamedTuple):
    title: str
    task: str
    measure: str = "success_last"
    digits: int = 2
    recorded: float | None = None  # the demonstrations' score, where no run reports it
    refined: str = "refine"
    published: str | None = None  # for the rows of the README


ROWS = [
    Row("Push-T, 206 by people", "pusht", recorded=193 / 206, published=""),
    Row("Square, 200 by people", "square", recorded=1, published="0.93 (Diffusion Policy)"),
    Row("Square, 50 by people", "quarter", recorded=1, published="0.56, and 0.8 at 100k (DICE-RL)"),
    Row("Adroit door, 25 by people", "door", recorded=8 / 25),
    Row("Adroit door, 25 by people", "door", recorded=8 / 25, refined="longer", published=""),
    Row("Adroit relocate, 24 by people", "relocate", recorded=1),
    Row("Kitchen, 19 by people (tasks of 4)", "kitchen", "return", recorded=4, published=""),
    Row("MountainCar, 59 by people", "car", recorded=1),
    Row("MountainCar (steps to the flag)", "car", "length", 1, recorded=6_722 / 59),
    Row("Fetch pick-and-place, 30 scripted", "fetch"),
    *(
        Row(f"Meta-World {task}, 25 scripted", task, published="" if task == "push" else None)
        for task in ARMS
    ),
    Row("Pendulum, 100 by a policy (return)", "pendulum", "return", 0, recorded=-150),
    Row("Pendulum without its velocity (return)", "blind", "return", 0, recorded=-150),
    Row("CartPole, 57 by a policy (return)", "cartpole", "return", 0, recorded=473),
]
PICTURED = {
    "Push-T": "pusht-refine",
    "Square": "square-refine",
    "Adroit door": "door-longer",
    "Meta-World push": "push-refine",
}


def scores(row: Row) -> dict[str, np.ndarray]:
    """Each method's score for each seed."""
    run = f"cloning/{row.task}"
    demonstrated = values(f"arm/{row.task}-demos" if row.task in ARMS else f"{run}-demos", "success")
    return {
        "Demonstrations": demonstrated if row.recorded is None else np.array([row.recorded]),
        "Plain clone": values(f"{run}-plain", row.measure),
        "`bc`": values(f"{run}-bc", row.measure),
        "`refine`": values(f"{run}-{row.refined}", row.measure),
    }


def cloning_tables() -> dict[str, Table]:
    full = [["Task and demonstrations", *scores(ROWS[0]), "Steps"]]
    headline = [["Task and demonstrations", "`bc`", "`refine`", "Steps", "Published"]]
    for row in ROWS:
        found, steps = scores(row), values(f"cloning/{row.task}-{row.refined}", "env_steps") / 1000
        if not len(found["`bc`"]) or (row.refined != "refine" and not len(steps)):
            continue
        spent = ", ".join(dict.fromkeys(f"{x:.0f}k" for x in steps))
        full.append(
            [row.title, *(with_seeds(x, row.digits) if len(x) else "" for x in found.values()), spent]
        )
        if row.published is not None:
            headline.append(
                [row.title, *(f"{found[x].mean():.2f}" for x in ("`bc`", "`refine`")), spent, row.published]
            )
    return {"cloning": full, "cloning_headline": headline}


def draw_cloning_curves(out: str) -> None:
    """The last 20 training episodes, whoever played them."""
    figure = Figure(figsize=(11, 2.7), layout="constrained")
    for axes, (title, run) in zip(figure.subplots(1, len(PICTURED)), PICTURED.items(), strict=True):
        for _, rows in curves[curves.run == f"cloning/{run}"].groupby("seed"):
            (refined,) = axes.plot(rows.env_steps / 1000, rows.success, color="tab:blue", alpha=0.7)
        cloned = values(f"cloning/{run.rpartition('-')[0]}-bc", "success_last").mean()
        clone = axes.axhline(cloned, color="tab:orange", linestyle="--")
        axes.set(title=title, xlabel="environment steps (thousands)", ylabel="success", ylim=(-0.03, 1.03))
        axes.spines[["top", "right"]].set_visible(False)
    axes.legend([refined, clone], ["refine, each seed", "its clone"], frameon=False, loc="lower right")
    figure.savefig(out, dpi=100)
