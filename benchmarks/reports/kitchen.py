"""The tables and the picture of Franka Kitchen, from the CSV files in docs/results."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from benchmarks.collect import KITCHEN
from benchmarks.reports.results import Table, by_seed, values, with_seeds
from benchmarks.tasks.kitchen import ALL_TASKS, OTHER_TASKS, TASKS

METHODS = {
    "the skill prior alone": "kitchen/skills",
    "`skill-sac`": "kitchen/skill-sac",
    "`skill-tdmpc`, pre-trained": "kitchen/pretrained",
    "`skill-tdmpc`, not pre-trained": "kitchen/skill-tdmpc",
    "`bc`": "kitchen/bc",
    "`refine`": "kitchen/refine",
}
FURTHER = {
    "`skill-tdmpc`, pre-trained, with `samples=48` and `exploration=0.7`": "kitchen/searching",
    "`skill-tdmpc`, pre-trained, with the original's model, targets and actor": "kitchen/plain-model",
    "`skill-sac`, over skills with `progress_noise=0`": "kitchen/unhidden-sac",
    "`skill-sac`, run for longer": "kitchen/longer",
    **{
        f"`skill-sac`, asked for: {', '.join(tasks)}": f"kitchen/{name}"
        for name, tasks in OTHER_TASKS.items()
    },
    "the same, stopped sooner": "kitchen/brief-back-wall",
}
PRIORS = {
    "the default prior": "skills",
    "`prior_components=1`": "gaussian",
    "`correction=0`": "uncorrected",
    "`progress_noise=0`": "unhidden",
}


def shares_table() -> Table:
    def row(name: str, run: str, who: str = "prior") -> list[str]:
        shares = np.array([values(f"kitchen/{run}-shares", f"{who} {task}") for task in ALL_TASKS])
        total = with_seeds(shares.sum(0), 2) if who == "prior" else f"{shares.mean(1).sum():.2f}"
        return [name, *(f"{share:.2f}" for share in shares.mean(1)), total]

    head = ["Episodes of", *map(str.capitalize, ALL_TASKS), "Tasks: mean (seeds)"]
    return [head, row("the people", "skills", "people"), *(row(*prior) for prior in PRIORS.items())]


def kitchen_table() -> Table:
    rows = [["Policy", "Environment steps", "Tasks of 4 in 20 episodes: mean (seeds)"]]
    for name, run in (METHODS | FURTHER).items():
        steps = max(values(run, "env_steps"), default=0)
        if len(values(run, "return")):
            rows.append([name, f"{round(steps, -3):,.0f}", by_seed(run, "return", 2)])
    return rows


def draw_kitchen_tasks(out: str) -> None:
    """A panel for each task. A policy that takes no steps to learn is a level line."""
    figure, shares = Figure(figsize=(10, 3.1), layout="constrained"), pd.read_csv(KITCHEN)
    for axes, task in zip(figure.subplots(1, len(TASKS), sharey=True), TASKS, strict=True):
        for number, (name, run) in enumerate((METHODS | {"`skill-sac`": "kitchen/longer"}).items()):
            share = shares[shares.run == run].groupby("env_steps")[task].mean()
            style = {"color": f"C{number}", "label": name.replace("`", "")}
            if len(share) == 1:
                axes.axhline(share.iloc[0], linestyle=":", **style)
            elif len(share):
                axes.plot(share.index / 1000, share, **style)
        axes.set(title=task, xlabel="environment steps (thousands)", ylim=(-0.03, 1.03))
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("share of episodes that do it")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=6, frameon=False)
    figure.savefig(out, dpi=100)
