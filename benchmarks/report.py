"""Rewrite the docs' learning tables and figures from the CSV files in docs/results."""

import math
import re
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.learning_runs import ARMS, PEG_METHODS
from benchmarks.reports.cloning import cloning_tables, draw_cloning_curves
from benchmarks.reports.control import control_table
from benchmarks.reports.kitchen import draw_kitchen_tasks, kitchen_table, shares_table
from benchmarks.reports.left_out import left_out_tables
from benchmarks.reports.objects import PPO_METHODS, object_tables
from benchmarks.reports.offline import offline_tables
from benchmarks.reports.results import (
    Table,
    by_seed,
    cells,
    curves,
    finals,
    markdown,
    precision_table,
    recipes_table,
    speed_table,
    steps_to_solve,
    values,
    with_seeds,
)
from benchmarks.reports.robot import robot_tables
from benchmarks.reports.tasks import task_tables

MAZE_METHODS = {
    "SAC": "maze/sac",
    "SAC + ICVF": "maze/sac-icvf",
    "skill-prior SAC": "maze/skill-sac",
    "skill-prior SAC + ICVF": "maze/skill-sac-icvf",
    "skill TD-MPC": "maze/skill-tdmpc",
    "skill TD-MPC + ICVF": "maze/demo",
}
PUSHER_ALONE = ("pusher/sac", "pusher/sac-x", "pusher/sac-y")
MAZE_SEEDS = 5  # the demo has more
SHAPING_FORMS = {
    "none": "maze/skill-sac",
    "undiscounted (the default)": "maze/skill-sac-icvf",
    "discounted, negative": "maze/discounted-negative",
    "discounted, positive": "maze/discounted-positive",
}


def maze_table(heading: str, runs: dict[str, str]) -> Table:
    def shown(steps: float, budget: float) -> str:
        return f"{steps:.0f}" if math.isfinite(steps) else f">{budget:.0f}"

    rows = [[heading, "Thousands of steps to 0.9: median (seeds)", "Final success: mean (seeds)"]]
    for name, run in runs.items():
        first, spent = steps_to_solve(run, MAZE_SEEDS)
        final = values(run, "success")[:MAZE_SEEDS]
        median = shown(np.median(first), min(spent[np.isinf(first)], default=0))
        rows.append([name, f"{median} ({', '.join(map(shown, first, spent))})", with_seeds(final, 2)])
    return rows


def skill_tables() -> dict[str, Table]:
    sac = finals[finals.run == "maze/sac"].pivot(index="seed", columns="measure", values="value")
    long = sac[sac.env_steps >= 300_000]
    goals = (
        f"{long.training_successes.sum():.0f} goals in {long.training_episodes.sum():,.0f} training episodes"
    )
    return {
        "demo": [
            ["Policy", "Thousands of steps: mean (seeds)", "Success in 50 episodes: mean (seeds)"],
            [
                "the demo's",
                with_seeds(values("maze/demo", "env_steps") / 1000, 0),
                by_seed("maze/demo", "success", 2),
            ],
            ["the same, not stopped early", "150", by_seed("maze/run-on", "success", 2)],
            [
                "skill-prior SAC with no shaping, until 0.9 succeed",
                with_seeds(values("maze/skill-sac", "env_steps") / 1000, 0),
                by_seed("maze/skill-sac", "success", 2),
            ],
            ["the skill prior alone", "0", by_seed("maze/demo", "prior_success", 2)],
            [
                "Stable-Baselines3's SAC",
                "300",
                f"{long.success.mean():.2f} in {len(long)} seeds; {goals}",
            ],
        ],
        "kitchen": kitchen_table(),
        "shares": shares_table(),
        "pendulum": [
            ["Policy", "Return in 200 episodes: mean (seeds)"],
            ["skill-prior SAC, 30,000 steps", by_seed("pendulum/skill-sac", "return", 0)],
            ["the skill prior alone", by_seed("pendulum/skills", "return", 0)],
            ["random actions", by_seed("pendulum/skills", "random_return", 0)],
        ],
        "control": control_table(),
        "pixels": [
            ["Policy", "Success"],
            ["`tdmpc`", by_seed("pixels/tdmpc", "success", 2)],
            ["`skill-tdmpc`, with the two-frame image prior", by_seed("pixels/skill-tdmpc", "success", 2)],
            ["that prior alone", by_seed("pixels/skills", "success", 2)],
            ["random actions", by_seed("pixels/skills", "random_success", 2)],
        ],
        "rank": [
            ["States", "Rank correlation: mean (seeds)"],
            ["at rest, at the centre of each of the 46 cells", by_seed("maze/icvf", "rank_at_rest", 2)],
            ["those of the demonstrations, moving either way", by_seed("maze/icvf", "rank_moving", 2)],
        ],
        "maze": maze_table("Method", MAZE_METHODS),
        "shaping": maze_table("Shaping", SHAPING_FORMS),
    }


def compositional_tables() -> dict[str, Table]:
    tasks, heading = "return subtask_0_return subtask_1_return", ["Policy", "Main task", "x alone", "y alone"]
    alone = [by_seed(f"reacher/{name}", "return", 1) for name in ("sac", "sac-x", "sac-y")]
    return {
        "navigation": [heading]
        + [[f"`{name}`", *cells(f"navigation/{name}", tasks, 0)] for name in ("hiu-sac", "hiu-ddpg")],
        "reacher": [
            heading,
            ["`hiu-sac`, one run", *cells("reacher/hiu-sac", tasks, 1)],
            ["`sac`, a run for each", *alone],
        ],
        "pusher": [
            [*heading, "Steps in all"],
            ["`hiu-sac`, one run", *cells("pusher/hiu-sac", tasks, 1), "20,000"],
            ["the same, with `head_episodes` 0", *cells("pusher/compound-only", tasks, 1), "20,000"],
            ["`sac`, a run for each", *(by_seed(run, "return", 1) for run in PUSHER_ALONE), "60,000"],
        ],
        "plain": [
            ["Task", "Steps", "Policy", "Return"],
            *[
                ["Pendulum-v1", "10,000", f"`{name}`", by_seed(f"plain/{name}", "return", 0)]
                for name in ("sac", "ddpg")
            ],
            ["HalfCheetah-v5", "50,000", "`sac`", by_seed("cheetah/sac", "return", 0)],
            ["HalfCheetah-v5", "50,000", "Stable-Baselines3's SAC", by_seed("cheetah/sb3", "return", 0)],
        ],
    }


def gps_tables() -> dict[str, Table]:
    rows = {
        "the controllers, on their 25 targets": ("mdgps", "controllers_return"),
        "the global policy, on those": ("mdgps", "train_conditions_return"),
        "the global policy, on 100 new targets": ("mdgps", "return"),
        "`sac`, on the same 100": ("sac", "return"),
    }
    returns = [[name, by_seed(f"gps/{run}", measure, 1)] for name, (run, measure) in rows.items()]
    return {"gps": [["Policy", "Return: mean (seeds)"], *returns], "peg": peg_table()}


def peg_table() -> Table:
    between = ["`best.pt`, between", "The last policy, at the corners", "The last policy, between"]
    rows = [["Method", "Thousands of steps to the threshold", *between]]
    for name, method in PEG_METHODS.items():
        first = steps_to_solve(f"peg/{name}")[0]
        successes = cells(f"peg/{name}", "best_between success policy_between", 2)
        rows.append([f"`{method}`", with_seeds(first, 1), *successes])
    return rows


def data_tables() -> dict[str, Table]:
    arms = [
        [
            task,
            *(by_seed(f"arm/{task}-{run}", "success", 2) for run in ("demos", "prior", "skill-sac", "sac")),
        ]
        for task in ARMS
    ]
    guesses = {
        "the last action before the skill, repeated": ("precise", "held"),
        "the skill read from the window, precise options": ("precise", "posterior"),
        "the same, default options": ("default", "posterior"),
        "the prior's skill, which has not seen the actions; default options": ("default", "prior"),
        "at each step, the true action of the step before": ("precise", "previous"),
    }
    return {
        "arms": [["Task", "Demonstrations", "Prior alone", "Skill-prior SAC", "SAC"], *arms],
        "g1": [["Actions from", "Error: mean (seeds)"]]
        + [[name, by_seed(f"g1/{run}", f"{guess}_mse_e3", 1)] for name, (run, guess) in guesses.items()],
    }


def draw_returns(out: str, runs: dict[str, str], ylabel: str) -> None:
    """Evaluation returns: the mean over seeds, and a band from the worst to the best."""
    figure = Figure(figsize=(6, 3.2), layout="constrained")
    axes = figure.subplots()
    for name, run in runs.items():
        returns = curves[curves.run == run].groupby("env_steps")["return"].agg(["mean", "min", "max"])
        axes.plot(returns.index / 1000, returns["mean"], label=name)
        axes.fill_between(returns.index / 1000, returns["min"], returns["max"], alpha=0.15)
    axes.set(xlabel="environment steps (thousands)", ylabel=ylabel)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(out, dpi=100)


def draw_maze_curves(out: Path) -> None:
    figure = Figure(figsize=(8, 3.6), layout="constrained")
    axes = figure.subplots()
    for number, (name, run) in enumerate(MAZE_METHODS.items()):
        first, colour = steps_to_solve(run, MAZE_SEEDS)[0], ("tab:red", "tab:orange", "tab:blue")[number // 2]
        steps = np.arange(101)
        solved = (first.round() <= steps[:, None]).sum(1) + 0.02 * number  # so that equal lines both show
        axes.step(steps, solved, "-" if "ICVF" in name else "--", where="post", color=colour, label=name)
    axes.set(xlabel="environment steps (thousands)", ylabel="seeds that have reached 0.9 success")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(out, dpi=100)


def main() -> None:
    made = skill_tables() | object_tables() | compositional_tables() | gps_tables() | left_out_tables()

    made |= cloning_tables() | data_tables() | robot_tables()
    made |= {"speed": speed_table(), "recipes": recipes_table(), "precision": precision_table()}

    made |= offline_tables()
    made |= task_tables()

    def rewritten(block: re.Match) -> str:
        return f"<!-- table: {block[1]} -->\n{markdown(made[block[1]])}\n<!-- end -->"

    for page in (Path("README.md"), *Path("docs").glob("*.md")):
        text = page.read_text(encoding="utf-8")
        page.write_text(re.sub(r"<!-- table: (\w+) -->.*?<!-- end -->", rewritten, text, flags=re.S), "utf-8")
    draw_cloning_curves("docs/cloning.png")
    draw_kitchen_tasks("docs/kitchen.png")
    draw_maze_curves(Path("docs/maze.png"))
    hunter = {name: f"hunter/{recipe}" for name, recipe in PPO_METHODS.items()}
    draw_returns("docs/hunter.png", hunter, "return on the training task")
    cheetah = {"our SAC": "cheetah/sac", "Stable-Baselines3's": "cheetah/sb3"}
    draw_returns("docs/cheetah.png", cheetah, "return on HalfCheetah-v5")
    draw_returns("docs/gps.png", {"MDGPS": "gps/mdgps", "SAC": "gps/sac"}, "return on 20 new targets")
    draw_returns("docs/peg.png", {"MDGPS": "peg/mdgps", "SAC": "peg/sac"}, "return at the four corners")


if __name__ == "__main__":
    main()
