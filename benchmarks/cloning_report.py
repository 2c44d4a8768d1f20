"""The tables and the curves of `bc` and `refine`, from the CSV files in docs/results."""

from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from benchmarks.learning_runs import ARMS
from benchmarks.results import Table, curves, values, with_seeds


class Row(NamedTuple):
    title: str
    measure: str = "success_last"
    digits: int = 2
    recorded: float | None = None  # the demonstrations' score, where no run reports it


ROWS = {
    "pusht": Row("Push-T, 206 by people", recorded=193 / 206),
    "door": Row("Adroit door, 25 by people", recorded=8 / 25),
    "kitchen": Row("Kitchen, 19 by people (tasks of 4)", "return"),
    "fetch": Row("Fetch pick-and-place, 30 scripted"),
    **{task: Row(f"Meta-World {task}, 25 scripted") for task in ARMS},
    "pendulum": Row("Pendulum, 100 by a policy (return)", "return", 0),
    "cartpole": Row("CartPole, 57 by a policy (return)", "return", 0, recorded=473),
}
PICTURED = ("pusht", "door", "kitchen", "fetch")


def scores(task: str) -> dict[str, np.ndarray]:
    """Each method's score for each seed."""
    row, run = ROWS[task], f"cloning/{task}"
    if row.recorded is not None:
        recorded = np.array([row.recorded])
    elif row.measure == "return":
        recorded = values(f"{run}-refine", "demonstrations_return")[:1]
    else:
        recorded = values(f"arm/{task}-demos" if task in ARMS else f"{run}-demos", "success")
    cloned = values(f"{run}-bc", row.measure), values(f"{run}-refine", f"clone_{row.measure}")
    return {
        "Demonstrations": recorded,
        "Plain clone": values(f"{run}-plain", row.measure),
        "`bc`": np.concatenate(cloned),
        "`refine`": values(f"{run}-refine", row.measure),
        "`skill-sac`": values(f"{run}-skill-sac", row.measure),
    }


def cloning_tables() -> dict[str, Table]:
    methods = list(scores("pusht"))
    full, headline = (
        [["Task and demonstrations", *methods, "Steps of `refine`"]],
        [["Task and demonstrations", *methods[:4]]],
    )
    for task, row in ROWS.items():
        found, steps = scores(task), values(f"cloning/{task}-refine", "env_steps") / 1000
        if not len(found["`bc`"]):
            continue
        cells = [with_seeds(x, row.digits) if len(x) else "" for x in found.values()]
        spent = ", ".join(dict.fromkeys(f"{x:.0f}k" for x in steps))
        full.append([row.title, *cells, spent])
        if task in PICTURED:
            headline.append([row.title, *(f"{found[method].mean():.2f}" for method in methods[:4])])
    return {"cloning": full, "cloning_headline": headline}


def draw_cloning_curves(out: str) -> None:
    """The incumbent at each evaluation, on the gate's starts."""
    figure = Figure(figsize=(11, 2.7), layout="constrained")
    for axes, task in zip(figure.subplots(1, len(PICTURED)), PICTURED, strict=True):
        row = ROWS[task]
        column, top = ("return", 4) if row.measure == "return" else ("success", 1)
        for _, rows in curves[curves.run == f"cloning/{task}-refine"].groupby("seed"):
            (refined,) = axes.plot(rows.env_steps / 1000, rows[column], color="tab:blue", alpha=0.7)
        plain = axes.axhline(
            values(f"cloning/{task}-plain", column).mean(), color="tab:orange", linestyle="--"
        )
        axes.set(
            title=row.title.split(",")[0],
            xlabel="environment steps (thousands)",
            ylim=(-0.03 * top, 1.03 * top),
        )
        axes.set_ylabel("tasks done" if column == "return" else "success at any step")
        axes.spines[["top", "right"]].set_visible(False)
    axes.legend([refined, plain], ["refine, each seed", "plain clone"], frameon=False, loc="center right")
    figure.savefig(out, dpi=100)
