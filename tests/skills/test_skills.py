"""The skill model, the wrapper that runs it, and SAC over it."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from tianshou.data import Batch, Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv, SubprocVectorEnv

import tianshou_ext as ext
from tests import host_training
from tests.cases import train
from tests.skills.cases import new_skill_sac, new_skills, trained_skills
from tests.tasks import DictLine, Line, PixelLine, line_arrays, line_demonstrations
from tests.tdmpc.cases import new_skill_tdmpc
from tianshou_ext.config.merging import policy_options
from tianshou_ext.envs.skills import ActionRepeat
from tianshou_ext.runs.evaluation import Evaluator


def size(module):
    return sum(parameter.numel() for parameter in module.parameters())


@pytest.mark.parametrize(
    ("preset", "n_obs", "n_actions", "counts"),
    [
        ("paper-maze", 4, 2, (152_084, 85_378, 103_060, 135_681)),
        ("paper-kitchen", 60, 9, (160_148, 93_449, 110_228, 347_393)),
        ("paper-calvin", 21, 7, (154_900, 88_199, 105_236, 337_409)),
    ],
)
def test_presets_have_the_originals_parameter_counts(preset, n_obs, n_actions, counts):
    spaces = {"observation_space": Box(-1, 1, (n_obs,)), "action_space": Box(-1, 1, (n_actions,))}
    skills = ext.SkillVAEPolicy(**spaces, **policy_options("skills", preset))
    sac = ext.SkillPriorSACPolicy(skills=skills, **policy_options("skill-sac", preset))
    assert (size(skills.posterior), size(skills.decoder), size(skills.prior), size(sac.critic) // 2) == counts


@pytest.mark.parametrize(
    "options",
    [{}, {"decoding": "open", "posterior_type": "lstm"}, {"decoding": "open-conditioned"}],
)
def test_a_skill_carries_the_direction_that_the_state_does_not(options):
    """Each demonstration drifts left or right. With a crushing β the skill is useless: the control."""

    def error(beta):
        skills = new_skills(beta=beta, lr=5e-3, **options)
        starts = [{"obs": one["obs"][:3] * [0, 1], "act": one["act"][:3]} for one in line_arrays()]
        return host_training.train_offline(skills, ext.load_episodes(starts), 150).validate()["action_mse"]

    assert error(beta=0.01) < 0.05
    assert error(beta=100.0) > 0.1


def test_sac_over_skills_solves_a_sparse_task_that_the_prior_does_not():
    skills = trained_skills(updates=400)
    policy = train(new_skill_sac(skills=skills, actor_lr=3e-3, gamma=0.8), updates=400)
    assert Evaluator(skills, Line, 20)(40, seed=0)["success"] < 0.8
    assert Evaluator(policy, Line, 20)(40, seed=0)["success"] >= 0.9


def test_validation_holds_out_whole_episodes():
    episodes = [ext.Episode(np.full((6, 2), i, np.float32), np.full((5, 1), 2.0)) for i in range(10)]
    skills = new_skills(validation=0.3)
    trained_on = set(skills.process_buffer(ext.load_episodes(episodes)).sample(500)[0].obs.ravel())
    held_out = set(skills._held_out.obs.ravel())
    assert (len(trained_on), len(held_out), trained_on & held_out) == (7, 3, set())


def test_unbounded_actions_take_the_range_of_the_data(tmp_path):
    skills = host_training.train_offline(
        new_skills(action_space=Box(-np.inf, np.inf, (1,))), line_demonstrations(), 2
    )
    skills.save(tmp_path / "skills.pt")
    space = ext.load(tmp_path / "skills.pt").action_space
    assert (space.low.item(), space.high.item()) == pytest.approx((1, 3), abs=0.02)


def test_a_stock_buffer_is_data_once_its_action_units_are_known():
    collector = host_training.collector_for(trained_skills(), Line)
    collector.collect(n_episode=8)
    with pytest.raises(ext.InputError, match="action_units"):
        host_training.train_offline(new_skills(), collector.buffer, 1)
    data = ext.load_episodes(collector.buffer, action_units="unit", out_of_bounds="clip")
    windows = new_skills().process_buffer(data)
    assert set(windows.sample(20)[0].act.ravel()) <= set(collector.buffer[:].act.clip(-1, 1).ravel())
    collector.buffer.act.clip(-1, 1, out=collector.buffer.act)
    assert (
        host_training.train_offline(new_skills(action_space=Box(-1, 1, (1,))), collector.buffer, 3).n_updates
        == 3
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"skill_length": 13}, "every episode is shorter than a skill of 13 steps"),
        ({"observation_space": Box(-1, 1, (3,))}, r"does not fit.*\(3,\)"),
        ({"action_space": Box(1, 3, (2,))}, r"does not fit.*actions have shape \(1,\)"),
        ({"action_space": Box(-1, 1, (1,))}, "outside the environment's bounds"),
        ({"action_space": Discrete(3)}, "discrete"),
        ({"decoding": "half"}, "decoding must be one of"),
    ],
)
def test_bad_input_is_refused_before_training(options, message):
    with pytest.raises(ext.InputError, match=message):
        new_skills(**options).process_buffer(line_demonstrations())


class Counter(gym.Env):
    """Observes its step count, and pays 2 to that power."""

    observation_space, action_space = Box(0, 99, (1,)), Box(-1, 1, (1,))

    def __init__(self, length):
        self.length = length

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.float32([0]), {}

    def step(self, action):
        self.t += 1
        return np.float32([self.t]), 2.0 ** (self.t - 1), self.t == self.length, False, {}


@pytest.mark.parametrize("vector", [DummyVectorEnv, SubprocVectorEnv])
def test_one_transition_a_skill_also_at_an_episodes_end(vector):
    envs = ext.SkillVectorEnv(
        vector([partial(Counter, 8), partial(Counter, 7)]), ActionRepeat(Counter.action_space, 3)
    )
    envs.reset()
    obs, rew, terminated, _, info = zip(*(envs.step(np.zeros((2, 1))) for _ in range(3)), strict=True)
    assert np.array(obs)[..., 0].T.tolist() == [[3, 6, 8], [3, 6, 7]]
    assert np.array(rew).T.tolist() == [[7, 56, 192], [7, 56, 64]]
    assert np.array(terminated).T.tolist() == [[False, False, True]] * 2
    assert [one["skill_steps"] for one in info[-1]] == [2, 1]
    envs.close()


def test_the_decoder_runs_once_a_step_for_all_environments():
    skills, batches = new_skills(), []
    skills.decoder.register_forward_hook(lambda _, inputs, __: batches.append(len(inputs[0])))
    envs = ext.SkillVectorEnv(host_training.vector(Line, 5), skills)
    envs.reset()
    envs.step(np.zeros((3, 2)), id=[0, 2, 4])
    assert batches == [3, 3, 3]


def test_two_frames_are_the_last_two_steps_and_doubled_after_a_reset():
    envs = ext.SkillVectorEnv(
        host_training.vector(partial(Counter, 9), 1), ActionRepeat(Counter.action_space, 3, frames=2)
    )
    seen = [envs.reset()[0], envs.step(np.zeros((1, 1)))[0], envs.reset([0])[0]]
    assert [(obs[0]["previous"].item(), obs[0]["current"].item()) for obs in seen] == [(0, 0), (2, 3), (0, 0)]


@pytest.mark.parametrize(
    ("kind", "options"), [(Line, {}), (DictLine, {"decoding": "open", "frames": 2}), (PixelLine, {})]
)
def test_wrapper_agent_and_prior_rollout_take_the_same_actions(kind, options):
    """An untrained SAC actor is the prior, so with no sampling all three must walk the same path."""
    skills = host_training.train_offline(
        new_skills(kind, deterministic_eval=True, **options), line_demonstrations(kind), 10, 8
    )
    sac, paths = new_skill_sac(skills=skills, deterministic_eval=True), []

    class Recorded(kind):
        def step(self, action):
            paths[-1].append(action.item())
            return super().step(action)

    for policy in (sac, skills):
        paths.append([])
        host_training.collector_for(policy, partial(Recorded, 8, goal=9), count=1).collect(n_episode=2)
    paths.append([])
    env, agent = Recorded(8, goal=9), ext.Agent(sac)
    env.reset(seed=0)
    for _ in range(2):
        obs, _ = env.reset()
        agent.reset()
        for _ in range(8):
            obs = env.step(agent.act(obs))[0]
    assert len(set(paths[0])) > 1
    np.testing.assert_allclose(paths[1:], [paths[0]] * 2, atol=1e-5)


@pytest.mark.parametrize("new", [new_skill_sac, new_skill_tdmpc])
@pytest.mark.parametrize("random", [False, True])
def test_environments_without_the_wrapper_are_refused(new, random):
    collector = Collector(new(), host_training.vector(Line), VectorReplayBuffer(100, 4))
    with pytest.raises(ext.InputError, match="SkillVectorEnv"):
        collector.collect(n_step=4, random=random, reset_before_collect=True)


def test_forward_takes_any_batch_and_random_skills_can_be_collected():
    policy = new_skill_sac()
    assert policy(Batch(obs=np.zeros((5, 2)), info={})).act.shape == (5, 2)
    collector = host_training.collector_for(policy, Line)
    collector.collect(n_step=40, random=True)
    assert 2 < np.abs(collector.buffer[:].act).max() <= 3


def test_skills_refuse_environments_with_other_spaces():
    with pytest.raises(ext.InputError, match="the environment takes"):
        ext.SkillVectorEnv(host_training.vector(partial(Counter, 3)), trained_skills())
    with pytest.raises(ext.InputError, match="asynchronous"):
        ext.SkillVectorEnv(DummyVectorEnv([Line] * 2, wait_num=1), trained_skills())


@pytest.mark.parametrize(
    ("terminated", "rewards"), [(True, [7, 56, 14, 48, 28, 32]), (False, [7, 56, 14, 28])]
)
@pytest.mark.parametrize("kind", [Line, PixelLine])
def test_seeded_rows_are_skills_from_every_start_and_never_cross_an_end(kind, terminated, rewards):
    one, buffer = line_demonstrations(kind)[1], ext.UniformVectorReplayBuffer(40, 1)
    demonstration = ext.Episode(one.obs[:7], one.act[:6], 2.0 ** np.arange(6), terminated)
    policy = new_skill_sac(kind)
    assert ext.seed_replay(policy, buffer, [demonstration]) == len(rewards)
    rows = buffer[: len(rewards)]
    assert rows.rew.tolist() == rewards
    assert (rows.done.sum(), rows.terminated.sum()) == (3, 3 * terminated)
    np.testing.assert_array_equal(
        rows.obs_next[0].current if kind is PixelLine else rows.obs_next[0], one.obs[3]
    )


@pytest.mark.parametrize(("n_actions", "updates"), [(2, 5_000), (9, 18_000), (28, 20_000)])
def test_the_default_budget_follows_the_size_of_an_action(n_actions, updates, tmp_path):
    data = ext.Episodes([ext.Episode(np.random.rand(13, 2), np.random.rand(12, n_actions))] * 2)
    seen = []
    ext.train("skills", data=data, out=tmp_path, eval_every=1, callback=lambda one: not seen.append(one))
    assert len(seen) == 1 and f"steps: {updates}\n" in (tmp_path / "config.yaml").read_text()
