"""The docs' pictures of what trained policies see and do, from the first seed's runs."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.image import imread
from PIL import Image, ImageDraw

from benchmarks.learning_runs import ROOT
from examples import pusht
from tianshou_ext import Agent, SubtaskEnv, evaluate, load
from tianshou_ext.runs.config import RunConfig


def draw_discoveries(out: str) -> None:
    figure = Figure(figsize=(10, 2.3), layout="constrained")
    titles = {"hunter": "Hunter", "noisy": "with pixel noise", "minigrid": "BabyAI"}
    titles |= {"pusht": "Push-T", "errand": "the free errand"}
    for axes, (scene, title) in zip(figure.subplots(1, len(titles)), titles.items(), strict=True):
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


def draw_pusher(out: str) -> None:
    """The scene, which needs a way to render MuJoCo, and each task's returns in the logs of all seeds."""
    figure = Figure(figsize=(10, 2.7), layout="constrained")
    scene, *panels = figure.subplots(1, 4)
    with gym.make("TianshouExt/Pusher-v0", render_mode="rgb_array") as env:
        env.reset(seed=0)
        scene.imshow(env.render())
    scene.set_axis_off()
    tasks = {"main task": ("", ""), "x alone": ("subtask_0_", "-x"), "y alone": ("subtask_1_", "-y")}
    for axes, (title, (head, axis)) in zip(panels, tasks.items(), strict=True):
        for name, run, prefix in (("HIU, one run", "hiu-sac", head), ("SAC, a run each", f"sac{axis}", "")):
            logs = pd.concat(map(pd.read_csv, ROOT.glob(f"pusher/{run}-?/progress.csv")))
            returns = logs.groupby("env_steps")[f"eval/{prefix}return"].agg(["mean", "min", "max"]).dropna()
            axes.plot(returns.index / 1000, returns["mean"], label=name)
            axes.fill_between(returns.index / 1000, returns["min"], returns["max"], alpha=0.15)
        axes.set(title=title, xlabel="steps of a run (thousands)", ylim=(-25, 0))
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("return")
    panels[-1].legend(frameon=False, loc="lower right")
    figure.savefig(out, dpi=100)


def film_pusht(out: str, episodes: int = 3, stride: int = 3) -> None:
    """The clone beside the refined policy, on the run's first final starts, until the refined one is done."""
    run, env, frames = ROOT / "cloning/pusht-refine-0", pusht.make(render_mode="rgb_array"), []
    agents = {"clone": Agent.load(run / "bc"), "refined": Agent.load(run)}
    for episode in range(episodes):
        films = []
        for title, agent in agents.items():
            agent.reset()
            obs, film, step, done = env.reset(seed=RunConfig().final_seed + episode)[0], [], 0, False
            while not done:
                obs, _, terminated, truncated, _ = env.step(agent.act(obs))
                step, done = step + 1, terminated or truncated
                if step % stride == 0 or done:
                    film.append(Image.fromarray(env.render()).resize((260, 260)))
                    ImageDraw.Draw(film[-1]).text(
                        (12, 8), title + ": done" * terminated, "black", font_size=17
                    )
            films.append(film)
        for t in range(len(films[1]) + 10):
            frames.append(
                Image.fromarray(np.hstack([film[min(t, len(film) - 1)] for film in films])).quantize(24)
            )
    frames[0].save(out, save_all=True, append_images=frames[1:], duration=80, loop=0, optimize=True)


def photograph_report(out: str, folder: Path) -> None:
    """The top of a new report in `folder`. It needs Chromium, and for the videos a way to render MuJoCo."""
    page = evaluate(ROOT / "report/left-out-0/before", report=folder, seed=RunConfig().eval_seed)["report"]
    flags = (
        "--headless --disable-gpu --disable-background-networking --disable-component-update --no-first-run"
    )
    flags += " --hide-scrollbars --timeout=5000 --window-size=1200,1840"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)  # or it will not start
    places = f"--user-data-dir={folder / 'profile'}", f"--screenshot={out}", Path(page["page"]).as_uri()
    subprocess.run(["chromium", *flags.split(), *places], check=True, capture_output=True)
    Image.open(out).convert("RGB").quantize(256, Image.Quantize.FASTOCTREE).save(out, optimize=True)


def main() -> None:
    shutil.copy(ROOT / "maze/demo-5/demo.png", "docs/demo.png")
    draw_discoveries("docs/objects.png")
    if (ROOT / "cloning/pusht-refine-0").exists():
        film_pusht("docs/pusht.gif")
    draw_paths("docs/compositional.png")
    draw_pusher("docs/pusher.png")
    if shutil.which("chromium"):
        with tempfile.TemporaryDirectory() as folder:
            photograph_report("docs/report.png", Path(folder))


if __name__ == "__main__":
    main()
