"""The decoder corrects only the actions that really move a number."""

import numpy as np
import pytest
import torch

from tianshou_ext.algorithms.skills.corrections import feedback_gains


def test_a_gripper_that_is_open_while_the_arm_descends_does_not_steer_it():
    rng, descends = np.random.default_rng(0), np.tile(np.arange(50) < 25, 10)
    velocity, gripper = 0.3 * rng.normal(size=500) - descends, 1.0 * descends
    assert np.corrcoef(velocity, gripper)[0, 1] ** 2 > 0.6
    height = np.cumsum(np.append(0, 0.1 * velocity[:-1]))
    actions = torch.as_tensor(np.c_[velocity, gripper])
    gains = feedback_gains(torch.as_tensor(height[:, None]), actions, np.full(10, 50))
    assert gains[0].tolist() == pytest.approx([10, 0])


@pytest.mark.parametrize("length", [1, 2])
def test_episodes_too_short_to_show_a_cause_give_no_gains(length):
    rows = torch.randn(6, 2)
    assert not feedback_gains(rows, rows, np.full(6 // length, length)).any()
