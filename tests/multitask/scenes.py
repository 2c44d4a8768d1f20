"""A point in a plane, whose tasks look alike and differ only in the corner that it is to reach."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict

from tianshou_ext import Episode, Episodes

CORNERS = {"north": (0, 1), "east": (1, 0), "south 2": (0, -1), "south 10": (-0.7, -0.7)}
PLANE = Box(-2, 2, (2,))


class Plane(gym.Env):
    """It is made for one task."""

    observation_space, action_space = PLANE, Box(-1, 1, (2,))

    def __init__(self, task):
        self.goal = np.float32(CORNERS[task])

    def observe(self):
        return self.position.astype(np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.t = self.np_random.uniform(-0.2, 0.2, 2), 0
        return self.observe(), {}

    def step(self, action):
        self.position, self.t = (self.position + 0.15 * action).clip(-2, 2), self.t + 1
        reached = bool(np.linalg.norm(self.position - self.goal) < 0.2)
        return self.observe(), float(reached), reached, self.t >= 15, {"success": reached}


class AskedPlane(Plane):
    """One for all tasks, as a robot is."""

    def __init__(self):
        pass

    def reset(self, *, seed=None, options=None):
        task = (options or {}).get("task", "north")
        self.goal = np.float32(CORNERS[task])
        return super().reset(seed=seed)[0], {"task": task}


class DeafPlane(Plane):
    def __init__(self):
        super().__init__("north")


class GoalPlane(Plane):
    """Its goal lies anywhere on a circle."""

    observation_space = Dict(observation=PLANE, desired_goal=PLANE)

    def __init__(self):
        pass

    def observe(self):
        return {"observation": super().observe(), "desired_goal": self.goal}

    def reset(self, *, seed=None, options=None):
        angle = np.random.default_rng(seed).uniform(0, 2 * np.pi)
        self.goal = np.float32([np.cos(angle), np.sin(angle)])
        return super().reset(seed=seed)


def play(env, act, seed=0):
    """An episode of positions, with its goal."""
    obs, done = env.reset(seed=seed)[0], False
    plane, positions, actions, rewards = env.unwrapped, [env.unwrapped.position], [], []
    while not done:
        actions.append(act(obs))
        obs, reward, terminated, truncated, _ = env.step(actions[-1])
        positions.append(plane.position)
        rewards.append(reward)
        done = terminated or truncated
    return Episode(np.float32(positions), np.float32(actions), np.array(rewards), terminated, goal=plane.goal)


def demonstrate(env, count):
    def expert(_):
        way = env.goal - env.position
        return way / np.linalg.norm(way)

    return [play(env, expert, seed) for seed in range(count)]


def demonstrations(tasks=tuple(CORNERS), count=8):
    return Episodes(
        [replace(one, task=task, goal=None) for task in tasks for one in demonstrate(Plane(task), count)]
    )


def save_in_folders(root, episodes):
    """A file for each episode, which does not name its task."""
    for number, one in enumerate(episodes):
        (root / one.task).mkdir(parents=True, exist_ok=True)
        arrays = {"obs": one.obs, "act": one.act, "rew": one.rew, "terminated": one.terminated}
        np.savez(root / one.task / f"take_{number}.npz", **arrays)
    return root
