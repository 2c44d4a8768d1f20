"""MDGPS against its oracle, on curved dynamics and a cost that is not convex and changes with time."""

from functools import partial

import numpy as np
import torch
from gymnasium.spaces import Box
from tianshou.data import Batch

import tianshou_ext as ext
from tests import oracles
from tests.gps.oracle import MDGPS, NEIGHBOURS
from tests.oracles import ACTIONS, assert_close, check, each_case, scrambled
from tianshou_ext.algorithms.gps import neighbours

STATES, HORIZON, STARTS = Box(-np.inf, np.inf, (2,)), 10, np.array([[0.5, -1.0], [-1.5, 0.3]])
CONDITIONS = np.array([1, 0, 0, 1, 0, 1, 1, 0])  # of an iteration's rollouts
PUSH = np.array([[0.3, -0.2, 0.1], [0.1, 0.5, -0.15]])
CURVATURE, RIPPLE = np.diag([1.0, 0.6, 0.3, 0.9, 0.2]) + 0.05, np.array([1.5, -0.5, 0.3, 0.0, 0.2])


def move(x, u):
    return 0.9 * x + 0.3 * np.sin(x[:, ::-1]) + u @ PUSH.T + 0.05 * np.random.randn(*x.shape)


def cost(x, u, t):
    z = torch.cat([x, u])
    return (8 + t) * (z @ torch.tensor(CURVATURE) @ z) / 16 + torch.sin(torch.tensor(RIPPLE) @ z)


def derivatives(z, t):
    hessian, sin, cos = (8 + t) * CURVATURE / 8, np.sin(RIPPLE @ z), np.cos(RIPPLE @ z)
    return z @ hessian @ z / 2 + sin, hessian @ z + cos * RIPPLE, hessian - sin * np.outer(RIPPLE, RIPPLE)


def collect(policy, oracle):
    """Rollouts [R, T, D] of the policy, each of whose actions must be the oracle's."""
    x, state, steps = STARTS[CONDITIONS] + 0.1 * np.random.randn(len(CONDITIONS), 2), None, []
    for t in range(HORIZON):
        obs, info = np.float32(x), {"condition": CONDITIONS, "condition_step": np.full(len(x), t)}
        result, seeds = oracles.same_noise(
            partial(policy, Batch(obs=obs, info=info), state), partial(torch.randint, 1, 2**62, (len(x),))
        )
        if t == 0:
            noise = [oracle.rollout_noise(seed) for seed in seeds.tolist()]
        expected = [oracle.explore(obs[r], condition, t, noise[r]) for r, condition in enumerate(CONDITIONS)]
        assert_close(result.act, expected, f"actions at step {t}", rtol=1e-3)
        assert_close(policy.map_action(result.act), result.act.clip(ACTIONS.low, ACTIONS.high), "bounds")
        steps.append(np.concatenate([obs, result.act], -1))
        x, state = move(x, result.act), result.state
    return np.stack(steps, 1)


def compare_iteration(policy, oracle):
    with oracles.training(policy):
        z = collect(policy, oracle)
    step = np.tile(1 + np.arange(HORIZON), len(z))
    info = {"condition": CONDITIONS.repeat(HORIZON), "condition_step": step}
    batch = Batch(obs=np.vstack(z)[:, :2], act=np.vstack(z)[:, 2:], done=step == HORIZON, info=info)
    by_condition = np.stack([z[condition == CONDITIONS].swapaxes(0, 1) for condition in (0, 1)])
    oracles.assert_same_update(
        policy,
        oracle,
        partial(policy.learn, batch, batch_size=7, repeat=2),
        partial(oracle.update, by_condition, batch_size=7, repeat=2),
        rtol=1e-4,
    )
    obs = z[:, 3, :2]
    assert_close(
        *oracles.same_noise(lambda: policy(Batch(obs=obs)).act, partial(oracle.evaluate, obs)), "evaluation"
    )


def compare(options, known):
    given = {"n_conditions": 2, "episode_length": HORIZON, "fit_updates": 2}
    policy = scrambled(
        ext.MDGPSPolicy(observation_space=STATES, action_space=ACTIONS, cost=cost, **given | options)
    )
    oracle = MDGPS(policy, derivatives, **given | known)
    for _ in range(
        4 if options.get("max_clusters") == 20 else 2
    ):  # the fourth has points for a third cluster
        compare_iteration(policy, oracle)


@each_case(
    {},
    {"initial_std": 0.3, "noise_width": 0.0},
    {"noise_width": 1.2},
    {"depth": 1},
    {"lr": 0.01, "convexify": False},
    {"weight_decay": 30.0, "window": 6},
    {"deterministic_eval": False, "max_clusters": 1},
    {"normalize_obs": False},
    {"predicted_states": 0, "policy_prior": "mixture", "max_clusters": 20},
    {"predicted_states": 3},
    {"policy_prior": "mixture-window"},
    {"policy_prior": "constant"},
    {"reference": "controller"},
    {"kl_step": 0.3, "step_rule": "mc"},
)
def test_iterations(options, monkeypatch):
    monkeypatch.setattr(neighbours, "NEIGHBOURS", NEIGHBOURS)
    check(compare, options, {"width": 9})
