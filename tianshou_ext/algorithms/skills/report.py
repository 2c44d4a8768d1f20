"""How well a skill prior explores, beside random actions."""

from typing import Any

import gymnasium as gym
import numpy as np
import torch

from tianshou_ext.core.summary import describe_result


def prior_report(skills: Any, evaluator: Any, episodes: int, seed: int) -> dict[str, Any]:
    """The prior's measures, and under `random` those of random actions.

    Each has `spread`: the standard deviation of the states visited, as a share of the data's. That tells a
    prior which moves like the demonstrations from one which does not, even where neither earns any reward.
    Images have no such measure, nor have skills that were handed over without their data.
    """
    frame = skills.frame_preprocessor

    def explore(wrap: Any) -> dict[str, float]:
        if frame.images or not skills.examples.any():
            return evaluator(episodes, seed, wrap=wrap)
        visited = []
        result = evaluator(
            episodes, seed, wrap=wrap, on_step=lambda _, step: visited.append(frame.flatten(step.obs))
        )
        demonstrated = skills.examples[:, -frame.size :].std(0)
        shares = (torch.cat(visited).std(0) / demonstrated)[demonstrated > 1e-6]
        return result | {"spread": shares.mean().nan_to_num().item()}

    skills.action_space.seed(seed)
    random = explore(lambda env: _RandomActions(env, skills.action_space))
    return explore(None) | {"random": random}


def prior_summary(result: dict[str, Any]) -> list[str]:
    def line(measures: dict[str, Any]) -> str:
        return describe_result(measures) + (
            f", spread {measures['spread']:.2f}" if "spread" in measures else ""
        )

    if "random" not in result:
        return [line(result)]
    return [f"skill prior:    {line(result)}", f"random actions: {line(result['random'])}"]


class _RandomActions(gym.ActionWrapper):
    """Ignores the policy."""

    def __init__(self, env: gym.Env, source: gym.Space) -> None:
        super().__init__(env)
        self.source = source

    def action(self, action: np.ndarray) -> np.ndarray:
        return self.source.sample()
