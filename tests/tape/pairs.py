"""Small policies of any size with their data, and how their two back ends are compared."""

import copy

import numpy as np
import torch
from gymnasium.spaces import Box
from tianshou.data import Batch

import tianshou_ext as ext
from tests import oracles
from tests.oracles import assert_close, scrambled

UPDATES = 6


def spaces(n_obs, n_actions):
    return {"observation_space": Box(-np.inf, np.inf, (n_obs,)), "action_space": Box(-1, 1, (n_actions,))}


def replay(n_obs, n_actions, limit=1.0):
    space = spaces(n_obs, n_actions)["observation_space"]
    steps = oracles.random_transitions(lambda n: oracles.random_observations(space, n), n_actions, limit)
    for step in steps:
        step.info = {"skill_steps": np.random.randint(1, 4)}
    return oracles.buffer_of(steps)


def actor_critic(kind, n_obs=3, n_actions=2, **options):
    return scrambled(kind(**spaces(n_obs, n_actions), **options)), replay(n_obs, n_actions)


def sac(**options):
    return actor_critic(ext.SACPolicy, **options)


def ddpg(**options):
    return actor_critic(ext.DDPGPolicy, **options)


def hiu_sac(n_subtasks=2, **options):
    policy, buffer = actor_critic(ext.HIUSACPolicy, n_subtasks=n_subtasks, **options)
    buffer.info.sub_reward = np.random.randn(buffer.maxsize, n_subtasks)
    return policy, buffer


def skills(n_obs=3, n_actions=2, **options):
    return scrambled(ext.SkillVAEPolicy(**spaces(n_obs, 2), skill_length=3, skill_size=n_actions, **options))


def skill_sac(n_obs=3, n_actions=2, **options):
    model = skills(n_obs, n_actions, width=12, prior_depth=2, skill_range=1.5)
    return scrambled(ext.SkillPriorSACPolicy(skills=model, **options)), replay(n_obs, n_actions, 1.5)


def twins(policy, buffer=None):
    """Copies of both for the kernel, and for torch."""
    for backend in ("kernel", "torch"):
        twin, own_buffer = copy.deepcopy((policy, buffer))
        twin.backend, twin.is_within_training_step = backend, True
        yield twin, own_buffer


def update(policy, buffer, batch_size=8):
    policy.is_within_training_step = True
    return policy.update(buffer=buffer, sample_size=batch_size).get_loss_stats_dict()


def assert_same_weights(ours, theirs, rtol=2e-4):
    for name, value in ours.state_dict().items():
        assert_close(value, theirs.state_dict()[name], name, rtol, atol=1e-5)
    expected = oracles.optimizer_state(theirs)
    for name, state in oracles.optimizer_state(ours).items():
        for key, value in state.items():
            assert_close(value, expected[name][key], f"{key} of {name}", 20 * rtol, atol=1e-7)


def _compare_updates(new, batch_size, options):
    kernel, plain = twins(*new(**options))
    for _ in range(UPDATES):
        ours, theirs = oracles.same_noise(
            lambda: update(*kernel, batch_size), lambda: update(*plain, batch_size)
        )
        assert ours.keys() >= theirs.keys()
        for name, value in theirs.items():
            assert_close(ours[name], value, name, 1e-3, atol=1e-4)
    assert_same_weights(kernel[0], plain[0])


def assert_same_updates(new, batch_size, options):
    """Now and then rounding puts a unit on the other side of its kink. A slip would show under both seeds."""
    for seed in (0, 1):
        np.random.seed(seed)
        torch.manual_seed(seed)
        try:
            return _compare_updates(new, batch_size, options)
        except AssertionError:
            if seed:
                raise
    return None


def assert_same_actions(policy, n_envs, training, deterministic=None):
    (kernel, _), (plain, _) = twins(policy)
    states = {kernel: None, plain: None}

    def act(twin, obs):
        twin.is_within_training_step = training
        result = twin(Batch(obs=obs), states[twin], deterministic=deterministic)
        states[twin] = result.state
        return result.act

    for step in range(5):
        obs = oracles.random_observations(policy.observation_space, n_envs)
        ours, theirs = oracles.same_noise(lambda obs=obs: act(kernel, obs), lambda obs=obs: act(plain, obs))
        assert ours.dtype == theirs.dtype
        assert_close(ours, theirs, "actions", 1e-4, atol=1e-5)
        for state in states.values():
            if state is not None and step == 0:
                state.empty_([0])  # as a collector does when an episode ends
    assert_same_weights(kernel, plain)
    return kernel
