"""Rewrite the docs' learning tables and figure from the CSV files in docs/results."""

import math
import re
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from benchmarks.collect import CURVES, FINALS

MAZE_BUDGET = 100_000
MAZE_METHODS = {
    "SAC": "maze/sac",
    "SAC + ICVF": "maze/sac-icvf",
    "skill-prior SAC": "maze/skill-sac",
    "skill-prior SAC + ICVF": "maze/skill-sac-negative",
    "skill TD-MPC": "maze/skill-tdmpc",
    "skill TD-MPC + ICVF": "maze/demo",
}
SHAPING_FORMS = {
    "none": "maze/skill-sac",
    "`zero_at goal`": "maze/skill-sac-negative",
    "`zero_at far`": "maze/skill-sac-positive",
    "`zero_at goal`, `discounted false`": "maze/skill-sac-undiscounted",
}
curves, finals = pd.read_csv(CURVES), pd.read_csv(FINALS)


def by_seed(run: str, measure: str, digits: int) -> str:
    """The mean, then each seed's value."""
    values = finals[(finals.run == run) & (finals.measure == measure)].value
    return f"{values.mean():.{digits}f} ({', '.join(f'{value:.{digits}f}' for value in values)})"


def maze_curves(run: str) -> pd.DataFrame:
    """Evaluation success, with a row for each mark of the budget and a column for each seed."""
    rows = curves[curves.run == run].assign(mark=lambda rows: rows.env_steps.round(-3))
    return rows[rows.mark <= MAZE_BUDGET].pivot(index="mark", columns="seed", values="success")


def maze_table(heading: str, runs: dict[str, str]) -> list[list[str]]:
    def thousands(steps: float) -> str:
        return f"{steps / 1000:.0f}k" if math.isfinite(steps) else "never"

    rows = [[heading, "Steps to 0.9: median (seeds)", "Success at 100k: mean (seeds)"]]
    for name, run in runs.items():
        success = maze_curves(run)
        first = [min(success.index[success[seed] >= 0.9], default=math.inf) for seed in success]
        last = success.iloc[-1]
        steps = f"{thousands(np.median(first))} ({', '.join(map(thousands, first))})"
        rows.append([name, steps, f"{last.mean():.2f} ({', '.join(f'{value:.2f}' for value in last)})"])
    return rows


def tables() -> dict[str, list[list[str]]]:
    sac = finals[finals.run == "maze/sac"].pivot(index="seed", columns="measure", values="value")
    long = sac[sac.env_steps >= 300_000]
    goals = (
        f"{long.training_successes.sum():.0f} goals in {long.training_episodes.sum():,.0f} training episodes"
    )
    return {
        "demo": [
            ["Policy", "Environment steps", "Success in 50 episodes: mean (seeds)"],
            ["the demo's", "100,000", by_seed("maze/demo", "success", 2)],
            ["skill-prior SAC", "100,000", by_seed("maze/skill-sac", "success", 2)],
            ["the skill prior alone", "0", by_seed("maze/demo", "prior_success", 2)],
            [
                "Stable-Baselines3's SAC",
                "300,000",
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
            ["Policy", "Success: mean (seeds)"],
            ["`tdmpc`", by_seed("pixels/tdmpc", "success", 2)],
            ["`skill-tdmpc`, with the two-frame image prior", by_seed("pixels/skill-tdmpc", "success", 2)],
            ["that prior alone", by_seed("pixels/skills", "success", 2)],
            ["random actions", by_seed("pixels/skills", "random_success", 2)],
        ],
        "rank": [
            ["States", "Rank correlation: mean (seeds)"],
            ["at rest, at the centre of each of the 46 cells", by_seed("maze/demo", "rank_at_rest", 2)],
            ["those of the demonstrations, moving either way", by_seed("maze/demo", "rank_moving", 2)],
        ],
        "maze": maze_table("Method", MAZE_METHODS),
        "shaping": maze_table("Shaping", SHAPING_FORMS),
    }


def draw_maze_curves(out: Path) -> None:
    figure = Figure(figsize=(8, 3.6), layout="constrained")
    axes = figure.subplots()
    for number, (name, run) in enumerate(MAZE_METHODS.items()):
        success, colour = maze_curves(run), ("tab:red", "tab:orange", "tab:blue")[number // 2]
        steps, style = success.index / 1000, "-" if "ICVF" in name else "--"
        axes.plot(steps, success.mean(axis=1), style, color=colour, label=name)
        error = success.sem(axis=1)
        axes.fill_between(
            steps, success.mean(axis=1) - error, success.mean(axis=1) + error, color=colour, alpha=0.12
        )
    axes.set(xlabel="environment steps (thousands)", ylabel="evaluation success", ylim=(-0.03, 1.03))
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
