"""Rewrite the docs' learning tables and figure from the CSV files in docs/results."""

import math
import re
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from benchmarks.collect import CURVES, FINALS

MAZE_METHODS = {
    "SAC": "maze/sac",
    "SAC + ICVF": "maze/sac-icvf",
    "skill-prior SAC": "maze/skill-sac",
    "skill-prior SAC + ICVF": "maze/skill-sac-icvf",
    "skill TD-MPC": "maze/skill-tdmpc",
    "skill TD-MPC + ICVF": "maze/skill-tdmpc-icvf",
}
SHAPING_FORMS = {
    "none": "maze/skill-tdmpc",
    "undiscounted": "maze/skill-tdmpc-icvf",
    "discounted, negative": "maze/discounted-negative",
    "discounted, positive": "maze/discounted-positive",
}
curves, finals = pd.read_csv(CURVES), pd.read_csv(FINALS)


def by_seed(run: str, measure: str, digits: int) -> str:
    """The mean, then each seed's value."""
    values = finals[(finals.run == run) & (finals.measure == measure)].value
    if len(values) == 1:
        return f"{values.item():.{digits}f}"
    return f"{values.mean():.{digits}f} ({', '.join(f'{value:.{digits}f}' for value in values)})"


def measured(runs: dict[str, str]) -> dict[str, str]:
    return {name: run for name, run in runs.items() if run in set(finals.run)}


def steps_to_solve(run: str) -> tuple[np.ndarray, np.ndarray]:
    """For each seed, in thousands: the steps to 0.9 evaluation success (or infinity), and the steps run."""
    seeds = [rows for _, rows in curves[curves.run == run].groupby("seed")]
    first = [min(rows.env_steps[rows.success >= 0.9], default=math.inf) for rows in seeds]
    return np.round(np.divide(first, 1000)), np.round([rows.env_steps.max() / 1000 for rows in seeds])


def maze_table(heading: str, runs: dict[str, str]) -> list[list[str]]:
    def shown(steps: float, budget: float) -> str:
        return f"{steps:.0f}" if math.isfinite(steps) else f">{budget:.0f}"

    rows = [[heading, "Thousands of steps to 0.9: median (seeds)", "Final success: mean (seeds)"]]
    for name, run in measured(runs).items():
        first, spent = steps_to_solve(run)
        median = shown(np.median(first), min(spent[np.isinf(first)], default=0))
        rows.append([name, f"{median} ({', '.join(map(shown, first, spent))})", by_seed(run, "success", 2)])
    return rows


def tables() -> dict[str, list[list[str]]]:
    sac = finals[finals.run == "maze/sac"].pivot(index="seed", columns="measure", values="value")
    long = sac[sac.env_steps >= 300_000]
    goals = (
        f"{long.training_successes.sum():.0f} goals in {long.training_episodes.sum():,.0f} training episodes"
    )
    return {
        "demo": [
            ["Policy", "Environment steps: mean (seeds)", "Success in 50 episodes: mean (seeds)"],
            ["the demo's", by_seed("maze/demo", "env_steps", 0), by_seed("maze/demo", "success", 2)],
            ["the skill prior alone", "0", by_seed("maze/skills", "success", 2)],
            [
                "Stable-Baselines3's SAC",
                "300000",
                f"{long.success.mean():.2f} in {len(long)} seeds; {goals}",
            ],
        ],
        "pendulum": [
            ["Policy", "Return in 200 episodes: mean (seeds)"],
            ["skill-prior SAC, 30,000 steps", by_seed("pendulum/skill-sac", "return", 0)],
            ["the skill prior alone", by_seed("pendulum/skills", "return", 0)],
            ["random actions", by_seed("pendulum/skills", "random_return", 0)],
        ],
        "control": [
            ["Task", "Steps", "Action repeat", "Return: mean (seeds)", "Published"],
            ["cartpole-swingup", "60,000", "8", by_seed("control/cartpole", "return", 0), "825"],
            ["cup-catch", "60,000", "4", by_seed("control/cup", "return", 0), "955"],
            ["Pendulum-v1", "10,000", "1", by_seed("control/pendulum", "return", 0), ""],
        ],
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


def draw_maze_curves(out: Path) -> None:
    figure = Figure(figsize=(8, 3.6), layout="constrained")
    axes = figure.subplots()
    for number, (name, run) in enumerate(MAZE_METHODS.items()):
        if name not in measured(MAZE_METHODS):
            continue
        first, colour = steps_to_solve(run)[0], ("tab:red", "tab:orange", "tab:blue")[number // 2]
        steps = np.arange(101)
        solved = (first <= steps[:, None]).sum(1) + 0.02 * number  # offset, so that equal lines both show
        axes.step(steps, solved, "-" if "ICVF" in name else "--", where="post", color=colour, label=name)
    axes.set(xlabel="environment steps (thousands)", ylabel="seeds that have reached 0.9 success")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(out, dpi=100)


def main() -> None:
    made = tables()

    def markdown(block: re.Match) -> str:
        head, *rows = made[block[1]]
        lines = [f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows)]
        return "\n".join([f"<!-- table: {block[1]} -->", *lines, "<!-- end -->"])

    for page in Path("docs").glob("*.md"):
        text = page.read_text(encoding="utf-8")
        page.write_text(re.sub(r"<!-- table: (\w+) -->.*?<!-- end -->", markdown, text, flags=re.S), "utf-8")
    draw_maze_curves(Path("docs/maze.png"))


if __name__ == "__main__":
    main()
