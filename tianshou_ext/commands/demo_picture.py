"""The demos' pictures: what the policies do, beside the learning curve."""

import csv
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tianshou_ext.algorithms.icvf.picture import draw_value
from tianshou_ext.envs.make import make_env
from tianshou_ext.envs.maze import GOAL, START, Maze
from tianshou_ext.runs.agent import Agent
from tianshou_ext.runs.folder import RunFolder
from tianshou_ext.runs.load import load

EPISODES, STEP_LIMIT = 8, 800


def draw_demo(
    data: Path, skills: RunFolder, icvf: RunFolder, policy: RunFolder, out: Path, seed: int
) -> None:
    maze = Maze()
    maze.reset(seed=seed)
    maze.action_space.seed(seed)
    torch.manual_seed(seed)
    figure = Figure(figsize=(16, 2.9), layout="constrained")
    first, second, value_map, last, curve = figure.subplots(1, 5)
    prior, trained = Agent.load(skills.path), Agent.load(policy.path)
    actors = {
        "Random actions": (lambda obs: maze.action_space.sample(), lambda: None, "tab:red"),
        "Skill prior": (prior.act, prior.reset, "tab:orange"),
        "Trained policy": (trained.act, trained.reset, "tab:blue"),
    }
    for axes, (title, (act, reset, colour)) in zip((first, second, last), actors.items(), strict=True):
        _draw_maze(axes, maze, title)
        for _ in range(EPISODES):
            reset()
            axes.plot(*_path(maze, act).T, color=colour, alpha=0.6, linewidth=1)
    draw_value(value_map, load(icvf.path), data, np.append(maze.centre_of(GOAL), [0, 0]), dims=(0, 1))
    _draw_maze(value_map, maze, "Value learned from the trips")
    _draw_curve(curve, policy)
    figure.savefig(out, dpi=100)
    maze.close()


def draw_arm_demo(env_id: str, policy: RunFolder, out: Path, seed: int) -> None:
    """How the block nears its goal under the clone and under the run's result, from the same starts."""
    figure = Figure(figsize=(11, 2.9), layout="constrained")
    first, second, curve = figure.subplots(1, 3)
    second.sharey(first)
    panels = (first, "Clone", policy.path / "bc", "tab:orange"), (second, "Result", policy.path, "tab:blue")
    with closing(make_env(env_id)) as env:
        for axes, title, run, colour in panels:
            agent = Agent.load(run)
            for episode in range(2 * EPISODES):
                axes.plot(
                    _distances_to_goal(env, agent, seed + episode), color=colour, alpha=0.6, linewidth=1
                )
            axes.set(title=title, xlabel="step of the episode", ylabel="block to goal (m)")
            axes.spines[["top", "right"]].set_visible(False)
    _draw_curve(curve, policy)
    figure.savefig(out, dpi=100)


def _distances_to_goal(env: gym.Env, agent: Agent, seed: int) -> list[float]:
    agent.reset()
    obs, done, distances = env.reset(seed=seed)[0], False, []
    while not done:
        obs, _, _, done, _ = env.step(agent.act(obs))
        distances.append(float(np.linalg.norm(obs["achieved_goal"] - obs["desired_goal"])))
    return distances


def _path(maze: Maze, act: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    observations, reached = [maze.reset()[0]], False
    while not reached and len(observations) <= STEP_LIMIT:
        obs, _, reached, _, _ = maze.step(act(observations[-1]))
        observations.append(obs)
    return np.array(observations)[:, :2]


def _draw_maze(axes: Axes, maze: Maze, title: str) -> None:
    walls = np.where(maze.walls, 0.75, np.nan)
    axes.imshow(walls, cmap="Greys", vmin=0, vmax=1, extent=maze.extent, zorder=2)
    axes.plot(*maze.centre_of(START), "o", color="black", zorder=3)
    axes.plot(*maze.centre_of(GOAL), "*", color="tab:green", markersize=15, zorder=3)
    axes.set_title(title)
    axes.set_axis_off()


def _draw_curve(axes: Axes, policy: RunFolder) -> None:
    with policy.progress.open() as file:
        rows = list(csv.DictReader(file))
    for column, label, colour in (
        ("train/success", "training", "silver"),
        ("eval/success", "evaluation", "tab:blue"),
    ):
        points = [(int(row["env_steps"]) / 1000, float(row[column])) for row in rows if row.get(column)]
        axes.plot(*np.reshape(points, (-1, 2)).T, label=label, color=colour)
    columns = "env_steps", "eval/success_low", "eval/success_high"
    bounds = [[float(row[name]) for name in columns] for row in rows if row.get(columns[1])]
    steps, low, high = np.reshape(bounds, (-1, 3)).T
    axes.fill_between(steps / 1000, low, high, color="tab:blue", alpha=0.2, lw=0, label="its 95% interval")
    axes.set(title="Success", xlabel="environment steps (thousands)", ylim=(-0.03, 1.03))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
