"""ICVF on tasks with exact values, and its three uses."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import shortest_path
from scipy.stats import spearmanr
from tianshou.data import Collector, VectorReplayBuffer

import tianshou_ext as ext
from tests import host_training
from tests.cases import train
from tests.icvf.cases import new_icvf
from tests.skills.cases import new_skill_sac, trained_skills
from tests.tasks import DictLine, Line, PixelLine
from tests.tdmpc.cases import new_tdmpc
from tianshou_ext.algorithms.icvf.config import ICVFConfig
from tianshou_ext.algorithms.icvf.networks import Multilinear, target_values
from tianshou_ext.algorithms.icvf.sampler import GoalBuffer
from tianshou_ext.envs.shaping import shaping_bonus


def equal_states(obs, goals):
    return (obs == goals).all(-1)


def fitted(walks, n_states, updates, **options):
    """An ICVF of one-hot states, and its values for every pair, [state, goal]."""
    states = np.eye(n_states, dtype=np.float32)
    defaults = {"stride": 1, "same_state": equal_states, "final_observations": False}
    defaults |= {"norm": "none", "lr": 1e-2}  # one-hot states need no smoothing
    icvf = ext.ICVFPolicy(observation_space=Box(0, 1, (n_states,)), **defaults | options)
    icvf.lr_scheduler = torch.optim.lr_scheduler.LinearLR(icvf.optim, 1.0, 0.02, updates)
    host_training.train_offline(
        icvf, ext.load_episodes([{"obs": states[walk]} for walk in walks]), updates, batch_size=128
    )
    return icvf, np.stack([icvf.value(states, goal) for goal in states], 1)


RING = [np.arange(start, start + 13) % 6 for start in range(6)]
AHEAD = (np.arange(6) - np.arange(6)[:, None]) % 6


@pytest.mark.parametrize("options", [{}, {"network_type": "monolithic", "no_intent": True}], ids=str)
def test_ring_values_are_within_a_tenth(options):
    icvf, values = fitted(RING, 6, 700, gamma=0.9, tau=0.1, **options)
    exact = -(1 - 0.9**AHEAD) / (1 - 0.9)
    assert (np.abs(values - exact) <= 0.1 * np.maximum(-exact, 1)).all()
    assert icvf.distance(np.eye(6), np.eye(6)[0]) == pytest.approx(AHEAD[:, 0], abs=0.4)


def test_ring_values_are_missed_if_the_target_never_moves():
    _, values = fitted(RING, 6, 150, gamma=0.9, tau=1e-9)
    assert values[AHEAD == 5].mean() > -3  # exactly, -4.1


def test_a_stride_gives_distances_in_environment_steps():
    icvf, _ = fitted(RING, 6, 400, gamma=0.9, tau=0.1, stride=2)
    assert icvf.distance(np.eye(6)[::2], np.eye(6)[0]) == pytest.approx([0, 4, 2], abs=0.5)


@pytest.mark.slow
def test_grid_values_rank_as_the_shortest_paths_do():
    """From a random walk, in a 5 x 5 grid with a wall down most of its middle."""
    cells = [(row, column) for row in range(5) for column in range(5) if column != 2 or row == 4]
    moves = [
        [
            cells.index(to) if (to := (r + dr, c + dc)) in cells else i
            for dr, dc in ((0, 1), (1, 0), (0, -1), (-1, 0))
        ]
        for i, (r, c) in enumerate(cells)
    ]
    walks = np.random.randint(21, size=(400, 51))
    for t in range(50):
        walks[:, t + 1] = np.array(moves)[walks[:, t], np.random.randint(4, size=400)]
    _, values = fitted(walks, 21, 1500, gamma=0.95, expectile=0.9, tau=0.1, p_same_goal=1.0)
    distances = shortest_path(np.eye(21)[moves].sum(1) > 0)
    assert spearmanr(-values[distances > 0], distances[distances > 0])[0] >= 0.95


def test_shared_factors_give_the_same_targets_as_three_calls():
    network, (s, s_next, g, z) = Multilinear(3, ICVFConfig()), torch.randn(4, 5, 3)
    plain = [network(s_next, g, z), network(s_next, z, z), network(s, z, z)]
    torch.testing.assert_close(list(target_values(network, s, s_next, g, z)), plain)


def test_the_originals_network_has_its_parameter_count():
    icvf = ext.ICVFPolicy(observation_space=Box(-1, 1, (29,)), width=256, norm="none", members=2)
    assert sum(parameter.numel() for parameter in icvf.online.parameters()) == 820_224


@given(st.lists(st.integers(2, 9), min_size=1, max_size=4), st.integers(1, 4), st.booleans())
def test_next_states_and_later_goals_stay_in_the_episode(lengths, stride, final):
    episodes = [ext.Episode(100 * e + np.arange(n)) for e, n in enumerate(lengths)]
    config = ICVFConfig(stride=stride, final_observations=final, p_current=0, p_future=1, p_random=0)
    batch, _ = GoalBuffer(episodes, config).sample(1000)
    last = batch.obs // 100 * 100 + np.array(lengths)[batch.obs // 100] - 1
    assert set(batch.obs) == {row for episode in episodes for row in episode.obs[: None if final else -1]}
    assert (batch.obs_next == np.minimum(batch.obs + stride, last)).all()
    assert ((batch.obs <= batch.outcome) & (batch.outcome <= last - (not final))).all()


def test_diagnostics_of_the_whole_network():
    assert {"value_ssz", "intent_gap", "outcome_gap", "phi_norm", "psi_norm"} <= train(
        new_icvf()
    ).validate().keys()


# Shaping


@given(st.lists(st.floats(-9, 9), min_size=2, max_size=9), st.floats(0.1, 1), st.booleans())
def test_the_discounted_bonuses_of_an_episode_telescope(potentials, gamma, terminated):
    phi, steps = np.array(potentials), len(potentials) - 1
    bonus = shaping_bonus(phi[:-1], phi[1:], (np.arange(steps) == steps - 1) & terminated, gamma)
    kept = 0 if terminated else gamma**steps * phi[-1]
    assert bonus @ gamma ** np.arange(steps) == pytest.approx(kept - phi[0], abs=1e-9)


def position(obs, info):
    return obs[:, 0]


@pytest.mark.parametrize("new", [new_tdmpc, new_skill_sac])
@pytest.mark.parametrize(("discounted", "gamma"), [(True, 0.9), (False, 1.0)])
def test_stored_rewards_are_shaped_once_a_row_and_reported_returns_are_not(new, discounted, gamma):
    def collect(kind):
        torch.manual_seed(0)
        collector = kind(
            policy, policy.wrap(host_training.vector(partial(Line, 11, 0.3))), VectorReplayBuffer(400, 4)
        )
        collector.reset()
        return [collector.collect(n_step=20) for _ in range(3)], collector.buffer[:]

    policy = new(gamma=0.9)
    (plain_stats, plain), (stats, shaped) = (
        collect(Collector),
        collect(partial(ext.ShapedCollector, potential=position, discounted=discounted)),
    )
    assert plain.terminated.any()
    assert plain.truncated.any()
    if discounted and policy.steps_per_action > 1:  # as the learner discounts a skill that was cut short
        assert (plain.truncated & (plain.info.skill_steps < 3)).any()
        gamma **= plain.info.skill_steps / 3
    bonus = gamma * ~(plain.terminated & discounted) * plain.obs_next[:, 0] - plain.obs[:, 0]
    np.testing.assert_allclose(shaped.rew, plain.rew + bonus, atol=1e-6)
    assert [(s.returns.tolist(), s.returns_stat) for s in stats] == [
        (s.returns.tolist(), s.returns_stat) for s in plain_stats
    ]


class Ledge(Line):
    """Moves along `path` whatever the action. The goal is at 1, and at 0 or below there is a pit."""

    def __init__(self, path):
        super().__init__()
        self.path = path

    def reset(self, *, seed=None, options=None):
        self.x, self.t = 0.0, 0
        return self.observe(), {}

    def step(self, action):
        self.x, self.t = self.path[self.t], self.t + 1
        return self.observe(), 0.0, not 0 < self.x < 1, self.t == len(self.path), {}


@pytest.mark.parametrize("zero_at", ["goal", "far"])
@pytest.mark.parametrize(("path", "earned"), [([0.0], 0), ([0.2, 0.45], 0.45), ([0.2, 0.45, 1.0], 1)])
def test_shaping_pays_for_progress_and_not_for_falling_into_a_pit(path, earned, zero_at):
    model = SimpleNamespace(closeness=lambda obs, goal: np.asarray(obs)[..., 0])
    potential, buffer = ext.GoalPotential(model, [1.0, 1.0], zero_at=zero_at), VectorReplayBuffer(9, 1)
    envs = host_training.vector(partial(Ledge, path), 1)
    ext.ShapedCollector(new_tdmpc(), envs, buffer, potential=potential).collect(
        n_episode=1, reset_before_collect=True
    )
    assert buffer[:].rew.sum() == pytest.approx(earned)


def stock_sac(n_obs, gamma):
    """Tianshou's own SAC."""
    from tianshou.utils.net import continuous
    from tianshou.utils.net.common import Net

    space, critic_net = (
        Line().action_space,
        Net(state_shape=n_obs, action_shape=1, hidden_sizes=[8], concat=True),
    )
    body = {"preprocess_net": Net(state_shape=n_obs, hidden_sizes=[8]), "action_shape": 1, "unbounded": True}
    if host_training.V1:
        from tianshou.policy import SACPolicy

        actor, critic = continuous.ActorProb(**body), continuous.Critic(critic_net)
        optims = {
            "actor_optim": torch.optim.Adam(actor.parameters()),
            "critic_optim": torch.optim.Adam(critic.parameters()),
        }
        return SACPolicy(actor=actor, critic=critic, action_space=space, gamma=gamma, **optims)
    from tianshou.algorithm.modelfree.sac import SAC, SACPolicy
    from tianshou.algorithm.optim import AdamOptimizerFactory

    policy = SACPolicy(actor=continuous.ContinuousActorProbabilistic(**body), action_space=space)
    critic, optim = continuous.ContinuousCritic(preprocess_net=critic_net), AdamOptimizerFactory()
    return SAC(policy=policy, policy_optim=optim, critic=critic, critic_optim=optim, gamma=gamma)


def test_tianshous_own_sac_takes_shaping_with_its_own_discount():
    sac, potential = stock_sac(2, gamma=0.7), ext.GoalPotential(train(new_icvf()), goal=[0.8, 1.0])
    collector = ext.ShapedCollector(
        sac, host_training.vector(Line), VectorReplayBuffer(400, 4), potential=potential, discounted=True
    )
    host_training.train_off_policy(sac, collector, updates=8)
    rows = collector.buffer[:]
    np.testing.assert_allclose(
        rows.rew, 0.7 * potential(rows.obs_next, None) - potential(rows.obs, None), atol=1e-5
    )


@pytest.mark.parametrize("kind", [Line, DictLine, PixelLine])
def test_a_goal_may_be_fixed_or_come_from_the_environment(kind):
    class WithGoal(kind):
        def step(self, action):
            *step, info = super().step(action)
            return *step, info | {"goal_obs": goal}

    def rewards(source):
        torch.manual_seed(0)
        potential = ext.GoalPotential(icvf, source)
        collector = ext.ShapedCollector(
            policy, policy.wrap(host_training.vector(WithGoal)), potential=potential
        )
        collector.collect(n_step=8, reset_before_collect=True)
        return collector.buffer[:].rew

    goal, icvf, policy = kind().reset(seed=0)[0], new_icvf(kind), new_skill_sac(skills=trained_skills(kind))
    assert rewards(goal).any()
    np.testing.assert_allclose(rewards("goal_obs"), rewards(goal), atol=1e-5)
    np.testing.assert_allclose(rewards(lambda obs, info: info.goal_obs), rewards(goal), atol=1e-5)
    with pytest.raises(ext.InputError, match="info has no 'target'"):
        rewards("target")


# Features


def test_features_are_one_members_or_all_side_by_side():
    icvf, obs = new_icvf(), np.random.randn(5, 2)
    np.testing.assert_array_equal(icvf.features(obs), np.hstack([icvf.features(obs, k) for k in range(2)]))
    assert icvf.features(obs[0], member=0).shape == (8,)


def test_tianshous_own_sac_learns_on_frozen_features():
    icvf = train(new_icvf())
    envs = ext.FeatureVectorEnv(host_training.vector(Line), icvf)
    assert envs.observation_space[0].shape == (2 + 16,)
    sac = stock_sac(18, gamma=0.9)
    collector = Collector(sac, envs, VectorReplayBuffer(400, 4))
    host_training.train_off_policy(sac, collector, updates=8)
    seen = collector.buffer[:].obs_next
    np.testing.assert_allclose(seen[:, 2:], icvf.features(seen[:, :2]), atol=1e-5)
    assert ext.FeatureVectorEnv(host_training.vector(Line), icvf, keep_obs=False, member=1).reset()[
        0
    ].shape == (4, 8)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (
            lambda: ext.GoalPotential(new_icvf(), goal=[1.0, 2.0, 3.0]),
            r"goal must be an observation.*\(2,\).*\(3,\)",
        ),
        (lambda: ext.GoalPotential(new_icvf(), goal=np.zeros((3, 2))), "not a batch"),
        (lambda: new_icvf().value(np.zeros((4, 2)), np.zeros((3, 2))), "give one goal"),
        (lambda: new_icvf(p_current=0.3), "must be 1, not 1.2"),
        (lambda: new_icvf().process_buffer(ext.load_episodes([{"obs": np.zeros((1, 2))}] * 4)), "one row"),
        (lambda: new_icvf(network_type="monolithic").features(np.zeros(2)), "monolithic"),
        (lambda: new_icvf(terminal=False).distance(np.zeros(2), np.zeros(2)), "no distance"),
    ],
)
def test_bad_input(mistake, message):
    with pytest.raises(ext.InputError, match=message):
        mistake()
