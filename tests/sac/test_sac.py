import math
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st
from tianshou.data import Batch, Collector, VectorReplayBuffer
from tianshou.utils.torch_utils import policy_within_training_step
from torch import nn

import tianshou_ext as ext
from tests import host_training
from tests.cases import same, train, weights
from tests.sac.cases import QUICK, new_ddpg, new_hiu_ddpg, new_hiu_sac, new_sac
from tests.tasks import Constant, Line
from tests.vectors import cases
from tianshou_ext.algorithms.sac import losses
from tianshou_ext.envs.navigation import Navigation
from tianshou_ext.runs.evaluation import Evaluator

OBS = np.float32([[0, 1]])


def heads_first(case, *names):
    return [getattr(case, name).transpose(0, 1) for name in names]


@pytest.mark.reference
@cases("compositional", "compose")
def test_compose(case):
    mean, log_std = losses.compose(case.rule, *heads_first(case, "means", "stds", "weights"))
    case.check(mean=mean, std=log_std.exp())


@pytest.mark.reference
@cases("compositional", "sample")
def test_sample(case):
    means, log_stds, logits = heads_first(case, "means", "log_stds", "logits")
    output = losses.stochastic_output(means, log_stds, case.noise, logits, case.rule)
    case.check(
        action=output.act[-1], mode=output.mean[-1].tanh(), head_actions=output.act[:-1].transpose(0, 1)
    )
    case.check(weights=output.weights.transpose(0, 1))
    case.check(atol=1e-4, log_prob=output.log_prob[-1], head_log_probs=output.log_prob[:-1].T)


@pytest.mark.reference
@cases("compositional", "compose_deterministic")
def test_compose_deterministic(case):
    output = losses.deterministic_output(*heads_first(case, "pre_tanh", "logits"))
    case.check(
        action=output.act[-1],
        head_actions=output.act[:-1].transpose(0, 1),
        weights=output.weights.transpose(0, 1),
    )


@pytest.mark.reference
@cases("compositional", "navigation_step")
def test_navigation_step(case):
    env, steps = Navigation(noise=0, goal_bonus=case.goal_bonus), []
    for position, action in zip(case.inputs["position"], case.inputs["action"], strict=True):
        env.position = np.array(position)
        obs, reward, terminated, _, info = env.step(np.array(action))
        steps.append((obs, reward, terminated, info["sub_reward"], info["sub_terminated"]))
    names = "next_position", "reward", "terminated", "sub_reward", "sub_terminated"
    case.check(atol=1e-5, **dict(zip(names, map(np.array, zip(*steps, strict=True)), strict=True)))


def test_navigation_passes_gymnasiums_checker_and_pays_the_scripted_returns():
    check_env(gym.make("TianshouExt/Navigation-v0").unwrapped)
    for subtask, axes, expected in ((None, [1, 1], -139), (0, [1, 0], -79)):
        env, total = gym.make("TianshouExt/Navigation-v0"), 0
        env = env if subtask is None else ext.SubtaskEnv(env, subtask)
        for seed in range(100):
            obs, done = env.reset(seed=seed)[0], False
            while not done:
                obs, reward, terminated, truncated, _ = env.step(np.float32(axes) * (-2 - obs).clip(-1, 1))
                total, done = total + reward, terminated or truncated
        assert total / 100 == pytest.approx(expected, abs=2.5)


@given(st.integers(0, 999), st.sampled_from(["linear", "product", None]), st.sampled_from([1, 200]))
def test_the_compound_lies_between_its_heads_and_trains_only_the_mixer(seed, rule, scale):
    torch.manual_seed(seed)
    means, log_stds, logits = (torch.randn(3, 4, 2).mul(s).requires_grad_() for s in (1, scale, 3))
    noise = torch.randn(4, 2)
    output = (
        losses.stochastic_output(means, log_stds, noise, logits, rule)
        if rule
        else losses.deterministic_output(means, logits)
    )
    assert ((means.amin(0) - 1e-5 <= output.mean[-1]) & (output.mean[-1] <= means.amax(0) + 1e-5)).all()
    for task, trained in ((-1, logits), (0, means)):
        loss = output.pre_tanh[task].sum() + (output.log_prob[task].sum() if rule else 0)
        for tensor in (means, logits):
            (gradient,) = torch.autograd.grad(loss, tensor, retain_graph=True)
            assert gradient.isfinite().all()
            assert gradient.any() == (tensor is trained)


def test_each_critic_reads_its_own_tasks_action():
    policy, obs, act = new_hiu_sac(n_subtasks=3), torch.randn(5, 2), torch.randn(4, 5, 1)
    for task in range(4):
        torch.testing.assert_close(
            policy.critics(obs, act)[:, task], policy.critics(obs, act[[task]])[:, task]
        )


def test_hard_targets_are_copies_made_by_the_count_of_updates():
    policy = new_hiu_ddpg(tau=1.0, target_interval=8, subtasks={"target_interval": 12})

    def copied():
        pairs = [
            (policy.actor, policy.actor_target),
            *zip(policy.critics.children(), policy.critics_target.children(), strict=True),
        ]
        return [same(weights(online), weights(target)) for online, target in pairs]

    train(policy, updates=8)
    assert copied() == [True, True, False]
    train(policy, updates=4)
    assert copied() == [False, False, True]


def test_the_discount_follows_its_schedule():
    assert train(new_sac(gamma=0.5, final_gamma=0.9, gamma_updates=16), updates=4).gamma == pytest.approx(0.6)


def test_the_residual_gradient_passes_through_both_values():
    policy, obs = new_ddpg(gamma=0.5, critics={"residual": 1.0}, normalize_obs=False), torch.randn(2, 6, 2)
    batch = Batch(obs=obs[0], obs_next=obs[1], act=torch.rand(6, 1), rew=np.ones(6), terminated=np.zeros(6))
    q, q_next = (
        policy.critics(obs[0], batch.act[None]),
        policy.critics(obs[1], policy.actor(obs[1]).act.detach()),
    )
    expected = torch.autograd.grad(
        (q - 1 - 0.5 * q_next).square().mean() / 2, list(policy.critics.parameters())
    )
    policy.backend = "torch"  # a replay leaves no gradients
    policy.learn(batch)
    torch.testing.assert_close([weight.grad for weight in policy.critics.parameters()], list(expected))


@pytest.mark.parametrize(
    ("options", "rows"), [({}, 20), ({"normalize_by_warmup": True}, 12), ({"normalize_obs": False}, 0)]
)
def test_a_normaliser_sees_each_training_observation_once_or_the_warm_up_alone(options, rows):
    policy = new_sac(**options)
    collector = host_training.collector_for(policy, Line)
    collector.collect(n_step=8, random=True)
    host_training.train_off_policy(policy, collector, 12)
    host_training.collector_for(policy, Line).collect(n_step=8)
    assert policy.observations.standardizer.count == rows
    assert policy.action_standardizer.count == rows * ("normalize_by_warmup" in options)


def test_noise_follows_its_recursion_and_anneals():
    policy = train(new_ddpg(noise={"sigma": 0.1, "final_sigma": 0.0, "anneal_steps": 4008}), updates=12)
    batch, state = Batch(obs=OBS.repeat(4000, 0)), Batch(noise=np.ones((4000, 1)))
    with policy_within_training_step(policy):
        first, second = policy(batch, state).state.noise, policy(batch, state).state.noise
    assert (first.mean(), first.std()) == pytest.approx((0.85, 0.1), abs=0.01)
    np.testing.assert_allclose(second, 0.85)


@pytest.mark.parametrize("evaluate_target", [False, True])
def test_evaluation_can_use_the_target_actor(evaluate_target):
    policy = train(new_hiu_ddpg(evaluate_target=evaluate_target))
    actor = policy.actor_target if evaluate_target else policy.actor
    expected = actor(policy.observations(OBS)).act[1].item()
    assert policy.head(1)(Batch(obs=OBS)).act == pytest.approx(expected, abs=1e-6)


def test_evaluation_can_sample():
    policy, batch = new_sac(deterministic_eval=False), Batch(obs=OBS)
    assert policy(batch).act != policy(batch).act


# Known answers


class Emitting(gym.Wrapper):
    """Gives `entries(action, step)` as its info."""

    def __init__(self, entries):
        super().__init__(Constant(terminate=False))
        self.entries, self.steps = entries, 0

    def step(self, action):
        self.steps += 1
        return *self.env.step(action)[:4], self.entries(action, self.steps)


def train_on(policy, entries, updates, wrap=False):
    envs = host_training.vector(partial(Emitting, entries))
    collector = Collector(policy, policy.wrap(envs) if wrap else envs, VectorReplayBuffer(4000, 4))
    return host_training.train_off_policy(policy, collector, updates)


@pytest.mark.parametrize(
    ("new", "options", "expected"),
    [
        (new_hiu_ddpg, {}, [2, 3, 2]),
        (new_hiu_ddpg, {"critics": {"max_target": 1.5}}, [1.5, 1.5, 1.5]),
        # A soft value adds α times the entropy of uniform actions, ln 2, to each later step.
        *[
            (
                new_hiu_sac,
                {"alpha": [1, 1, 2], "tune_alpha": False, "value_network": v},
                [2.69, 3, 3.38],
            )
            for v in (False, True)
        ],
    ],
)
def test_each_task_has_its_own_reward_scale_terminal_and_temperature(new, options, expected):
    keys = {"reward_key": "pay", "terminated_key": "over"}
    policy = new(gamma=0.5, reward_scale=[1, 1.5, 1], subtasks=keys, **QUICK | options)
    train_on(policy, lambda *_: {"pay": np.float32([1, 2]), "over": np.array([False, True])}, 200)
    values = policy.critics(policy.observations(OBS), torch.zeros(1, 1, 1))
    assert values.mean(0).flatten().tolist() == pytest.approx(expected, abs=0.15)


@pytest.mark.parametrize("new", [new_hiu_sac, new_hiu_ddpg])
def test_heads_learn_their_own_tasks_and_the_mixer_takes_from_each(new, tmp_path):
    """Head k must set dimension k to 0.6 and the other to -0.6. The main task wants both at 0.6."""

    class Plane(Constant):
        action_space = gym.spaces.Box(-1, 1, (2,))

        def step(self, action):
            return OBS[0], -5 * np.square(action - 0.6).sum(), True, False, {}

    wanted = np.float32([[0.6, -0.6], [-0.6, 0.6]])

    def new_env():
        return ext.SubtaskRewards(Plane(True), lambda _, act, *__: -5 * np.square(act - wanted).sum(1))

    policy = new(
        action_space=Plane.action_space,
        width=32,
        critic_lr=1e-2,
        actor_lr=3e-3,
    )
    before, collector = Evaluator(policy, new_env, 1)(1, seed=0), host_training.collector_for(policy, new_env)
    collector.collect(n_step=400, random=True)
    host_training.train_off_policy(policy, collector, 300).head(1).save(tmp_path / "head.pt")
    after = Evaluator(policy, new_env, 1)(1, seed=0)
    for name in ("return", "subtask_0_return", "subtask_1_return"):
        assert before[name] < -2 < -0.6 < after[name]
    np.testing.assert_allclose(ext.Agent.load(tmp_path / "head.pt").act(OBS[0]), wanted[1], atol=0.3)
    assert "subtask_0_return" not in Evaluator(policy, partial(Plane, True), 1)(1, seed=0)


def test_each_temperature_moves_towards_its_own_target():
    policy = train(new_hiu_sac(alpha=1.0, target_entropy=[-9, math.log(2) - 1e-3, -9]))
    assert policy.log_alpha.sign().flatten().tolist() == [-1, 1, -1]


def test_an_own_encoder_is_copied_for_the_critics(tmp_path):
    policy = train(new_sac(encoder=nn.Linear(2, 5)))
    assert not same(weights(policy.actor.features), weights(policy.critics.main.features))
    policy.save(tmp_path / "p")
    assert same(weights(policy), weights(ext.load(tmp_path / "p", encoder=nn.Linear(2, 5))))


# Bad input


@pytest.mark.parametrize("wrap", [False, True])
@pytest.mark.parametrize(
    ("entries", "message"),
    [
        (lambda *_: {}, "info has no 'sub_reward'"),
        (lambda _, step: {"sub_reward": np.ones(2)} if step != 2 else {}, "missing at a step"),
        (lambda *_: {"sub_reward": np.ones(3)}, "'sub_reward'] should hold 2"),
        (
            lambda *_: {"sub_reward": np.ones(2), "sub_terminated": np.ones(1, bool)},
            "'sub_terminated'] should",
        ),
    ],
)
def test_a_bad_entry_is_never_read_as_zero(entries, message, wrap):
    with pytest.raises(ext.InputError, match=message):
        train_on(new_hiu_sac(), entries, 12, wrap)


@pytest.mark.parametrize(
    ("rewards", "message"), [(np.zeros(2), "policy.wrap"), (np.ones(2, int), "give floats")]
)
def test_what_a_buffer_could_have_spoiled_needs_the_wrapper(rewards, message):
    with pytest.raises(ext.InputError, match=message):
        train_on(new_hiu_sac(), lambda *_: {"sub_reward": rewards}, 4)
    assert train_on(new_hiu_sac(), lambda *_: {"sub_reward": rewards}, 4, wrap=True).n_updates == 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_subtasks": 1}, "2 or more sub-tasks"),
        ({"n_subtasks": None}, "n_subtasks is needed"),
        ({"target_entropy": [0, 0.7, 0]}, "cannot be reached"),
        ({"reward_scale": [1, 2]}, "one for each task"),
        ({"critics": {"cuont": 1}}, "unknown option 'cuont'"),
        ({"critics": 1}, "must be a dict"),
        ({"subtasks": {"acting": 2}}, "no sub-task 2"),
        ({"action_space": gym.spaces.Box(-np.inf, np.inf, (1,))}, "must be bounded"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ext.InputError, match=message):
        new_hiu_sac(**options)


def test_a_head_made_in_training_does_not_explore_or_move_the_normaliser():
    policy = train(new_hiu_sac())
    with policy_within_training_step(policy):
        agent = ext.Agent(policy.head(0))
    before = weights(policy)
    assert agent.act(OBS[0]) == agent.act(OBS[0])
    assert same(before, weights(policy))


def test_nan_in_an_observation_stops_acting_before_the_normaliser_takes_it_in():
    policy = train(new_sac())
    with (
        policy_within_training_step(policy),
        pytest.raises(FloatingPointError, match="check the observations"),
    ):
        policy(Batch(obs=OBS * np.nan))
    assert policy.observations.standardizer.mean.isfinite().all()
