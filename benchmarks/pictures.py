"""The docs' pictures of what trained policies see and do, from the first seed's runs."""

import shutil

import gymnasium as gym
import numpy as np
from matplotlib.figure import Figure
from matplotlib.image import imread

from benchmarks.learning_runs import ROOT
from tianshou_ext import Agent, SubtaskEnv, load


def draw_discoveries(out: str) -> None:
    figure = Figure(figsize=(8, 3), layout="constrained")
    titles = {"hunter": "Hunter", "noisy": "with pixel noise", "minigrid": "BabyAI"}
    for axes, (scene, title) in zip(figure.subplots(1, 3), titles.items(), strict=True):
        axes.imshow(imread(ROOT / f"discovery/{scene}-0/found.png"))
        axes.set(title=title, xticks=[], yticks=[])
    figure.savefig(out, dpi=100)


def draw_paths(out: str) -> None:
    figure, policy = Figure(figsize=(8, 2.9), layout="constrained"), load(ROOT / "navigation/hiu-sac-0")
    titles = {0: "head 0: reach the goal's x", 1: "head 1: reach its y", None: "compound: reach the goal"}
    for axes, (task, title) in zip(figure.subplots(1, 3, sharey=True), titles.items(), strict=True):
        env = gym.make("TianshouExt/Navigation-v0", start_noise=0.5)
        env, agent = (
            (env, Agent(policy)) if task is None else (SubtaskEnv(env, task), Agent(policy.head(task)))
        )
        for seed in range(6):
            path, done = [env.reset(seed=seed)[0]], False
            while not done:
                obs, _, terminated, truncated, _ = env.step(agent.act(path[-1]))
                path, done = [*path, obs], terminated or truncated
            axes.plot(*np.transpose(path), ".-", color="tab:blue", linewidth=0.8, markersize=3)
        for line in (axes.axvline, axes.axhline):
            line(-2, color="grey", linestyle=":")
        axes.set(title=title, xlim=(-4, 6), ylim=(-4, 6), aspect="equal")
    figure.savefig(out, dpi=100)


def main() -> None:
    shutil.copy(ROOT / "maze/demo-0/demo.png", "docs/demo.png")
    draw_discoveries("docs/objects.png")
    draw_paths("docs/compositional.png")


if __name__ == "__main__":
    main()
