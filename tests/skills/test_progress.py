"""Skills can join two tasks that no demonstration does together."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

import tianshou_ext as ext
from tianshou_ext.algorithms.skills.corrections import shows_progress

LENGTH, PRESSES = 40, (slice(4, 16), slice(24, 36))
SPACES = {"observation_space": Box(-np.inf, np.inf, (3,)), "action_space": Box(-1, 1, (2,))}


def one_switch(switch):
    """A hand passes two switches, and presses one until it is on. It sees its place and both switches."""
    act = np.zeros((LENGTH, 2), np.float32)
    act[PRESSES[switch], switch] = 1
    on = np.zeros((LENGTH + 1, 2))
    on[PRESSES[switch].stop :, switch] = 1
    return ext.Episode(np.float32(np.c_[np.arange(LENGTH + 1), on]), act)


@pytest.mark.parametrize(("options", "least", "most"), [({}, 0.2, 0.8), ({"progress_noise": 0.0}, 0, 0.02)])
def test_the_prior_tries_the_second_switch_after_the_first(options, least, most):
    skills = ext.SkillVAEPolicy(**SPACES, skill_length=2, width=32, **options)
    windows = skills.process_buffer(ext.load_episodes([one_switch(i % 2) for i in range(20)]))
    for _ in range(700):
        skills.learn(windows.sample(128)[0])
    obs = np.tile(np.float32([30, 1, 0]), (500, 1))
    with torch.no_grad():
        act = skills.eval().decode(obs, skills.prior_at(torch.as_tensor(obs)).sample())
    assert least <= (act[:, 0, 1] > 0.5).float().mean() <= most


def test_only_numbers_that_begin_alike_rest_and_end_differently_show_progress():
    rng, time = np.random.default_rng(0), np.arange(100)
    episodes = [
        np.c_[
            (time > 30) * (i % 2),
            time > 30,  # a step of every episode, such as closing a gripper
            np.full(100, rng.normal()),  # a goal
            np.cumsum(rng.normal(size=100)),  # a joint
            np.zeros(100),
        ]
        for i in range(20)
    ]
    found = shows_progress(torch.as_tensor(np.concatenate(episodes)), torch.randn(2000, 2), np.full(20, 100))
    assert found.tolist() == [True, False, False, False, False]


@pytest.mark.parametrize("control", ["velocity", "delayed", "turned", "target", "force"])
def test_a_hand_that_goes_to_its_goal_and_stays_is_not_hidden(control):
    rng, hands, actions = np.random.default_rng(0), np.zeros((20, 100)), np.zeros((20, 100, 2))
    goals, velocity = rng.uniform(-1, 1, 20), 0
    for t in range(99):
        hand, (tremor, other) = hands[:, t], rng.normal(size=(2, 20))
        pull = goals - hand + 0.05 * tremor
        actions[:, t, 0], actions[:, t, 1] = {
            "turned": (pull + other, pull - other),
            "target": (hand + pull, other),
            "force": (pull - 3 * velocity, other),
        }.get(control, (pull, other))
        velocity = {
            "velocity": 0.3 * actions[:, t, 0],
            "delayed": 0.2 * actions[:, t - 2, 0],
            "turned": 0.15 * actions[:, t].sum(1),
            "target": 0.3 * (actions[:, t, 0] - hand),
            "force": velocity + 0.2 * actions[:, t, 0],
        }[control]
        hands[:, t + 1] = hand + velocity
    numbers, lengths = torch.as_tensor(hands).view(-1, 1), np.full(20, 100)
    assert not shows_progress(numbers, torch.as_tensor(actions).flatten(0, 1), lengths)
    assert shows_progress(numbers, torch.randn(2000, 2), lengths)  # it looks like a switch
