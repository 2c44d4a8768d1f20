"""The PPO policies learn the chain's best actions, and the exact values of what they do."""

from functools import partial

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from tianshou.data import Batch

import encoders
import tianshou_ext as ext
from tests import chain, host_training


class Choices(chain.Chain):
    action_space = Discrete(3)

    def cost(self, action):
        return float(action != self.state)


class Pictured(Choices):
    """The state is the place of one bright object."""

    observation_space = Dict({"image": Box(0, 255, (8, 24), np.uint8), "labels": Box(0, 1, (1, 3), np.uint8)})

    def observe(self, state):
        labels = np.eye(3, dtype=np.uint8)[[state]]
        return {"image": 255 * labels.repeat(8, 0).repeat(8, 1), "labels": labels}


@pytest.mark.parametrize("control", [False, True])
@pytest.mark.parametrize(
    ("kind", "task", "options"),
    [
        (ext.ObjectCentricPPOPolicy, Choices, {"width": 32}),
        pytest.param(ext.OCARLPolicy, Pictured, {"detector": encoders.Oracle(1)}, marks=pytest.mark.slow),
        (ext.SMORLPolicy, Pictured, {"detector": encoders.Oracle(1)}),
    ],
    ids=["PPO", "OCARL", "SMORL"],
)
def test_values_on_the_chain(kind, task, options, control):
    spaces = {"observation_space": task.observation_space, "action_space": task.action_space}
    policy = kind(
        **spaces, gamma=chain.GAMMA, lr=5e-3, ent_coef=0.2, vf_coef=2.0, return_scaling=False, **options
    )
    (optim,) = policy.optimizers().values()
    policy.lr_scheduler = torch.optim.lr_scheduler.MultiStepLR(optim, [12, 19], gamma=0.3)
    collector = host_training.collector_for(policy, partial(task, control), count=64)
    host_training.train_on_policy(policy, collector, rollouts=25, rows=64, batch_size=64, repeat=4)

    # PPO learns the values of its own policy, which still errs now and then.
    obs = np.array([task().observe(state) for state in range(3)])
    mistakes = (policy(Batch(obs=obs.repeat(300, 0))).act.reshape(3, 300).T != [0, 1, 2]).mean(0)
    exact = chain.BEST_REWARDS - mistakes
    if not control:
        for state in (1, 0):
            exact[state] += chain.GAMMA * exact[state + 1]
    assert mistakes.max() < 0.5  # at random, 0.67
    np.testing.assert_allclose(policy.values(obs), exact, atol=0.25)
