"""The manual: its code blocks run, at a small size, and its links lead somewhere."""

import importlib
import re
import shlex
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import gymnasium as gym
import h5py
import numpy as np
import pytest
import stable_baselines3
import torch
from tianshou import trainer
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv
from tianshou.utils.net import discrete

import encoders
import tianshou_ext
from tests import host_training
from tests.data.videos import write_video_folder
from tianshou_ext import api, cli, registry
from tianshou_ext.algorithms.refine import policy as refine_policy
from tianshou_ext.algorithms.refine import success
from tianshou_ext.commands import sweep
from tianshou_ext.config.merging import parse_flags
from tianshou_ext.envs.maze_demos import save_demonstrations

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# The robot's page runs on a stand-in, in tests/record/test_loop.py.
WITH_CODE = [page for page in PAGES if "```" in page.read_text() and page.stem != "robot"]
MAZE = "TianshouExt/Maze-v0"
TASKS = {"icvf": MAZE, "objects": "TianshouExt/Hunter-v0", "compositional": "Reacher-v5", "gps": "Reacher-v5"}

BRIEF = "--steps 2 --progress false"
OFFLINE = f"{BRIEF} --final-episodes 1"
ONLINE = f"{OFFLINE} --steps 100 --eval-every 100 --eval-episodes 1 --n-envs 2 --batch-size 8"
SMALL = {
    "sac": f"{ONLINE} --steps 8 --warmup-steps 4",
    "bc": OFFLINE,
    "refine": f"{ONLINE} --eval-episodes 2 --warmup-updates 1 --pretrain.steps 2",
    "skills": OFFLINE,
    "icvf": BRIEF,
    "tdmpc": f"{ONLINE} --steps 20 --warmup-updates 1 --policy.act_with actor",
    "skill-tdmpc": f"{ONLINE} --policy.distill_updates 1",
    "ocarl": f"{ONLINE} --discovery.steps 30 --discovery.updates 2",
    "mdgps": f"{ONLINE.replace('n-envs', 'rollouts-per-condition')} --steps 200 --policy.fit_updates 2",
}
YOUR_MODULE = """
import gymnasium as gym
make = lambda: gym.make("Pendulum-v1")
make_env = lambda: gym.make("Pendulum-v1", max_episode_steps=10)
cost = lambda x, u, t: x @ x + u @ u
"""


def run_command(line):
    program, *words = shlex.split(line, comments=True)
    if program == "make":
        assert f"\n{words[0]}:" in (ROOT / "Makefile").read_text()
    elif program == "pip":
        assert words == ["install", "."]
    elif program == "python":  # hours of work
        assert all(map(find_spec, re.findall(r"-m (\S+)", line)))
    else:
        small = SMALL.get(words[1], ONLINE) if words[0] in ("train", "sweep") else ""
        if small == OFFLINE and "--env" not in words:
            small = BRIEF
        if "logs.npz" in words and "--env" not in words:
            small = f"{BRIEF} --pretrain.steps 2"
        if "--init" in words:
            small = small.replace("--pretrain.steps 2", "")
        if words[0] == "eval" and "--data" not in words:
            small = "--episodes 1"
        if "skill-tdmpc" in words and "--data" in words:
            small += " --policy.pretrain_updates 1"
        assert program == "tianshou-ext"
        assert cli.main(words + small.split()) == 0


def train_briefly(recipe, **options):
    small = parse_flags(recipe, [*SMALL.get(recipe, ONLINE).split(), f"--out={options['out']}"])
    return api.train(recipe, **options | small)


def make_the_readers_files(text):
    for name in ("my_robot.py", "my_module.py"):
        Path(name).write_text(YOUR_MODULE)
    rng = np.random.default_rng(0)
    arrays = {"obs": rng.random((62, 3)), "act": rng.random((60, 1)), "rew": np.ones(60), "lengths": [30, 30]}
    np.savez("demos.npz", **arrays)
    np.savez("logs.npz", **arrays | {"rew": -10 * rng.random(60)})
    for name in ("demos.hdf5", "more.hdf5"):
        with h5py.File(name, "w") as file:
            file.update(arrays)
    if "lerobot_folder" in text:
        write_video_folder(Path("lerobot_folder"), lengths=(5, 7, 6, 5, 5))
    if "--skills runs/maze" in text:
        save_demonstrations(Path("runs/maze/demonstrations.npz"), seed=0, steps=500)
        data = "--data runs/maze/demonstrations.npz"
        run_command(f"tianshou-ext train skills {data} --env {MAZE} --out runs/maze/skills")


def the_readers_script(task):
    """What the pages take for granted."""
    env, envs = gym.make(task), host_training.vector(partial(gym.make, task), 1)
    obs, info = env.reset(seed=0)
    buffer, policy = VectorReplayBuffer(500, 1), None
    if isinstance(env.action_space, gym.spaces.Box):
        policy = tianshou_ext.SACPolicy(
            observation_space=env.observation_space, action_space=env.action_space
        )
    return {
        **{module.__name__: module for module in (encoders, stable_baselines3, tianshou_ext, torch)},
        **{
            kind.__name__: kind
            for kind in (Collector, DummyVectorEnv, discrete.DiscreteActor, trainer.OffPolicyTrainerParams)
        },
        **dict.fromkeys(("envs", "train_envs", "test_envs"), envs),
        "gym": gym,
        "env": env,
        "obs": obs,
        "goal": info.get("goal_obs"),
        "buffer": buffer,
        "policy": policy,
        "collector": policy and Collector(policy, envs, buffer),
    }


@pytest.mark.slow
@pytest.mark.skipif(host_training.V1, reason="the manual's scripts are written for Tianshou 2.x")
@pytest.mark.parametrize("page", WITH_CODE, ids=lambda page: page.stem)
def test_the_code_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(
        tianshou_ext, "discover_objects", partial(tianshou_ext.discover_objects, steps=30, updates=2)
    )
    monkeypatch.setattr(tianshou_ext, "train", train_briefly)
    for module, name in ((refine_policy, "CLONE_UPDATES"), (success, "UPDATES"), (success, "REFIT_UPDATES")):
        monkeypatch.setattr(module, name, 5)
    monkeypatch.setattr(registry, "FAMILIES", list(registry.FAMILIES))
    # In this process: the workers have tests of their own.
    monkeypatch.setattr(
        sweep, "_on_processes", lambda runs, _: [(run.folder.path, "done", sweep._work(run)) for run in runs]
    )
    make_the_readers_files(text := page.read_text())
    names = the_readers_script(TASKS.get(page.stem, "Pendulum-v1")) | {"__name__": __name__}
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", text, re.M | re.S)
    assert {language for language, _ in blocks} <= {"python", "sh", "text"}
    for language, code in blocks:
        if file := re.match(r"# (\w+\.py)\n", code):
            Path(file[1]).write_text(code)
            importlib.invalidate_caches()
        elif language == "python":
            exec(compile(code, page.name, "exec"), names)
        for line in code.splitlines() if language == "sh" else ():
            run_command(line)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings]


def test_the_api_page_lists_exactly_the_public_names():
    sections = (ROOT / "docs/api.md").read_text().split("\n## ")
    for package, section in zip((tianshou_ext, encoders), sections[1:], strict=False):
        listed = re.findall(r"`(\w+)`", " ".join(re.findall(r"^\|([^|]*)\|", section, re.M)))
        assert sorted(listed) == sorted(package.__all__)
