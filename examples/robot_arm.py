"""A Meta-World arm with a sparse reward, and 25 noisy demonstrations of it. Needs `pip install metaworld`.

From the repository's root, with the settings that robot_arm_*.yaml hold:

python examples/robot_arm.py push --out runs/arm
tianshou-ext train skills --config examples/robot_arm_skills.yaml --env-kwargs 'task: push' \
    --data runs/arm/data.npz --out runs/arm/skills
tianshou-ext train skill-sac --config examples/robot_arm_sac.yaml --skills runs/arm/skills \
    --data runs/arm/data.npz --out runs/arm/policy
"""

import argparse
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np
from metaworld.env_dict import ALL_V3_ENVIRONMENTS_GOAL_OBSERVABLE
from metaworld.policies import ENV_POLICY_MAP

from tianshou_ext import Episode, Episodes

DEMONSTRATIONS, NOISE = 25, 0.5


class SparseArm(gym.Wrapper):
    """Pays 1 on success, which ends the episode. Each reset draws a new object position and goal."""

    def __init__(self, task: str, render_mode: str | None = None) -> None:
        arm = ALL_V3_ENVIRONMENTS_GOAL_OBSERVABLE[f"{task}-v3-goal-observable"](render_mode=render_mode)
        arm._freeze_rand_vec, arm.seeded_rand_vec = False, True
        super().__init__(arm)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        if seed is not None:
            self.env.seed(seed)  # Meta-World's reset ignores it
        return self.env.reset()

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        obs, *_, info = self.env.step(action)
        success = bool(info["success"])
        return obs, float(success), success, False, {"success": success}


def make(task: str, render_mode: str | None = None) -> gym.Env:
    return gym.wrappers.TimeLimit(SparseArm(task, render_mode), 200)


def demonstrate(task: str, seed: int) -> Episodes:
    """Meta-World's own scripted expert, with noise on its actions. Failures are kept."""
    env, expert, rng, episodes = make(task), ENV_POLICY_MAP[f"{task}-v3"](), np.random.default_rng(seed), []
    warnings.filterwarnings("ignore", "Constant")  # the expert's remark that its actions will be clipped
    for _ in range(DEMONSTRATIONS):
        obs, act, rew, done = [env.reset(seed=int(rng.integers(2**31)))[0]], [], [], False
        while not done:
            intended = expert.get_action(obs[-1].copy()).clip(-1, 1)
            act.append((intended + rng.normal(0, NOISE, 4)).clip(-1, 1))
            seen, reward, success, out_of_time, _ = env.step(act[-1])
            obs.append(seen)
            rew.append(reward)
            done = success or out_of_time
        episodes.append(Episode(np.array(obs), np.array(act), np.array(rew), terminated=success))
    return Episodes(episodes)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("task", help="such as pick-place, push or peg-insert-side")
    parser.add_argument("--out", type=Path, required=True, help="the folder for data.npz")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    demonstrations = demonstrate(args.task, args.seed)
    demonstrations.save(args.out / "data.npz")
    print(f"{sum(episode.terminated for episode in demonstrations)} of {DEMONSTRATIONS} succeeded")
