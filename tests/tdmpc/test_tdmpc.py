"""TD-MPC on tasks with known answers, and on awkward input."""

from functools import partial

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from hypothesis import given
from hypothesis import strategies as st
from tianshou.data import Batch, Collector, ReplayBuffer, VectorReplayBuffer
from tianshou.utils.torch_utils import policy_within_training_step
from torch import nn

import tianshou_ext as ext
from tests import host_training
from tests.cases import train
from tests.skills.cases import new_skills, trained_skills
from tests.tasks import Constant, Line, PixelLine
from tests.tdmpc.cases import new_skill_tdmpc, new_tdmpc
from tianshou_ext.algorithms.tdmpc.windows import replay_windows
from tianshou_ext.runs.evaluation import Evaluator


class Endless(Line):
    def step(self, action):
        obs, _, _, truncated, info = super().step(action)
        return obs, self.x, False, truncated, info


class Formula(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def with_known_model(reward, ending=lambda z: z[:, :1] * 0 - 9, **options):
    """A planner whose latent is the observation, which each action moves: x' = x + a."""
    policy = new_tdmpc(**{"latent_size": 2, "samples": 200, "iterations": 6, "temperature": 5.0} | options)
    policy.model.encoder = nn.Identity()
    policy.model.dynamics = Formula(lambda step: step[:, :2] + step[:, 2:])
    policy.model.reward = Formula(lambda step: reward(step[:, :1] + step[:, 2:]))
    policy.model.termination = Formula(ending)
    policy.n_updates += 1
    policy.seen_ending.fill_(True)
    return policy


def first_actions(policy, xs):
    return policy(Batch(obs=np.float32([[x, 0] for x in xs])), deterministic=True).act[:, 0]


def test_the_planner_finds_each_environments_own_best_action():
    policy = with_known_model(lambda x: -5 * x.abs())
    assert first_actions(policy, [0.5, -0.3, 5.0]) == pytest.approx([-0.5, 0.3, -1.0], abs=0.12)


@pytest.mark.parametrize(("seen_ending", "low", "high"), [(True, 0.0, 0.5), (False, 0.8, 1.0)])
def test_the_planner_counts_nothing_past_an_ending(seen_ending, low, high):
    """Each step pays 1 + x, but passing x = 0.5 ends the episode. The control has seen no ending."""
    policy = with_known_model(lambda x: 1 + x, lambda z: z[:, :1] - 0.5)
    policy.seen_ending.fill_(seen_ending)
    assert low <= first_actions(policy, [0.0])[0] <= high


def test_the_termination_head_learns_where_episodes_end():
    policy = train(new_tdmpc(lr=3e-3), partial(Constant, True), updates=80)
    step = torch.cat([policy.model.encoder(policy.observations(np.float32([[0, 1]]))), torch.zeros(1, 1)], -1)
    assert policy.model.termination(policy.model.dynamics(step)) > 0


def test_the_warm_start_is_the_last_plan_moved_on_one_step():
    policy = with_known_model(lambda x: x, momentum=1.0)  # the search never moves its mean
    plan = np.float32([[[0.1], [0.2], [0.3]]] * 3)
    state = Batch(plan=plan, horizon=np.array([3, 0, 2]))  # running; just reset; planned with another horizon
    result = policy(Batch(obs=np.zeros((3, 2))), state)
    np.testing.assert_allclose(result.state.plan[..., 0], [[0.2, 0.3, 0], [0, 0, 0], [0, 0, 0]])


def test_the_schedule_follows_training_decisions_alone():
    policy = train(new_tdmpc(schedule=40), updates=20)
    collector = host_training.collector_for(policy, Line)
    collector.collect(n_step=40)
    assert set(collector.buffer[:].policy.hidden_state.horizon) == {2}
    assert policy.planner().min_std == pytest.approx(0.275)


@given(
    st.lists(
        st.tuples(st.integers(0, 1), st.sampled_from(["on", "on", "done", "reset"])), min_size=1, max_size=30
    )
)
def test_windows_hold_exactly_the_steps_that_follow(steps):
    buffer, clock, held = VectorReplayBuffer(10, 2), [0, 1000], [[], []]
    for env, event in steps:
        now = clock[env]
        row = Batch(obs=[[now]], obs_next=[[now + 1]], act=[[now]], rew=[now], terminated=[event == "done"])
        buffer.add(Batch(row, truncated=[False]), buffer_ids=[env])
        clock[env] += 1 if event == "on" else 10
        held[env] = [*held[env], now][-5:]
    starts = buffer.sample_indices(0)
    windows, stored = replay_windows(buffer, starts, 3), {*held[0], *held[1]}
    for column, first in enumerate(buffer.obs[starts, 0]):
        length = next((n for n in (1, 2) if first + n not in stored), 3)
        assert windows.valid[:, column].tolist() == [t < length for t in range(3)]
        assert windows.rew[:length, column].tolist() == [first + t for t in range(length)]
        assert (windows.obs_next.reshape(3, -1)[:length, column] == windows.act[:length, column, 0] + 1).all()


@pytest.mark.parametrize("act_with", ["planner", "actor"])
def test_it_learns_to_hold_the_point_at_the_paying_end(act_with):
    policy = new_tdmpc(gamma=0.8, lr=3e-3, act_with=act_with)
    evaluate = Evaluator(policy, Endless, 10)
    assert evaluate(10, seed=0)["return"] < 2
    train(policy, Endless, updates=200)
    assert evaluate(10, seed=0)["return"] > 7  # at full speed, about 9


@pytest.mark.slow
def test_over_skills_it_solves_a_sparse_task_that_the_prior_does_not():
    policy = new_skill_tdmpc(skills=trained_skills(updates=400), gamma=0.8, lr=3e-3, distill_updates=100)
    evaluate = Evaluator(policy, Line, 20)
    assert evaluate(40, seed=0)["success"] < 0.8
    train(policy, updates=300)
    assert evaluate(40, seed=0)["success"] >= 0.9


def test_distillation_starts_the_actor_at_the_prior():
    def first_kl(updates):
        policy = new_skill_tdmpc(skills=trained_skills(updates=400), distill_updates=updates)
        collector = host_training.collector_for(policy, Line)
        collector.collect(n_step=40)
        with policy_within_training_step(policy):
            return policy.update(sample_size=32, buffer=collector.buffer).kl

    assert first_kl(1000) < first_kl(0) / 10


def test_the_image_prior_gets_the_frame_before_each_observation():
    policy, seen = new_skill_tdmpc(PixelLine, distill_updates=0, unroll_steps=1), []
    collector = host_training.collector_for(policy, PixelLine)
    collector.collect(n_step=16)
    buffer = collector.buffer
    assert buffer.obs.previous.dtype == np.uint8
    policy.n_updates += 1
    policy.skills.prior.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    batch, rows = buffer.sample(0)
    policy.learn(policy.process_fn(batch, buffer, rows))
    stored = np.concatenate([batch.obs.previous, batch.obs.current], -1)
    assert (batch.obs.previous != batch.obs.current).any()
    np.testing.assert_array_equal(seen[0][: len(rows)].view(-1, 6, 16, 16).movedim(1, -1), stored)


def test_action_repeat_in_training_and_in_the_agent():
    policy = new_tdmpc(action_repeat=3)
    collector = host_training.collector_for(policy, partial(Endless, limit=7))
    collector.collect(n_step=12)
    assert collector.buffer[:].info.skill_steps.tolist() == [3, 3, 1] * 4
    agent = ext.Agent(policy)
    actions = [agent.act(np.zeros(2)).item() for _ in range(4)]
    assert actions[0] == actions[1] == actions[2] != actions[3]
    with pytest.raises(ext.InputError, match=r"policy\.wrap"):
        Collector(policy, host_training.vector(Line)).collect(n_step=4, reset_before_collect=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"action_space": Discrete(2)}, "discrete"),
        ({"action_space": Box(-np.inf, np.inf, (1,))}, "bounded"),
        ({"elites": 31}, "31 elites cannot be chosen from 30 samples"),
        ({"unroll_steps": 0}, "unroll_steps must be positive"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ext.InputError, match=message):
        new_tdmpc(**options)


def test_a_prior_of_another_size_is_refused():
    skills = new_skills()
    skills.prior = nn.Linear(2, 2 * 5)
    with pytest.raises(
        ext.InputError, match="prior gives 10 numbers, but a Gaussian over a skill of 2 has 4"
    ):
        new_skill_tdmpc(skills=skills)


def test_a_horizon_that_no_episode_fills_and_a_plain_buffer_are_fine():
    policy = new_tdmpc(unroll_steps=9)
    collector = host_training.collector_for(policy, partial(Endless, limit=2), ReplayBuffer(5), count=1)
    assert host_training.train_off_policy(policy, collector, updates=8).n_updates == 8


def test_a_buffer_without_final_observations_is_refused():
    with pytest.raises(ext.InputError, match="ignore_obs_next"):
        train(new_tdmpc(), buffer=VectorReplayBuffer(100, 4, ignore_obs_next=True))


def test_windows_survive_an_environment_whose_reset_has_another_float_type():
    class Mixed(Endless):
        def observe(self):
            return np.array([self.x, 1], np.float64 if self.t else np.float32)

    collector = host_training.collector_for(new_tdmpc(), Mixed, count=1)
    collector.collect(n_step=10)
    assert replay_windows(collector.buffer, np.arange(7), 3).valid.all()
