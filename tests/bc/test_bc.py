"""What the clone finds in its data, what it learns, and what it reports."""

import json
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from torch import nn

import tianshou_ext as ext
from tests import host_training
from tests.bc.cases import new_bc
from tests.commands import LINE, run
from tests.runs.test_export import assert_plays_as_its_agent
from tests.tasks import DictLine, Line, PixelLine, Spot, line_demonstrations, save_line_demonstrations
from tianshou_ext.data.sampling.action_error import action_errors
from tianshou_ext.data.sampling.scaling import fit_scales, input_noise
from tianshou_ext.nn.actions import find_position_targets
from tianshou_ext.nn.normalizers import RunningNormalizer

train_offline = host_training.train_offline
REGRESSION = {"head": "regression", "width": 32}


class Servo(gym.Env):
    """The first action is a target for observation 1, in pixels, and the second is a speed."""

    observation_space, action_space = (
        Box(-np.inf, np.inf, (2,)),
        Box(np.float32([0, -1]), np.float32([512, 1])),
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.t = self.np_random.uniform(50, 400), 0
        return np.float32([self.t, self.position]), {}

    def step(self, action):
        self.position, self.t = (self.position + action[0]) / 2, self.t + 1
        return np.float32([self.t, self.position]), 0.0, False, self.t == 10, {}


def record(env, act, episodes):
    recorded = []
    for seed in range(episodes):
        obs, actions, done = [env.reset(seed=seed)[0]], [], False
        while not done:
            actions.append(act(obs[-1]))
            seen, _, terminated, truncated, _ = env.step(actions[-1])
            obs.append(seen)
            done = terminated or truncated
        recorded.append(ext.Episode(np.array(obs), np.array(actions)))
    return ext.Episodes(recorded)


def servo_demonstrations():
    return record(Servo(), lambda obs: np.float32([obs[1] + 6, np.cos(obs[0])]), 12)


def test_noise_and_constant_columns_are_not_magnified():
    t = torch.arange(200.0)
    signals = [size * (t / 20).sin() for size in (1, 2, 3)]
    columns = torch.stack([*signals, 1e-3 * (t / 20).sin(), 1e-3 * torch.randn(200), 0 * t + 5], 1)
    fit_scales(columns, np.array([100, 100]), normalizer := RunningNormalizer(6))
    std = columns.std(0, correction=0)
    torch.testing.assert_close(normalizer.std, torch.stack([*std[:4], std[0], std[0]]))


@pytest.mark.parametrize(
    ("gap", "steps"), [(0, 2), (1e-4, 2e-4), (0.1, 0.2), (0.25, 0.5), (1, 1), (4, 2), (50, 2)]
)
def test_input_noise_fills_the_gaps_between_episodes(gap, steps):
    """Two parallel episodes zigzag by 1 in the first column. Exact copies are as good as one episode."""
    zigzag = torch.arange(41.0) % 2
    rows = torch.cat([torch.stack([zigzag, 0 * zigzag + offset], 1) for offset in (0, gap)])
    torch.testing.assert_close(input_noise(rows, np.array([41, 41])), torch.tensor([steps, 0.0]))


@pytest.mark.parametrize("lengths", [[5], [1, 1, 1], [1]])
def test_input_noise_is_finite_for_any_episodes(lengths):
    for rows in (torch.randn(sum(lengths), 2), torch.zeros(sum(lengths), 2)):
        assert input_noise(rows, np.array(lengths)).isfinite().all()


def test_what_the_demonstrations_never_showed_is_clipped():
    clone = train_offline(new_bc(), line_demonstrations(), 1)
    assert clone.observations(np.float32([[1e4, -1e4]])).tolist() == [[10, -10]]


def test_position_targets_follow_their_column_in_its_own_units():
    obs = torch.randn(500, 3) * torch.tensor([1, 100, 1])
    act = torch.stack(
        [obs[:, 1] + 30 * torch.randn(500) + 7, obs[:, 0] + 0.45 * torch.randn(500), 3 * obs[:, 2]], 1
    )
    assert find_position_targets(obs, torch.cat([act, torch.ones(500, 1)], 1)) == [1, -1, -1, -1]


@pytest.mark.parametrize(("targets", "found"), [(None, {0: 1}), ([], {}), ([1, -1], {0: 1})])
def test_a_position_target_holds_where_no_demonstration_went(targets, found):
    clone = train_offline(
        new_bc(Servo, head="regression", position_targets=targets), servo_demonstrations(), 60
    )
    agent = ext.Agent(clone)
    # The second action of a chunk is relative to its own observation too.
    misses = [agent.act(np.float32([t, x]))[0] - (x + 6) for t, x in enumerate([480, 495])]
    assert clone.position_targets == found
    assert (np.abs(misses).max() < 1) == bool(found)
    assert any("action 0 to observation 1" in line for line in clone.summary({})) == bool(found)


def test_a_chunk_is_played_to_its_end_and_each_episode_starts_a_new_one():
    clone = train_offline(new_bc(chunk_size=5, deterministic_eval=True), line_demonstrations(), 5)
    collector = host_training.collector_for(clone, partial(Line, limit=7), count=1)
    collector.collect(n_step=14)
    steps = collector.buffer[:]
    for start, length in ((0, 5), (5, 2), (7, 5), (12, 2)):
        obs = torch.tensor(steps.obs[start : start + 1])
        chunk = clone.actions.denormalize(obs, clone.plan(obs, obs, None, deterministic=True)[0]).detach()
        np.testing.assert_allclose(steps.act[start : start + length], chunk[:length], atol=1e-6)


@pytest.mark.parametrize("shuffled", [False, True])
def test_discrete_actions_are_learned_from_images(shuffled, tmp_path):
    env = Spot(start=3)
    data = record(env, lambda _: 3 + (np.random.randint(4) if shuffled else env.quarter), 40)
    clone = ext.BCPolicy(observation_space=env.observation_space, action_space=env.action_space, **REGRESSION)
    train_offline(clone, data, 40).save(tmp_path / "clone.pt")
    result = ext.evaluate(tmp_path / "clone.pt", env=partial(Spot, 3), episodes=20)
    assert (result["return"] == 1) != shuffled


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "data"),
    [(Servo, servo_demonstrations), (partial(Spot, 3), lambda: record(Spot(3), lambda _: 4, 4))],
    ids=["position targets", "discrete"],
)
@pytest.mark.parametrize("head", ["flow", pytest.param("regression", marks=pytest.mark.slow)])
def test_an_export_plays_as_its_agent(kind, data, head, tmp_path):
    env = kind()
    clone = ext.BCPolicy(
        observation_space=env.observation_space, action_space=env.action_space, width=8, head=head
    )
    train_offline(clone, data(), 2).save(tmp_path / "clone.pt")
    ext.export(tmp_path / "clone.pt", tmp_path / "clone.onnx")
    assert_plays_as_its_agent(tmp_path / "clone.onnx", ext.Agent(clone), env)


def test_a_network_and_an_encoder_of_ones_own(tmp_path):
    def networks():
        return {"network": nn.Linear(5, 3), "encoder": nn.Sequential(nn.Flatten(), nn.Linear(768, 5))}

    clone = train_offline(new_bc(PixelLine, chunk_size=3, **networks()), line_demonstrations(PixelLine), 3)
    clone.save(tmp_path / "clone.pt")
    obs = PixelLine().reset(seed=0)[0]
    assert ext.Agent.load(tmp_path / "clone.pt", **networks()).act(obs) == ext.Agent(clone).act(obs)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"network": nn.Linear(2, 7), "chunk_size": 2}, "must give 2 numbers, for 2 actions, not 7"),
        ({"network": nn.Linear(2, 2), "head": "mean"}, "head must be flow or regression"),
        ({"action_space": gym.spaces.Text(3)}, "actions must be a Box of floats, Discrete"),
        ({"encoder": nn.Identity()}, "an encoder needs images"),
        ({"position_targets": [2]}, "index of the observation below 2"),
        ({"position_targets": [0, 1]}, "needs 1 numbers"),
        ({"action_space": Discrete(2), "position_targets": [0]}, "need continuous actions"),
        ({"action_space": Discrete(2)}, "some actions are not in Discrete"),
        ({"action_space": Box(1, 3, (2,))}, "does not fit the environment"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ext.InputError, match=message):
        new_bc(**options).process_buffer(line_demonstrations())


def test_the_errors_of_a_policy_and_of_simple_guesses():
    recorded = [np.array([[0.0], [2.0]]), np.array([[4.0]])]
    errors = action_errors([one + 0.5 for one in recorded], recorded, Box(0, 9, (1,)))
    assert list(errors.values()) == pytest.approx([0.5, np.sqrt(8 / 3), 2])
    errors = action_errors([np.array([1, 1, 0, 0])], [np.array([1, 0, 0, 0])], Discrete(2))
    assert list(errors.values()) == [0.25, 0.25, 0.5]


@pytest.mark.parametrize("discrete", [False, True])
def test_without_an_environment_it_reports_the_error_on_held_out_episodes(discrete, tmp_path):
    data = (
        record(gym.make("CartPole-v1"), lambda obs: int(obs[2] > 0), 10)
        if discrete
        else servo_demonstrations()
    )
    options = {"steps": 150, "batch_size": 64, "progress": False, "policy": {"width": 32, "lr": 1e-2}}
    result = ext.train("bc", data=data, out=tmp_path, **options)
    errors = result["validation"]
    assert errors["action_error"] < 0.5 * errors["constant_action_error"]
    assert "held-out" in result.summary[0]
    assert np.asarray(result.agent.act(data[0].obs[0])).dtype.kind == ("i" if discrete else "f")


def test_the_held_out_error_is_that_of_eval_on_those_episodes(tmp_path):
    data = servo_demonstrations()
    clone = train_offline(new_bc(Servo, chunk_size=3), data, 5)
    clone.save(tmp_path / "clone.pt")
    held_out = data.filter(lambda one: any(one.obs[0, 1] == kept.obs[0, 1] for kept in clone._held_out))
    scored = ext.evaluate(tmp_path / "clone.pt", data=held_out)
    assert scored == pytest.approx(clone.validate() | {"episodes": 2}, rel=1e-3)


def test_eval_reads_dict_observations(tmp_path):
    data = line_demonstrations(DictLine)
    train_offline(new_bc(DictLine), data, 1).save(tmp_path / "clone.pt")
    assert ext.evaluate(tmp_path / "clone.pt", data=data)["episodes"] == len(data)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bc", "refine", "skills", "skill-sac", "ddpg"])
def test_eval_scores_any_policy_on_recordings(name, trained, tmp_path, capsys):
    data = ext.Episodes(list(line_demonstrations())[:2])
    data.save(tmp_path / "two.npz")
    assert run(f"eval {trained / name} --data {tmp_path / 'two.npz'} --json") == 0
    agent, errors = ext.Agent.load(trained / name, deterministic=True), []
    for episode in data:
        agent.reset()
        errors += [agent.act(obs) - act for obs, act in zip(episode.obs, episode.act, strict=False)]
    expected = np.sqrt(np.mean(np.square(errors)))
    assert json.loads(capsys.readouterr().out)["action_error"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (f"bc --data {{data}} {LINE}", "--data plays no episode"),
        ("bc --data {data} --episodes 3", "--data plays no episode"),
        ("bc --episode-length 5", "needs --data"),
        ("ppo --data {data}", "does not fit"),
        ("icvf --data {data}", "no actor"),
    ],
)
@pytest.mark.runs("bc", "icvf", "ppo")
def test_eval_on_recordings_names_bad_input(arguments, message, trained, tmp_path, capsys):
    data = save_line_demonstrations(tmp_path / "data.npz")
    assert run(f"eval {trained}/{arguments.format(data=data)}") == 2
    assert message in capsys.readouterr().err
