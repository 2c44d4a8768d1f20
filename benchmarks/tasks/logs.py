"""Logs of mixed quality, written as data.npz."""

import argparse
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np

from tianshou_ext import Episode, Episodes, load_episodes, train
from tianshou_ext.envs.maze import Maze
from tianshou_ext.envs.maze_demos import save_demonstrations

FIFTH = 20  # episodes
HALF_TRAINED = -900  # the return at which SAC is stopped. Random actions give -1,200, and the expert -150
GOAL_RADIUS = 0.45


def played(env: gym.Env, act, seed: int) -> Episode:
    obs, actions, rewards, done = [env.reset(seed=seed)[0]], [], [], False
    while not done:
        actions.append(act(obs[-1]))
        seen, reward, terminated, truncated, _ = env.step(actions[-1])
        obs.append(seen)
        rewards.append(reward)
        done = terminated or truncated
    return Episode(np.array(obs), np.array(actions), np.array(rewards), terminated)


def pendulum(expert: str, out: Path, seed: int) -> Episodes:
    """A fifth from a recorded expert, two fifths at random, and two by a half-trained SAC, with its noise."""
    env, rng = gym.make("Pendulum-v1"), np.random.default_rng(seed)
    env.action_space.seed(seed)
    options = {
        "steps": 10_000,
        "eval_every": 200,
        "eval_episodes": 10,
        "final_episodes": 1,
        "progress": False,
    }
    sac = train("sac", env="Pendulum-v1", out=out / "sac", seed=seed, stop_return=HALF_TRAINED, **options)
    recorded = load_episodes(expert)
    episodes = [recorded[i] for i in rng.choice(len(recorded), FIFTH, replace=False)]
    for act in (lambda _: env.action_space.sample(), partial(sac.agent.act, deterministic=False)):
        episodes += [played(env, act, int(start)) for start in rng.integers(2**31, size=2 * FIFTH)]
    return Episodes(episodes[i] for i in rng.permutation(len(episodes)))


def maze(out: Path, seed: int) -> Episodes:
    """The demo's trips, paid and ended where the task would have been. None of them does the task."""
    save_demonstrations(out / "trips.npz", seed)
    env, episodes = Maze(), []
    env.reset(seed=seed)
    for trip in load_episodes(out / "trips.npz"):
        goal = env.reset()[1]["goal_obs"][:2]  # it lies elsewhere in its cell each time
        reached = np.linalg.norm(trip.obs[1:, :2] - goal, axis=1) <= GOAL_RADIUS
        end = reached.argmax() + 1 if reached.any() else len(reached)
        episodes.append(Episode(trip.obs[: end + 1], trip.act[:end], 1.0 * reached[:end], reached.any()))
    return Episodes(episodes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["pendulum", "maze"])
    parser.add_argument("--expert", help="recorded episodes of Pendulum")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    logs = maze(args.out, args.seed) if args.task == "maze" else pendulum(args.expert, args.out, args.seed)
    logs.save(args.out / "data.npz")


if __name__ == "__main__":
    main()
