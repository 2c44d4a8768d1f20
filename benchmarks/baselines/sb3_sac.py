"""Stable-Baselines3's SAC on the maze: its default settings, on as many environments as our recipes use."""

import argparse
import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import configure
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from tianshou.data import Batch

from tianshou_ext import GoalPotential, load
from tianshou_ext.envs.shaping import shaping_bonus
from tianshou_ext.envs.shaping_config import ShapingConfig

GAMMA = 0.99  # Stable-Baselines3's default


class Shaped(VecEnvWrapper):
    """The shaping that `--icvf` gives our recipes, for Stable-Baselines3's vector environments."""

    def __init__(self, envs: VecEnv, icvf: Path) -> None:
        super().__init__(envs)
        shaping = ShapingConfig()
        self.potential = GoalPotential(load(icvf), shaping.goal, shaping.scale, shaping.zero_at)
        self.gamma = GAMMA if shaping.discounted else None

    def reset(self) -> np.ndarray:
        self.obs = self.venv.reset()
        return self.obs

    def step_wait(self) -> tuple:
        obs, rew, done, infos = self.venv.step_wait()
        reached = np.array([info.get("terminal_observation", o) for info, o in zip(infos, obs, strict=True)])
        goals = Batch(goal_obs=[info["goal_obs"] for info in infos])
        terminated = np.array([info["success"] for info in infos])
        before, after = self.potential(self.obs, goals), self.potential(reached, goals)
        self.obs = obs
        return obs, rew + shaping_bonus(before, after, terminated, self.gamma), done, infos


def mazes(count: int, seed: int) -> VecEnv:
    return make_vec_env(lambda: gym.make("TianshouExt/Maze-v0"), count, seed=seed)


def success(model: SAC, episodes: int, seed: int) -> float:
    # The maze pays 1 at the goal and nothing else, so the mean return is the success rate.
    return float(np.mean(evaluate_policy(model, mazes(10, seed), episodes, return_episode_rewards=True)[0]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=300_000)
    parser.add_argument("--eval-every", type=int, default=50_000)
    parser.add_argument("--icvf", type=Path)
    args = parser.parse_args()

    torch.set_num_threads(1)
    envs = mazes(8, args.seed * 100)
    model = SAC("MlpPolicy", Shaped(envs, args.icvf) if args.icvf else envs, seed=args.seed)
    log = configure(str(args.out), ["csv"])
    while model.num_timesteps < args.steps:
        model.learn(args.eval_every, reset_num_timesteps=False)
        log.record("env_steps", model.num_timesteps)
        log.record("eval/success", success(model, 20, 10_000 + args.seed))
        log.dump()
    returns = np.concatenate(envs.env_method("get_episode_rewards"))
    result = {
        "env_steps": model.num_timesteps,
        "success": success(model, 50, 20_000 + args.seed),
        "training_episodes": len(returns),
        "training_successes": int(returns.sum()),
    }
    (args.out / "result.json").write_text(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
