"""Recordings as people make them, and what the clone makes of each habit."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import tianshou_ext as ext
from tests.bc.tasks import PADS, Fork, Pad, both_ways, clone_of, reaches, swings
from tests.bc.test_bc import record
from tests.commands import run
from tests.marks import slow_except
from tests.runs.test_export import assert_plays_as_its_agent
from tests.tasks import Line
from tianshou_ext.data.episodes.validation import infer_observation_space
from tianshou_ext.data.sampling.demonstrations import Demonstrations, failures
from tianshou_ext.data.sampling.probe import held_out_errors
from tianshou_ext.host.action_spaces import to_row
from tianshou_ext.nn.actions import ActionNormalizer
from tianshou_ext.nn.observations import ObservationPreprocessor
from tianshou_ext.nn.rotations import find_angles, find_quaternions

# The head


@pytest.mark.parametrize(("head", "success"), [(None, 1), ("regression", 0)])
def test_the_flow_takes_one_way_round_where_the_mean_hits_the_wall(head, success, tmp_path):
    clone = clone_of(both_ways(), Fork.action_space, 300, head=head, chunk_size=4)
    clone.save(tmp_path / "clone.pt")
    assert ext.evaluate(tmp_path / "clone.pt", env=Fork)["success"] == pytest.approx(success, abs=0.15)


def test_the_head_follows_from_whether_people_chose():
    assert clone_of(both_ways(), Fork.action_space).sampling.head == "flow"
    assert clone_of(swings()).sampling.head == "regression"


@pytest.mark.slow
def test_a_script_that_trembles_is_cloned_by_a_regression():
    episodes = [replace(one, act=one.act + np.random.normal(0, 0.5, one.act.shape)) for one in swings()]
    findings = clone_of(episodes).findings
    assert (findings.samplings[0][0], findings.horizon) == ("regression", 4)


def test_an_export_draws_its_own_noise(tmp_path):
    clone_of(both_ways(), Fork.action_space, 300, temperature=1).save(tmp_path / "clone.pt")
    ext.export(tmp_path / "clone.pt", tmp_path / "clone.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "clone.onnx")
    feed = {"obs": np.zeros((1, 2), np.float32)} | ext.load(tmp_path / "clone.pt").initial_state()
    assert {port.name for port in session.get_inputs()} == {"obs", "step", "chunk"}
    assert 0.1 < np.mean([session.run(None, feed)[0] > 0 for _ in range(200)]) < 0.9


def test_an_environment_overrules_a_way_of_acting_that_fails(tmp_path, monkeypatch):
    monkeypatch.setattr("tianshou_ext.algorithms.bc.findings.NO_CHOICE", 9)
    options = {"steps": 300, "batch_size": 64, "policy": {"width": 32, "chunk_size": 4}, "progress": False}
    result = ext.train("bc", data=both_ways(), env=Fork, out=tmp_path, final_episodes=20, **options)
    assert result["success"] > 0.8
    assert result["eval_steps"] == 3 * 20 * 4
    assert [one.head for one in ext.load(tmp_path).samplings] == ["flow", "regression"]


# Rotations


def turning(count=60):
    """Quaternions, with a sign that flips now and then."""
    angles = np.cumsum(np.random.normal(0, 0.05, (count, 3)), 0) + np.random.uniform(-0.5, 0.5, 3)
    return np.float32(Rotation.from_rotvec(angles).as_quat() * np.random.choice([-1, 1], (count, 1)))


def wrapped(angle, turn=2 * math.pi):
    return (angle + turn / 2) % turn - turn / 2


@given(before=st.integers(0, 3), after=st.integers(0, 3), order=st.permutations(range(4)))
def test_a_quaternion_is_found_anywhere_and_in_any_order(before, after, order):
    rows = torch.tensor(np.c_[np.random.randn(60, before), turning()[:, order], np.random.randn(60, after)])
    assert find_quaternions(rows, rows.diff(dim=0)) == [before]


def test_what_only_looks_like_a_rotation_is_left_alone():
    t = torch.linspace(0, 9, 200)
    heading = torch.stack([t.cos(), t.sin(), 0 * t, 0 * t], 1)
    switch = torch.stack([0 * t, 0 * t, 0 * t, t.sin().sign()], 1)[1:]
    for rows in (heading, switch, torch.eye(4).repeat(9, 1)[:, :3]):
        assert find_quaternions(rows, rows.diff(dim=0)) == []
    others = torch.stack([3 * t.sin().sign(), 6.2 * torch.rand(200), t, t % 5, 20 + wrapped(t)], 1)
    assert find_angles(others, others.diff(dim=0)) == {}


@pytest.mark.parametrize("turn", [2 * math.pi, 360])
@pytest.mark.parametrize("from_zero", [False, True])
def test_an_angle_is_found_in_any_convention(turn, from_zero):
    rows = wrapped(torch.linspace(0, 2 * turn, 200), turn)[:, None] + from_zero * turn / 2
    assert find_angles(rows, rows.diff(dim=0)) == {0: turn}


def test_both_spellings_of_a_rotation_give_one_action():
    roll = wrapped(np.pi + np.cumsum(np.random.normal(0, 0.05, (8, 60, 1)), 1))
    episodes = [
        ext.Episode(np.float32(np.c_[turning(), one]), np.random.uniform(-1, 1, (60, 1))) for one in roll
    ]
    clone = clone_of(episodes, updates=2)
    obs = episodes[0].obs[0]
    first, second = (ext.Agent(clone, True).act(x) for x in (obs, np.r_[-obs[:4], obs[4] + 2 * np.pi]))
    np.testing.assert_allclose(first, second, atol=1e-4)
    assert any("Quaternions in the observation, by first number: 0" in line for line in clone.notes())


@pytest.mark.parametrize("observed", [False, True])
def test_commanded_rotations_are_not_averaged_across_their_spellings(observed, tmp_path):
    episodes, usual = [], Rotation.from_rotvec([1, 2, 0])
    for _ in range(12):
        roll = wrapped(np.pi + np.cumsum(np.random.normal(0, 0.02, 41)) + 0.2 * np.random.randn())
        q = (Rotation.from_rotvec(np.random.normal(0, 0.05, (40, 3))) * usual).as_quat()
        obs = np.c_[roll if observed else np.zeros(41), np.arange(41)]
        episodes.append(ext.Episode(np.float32(obs), np.c_[roll[1:], q * np.random.choice([-1, 1], (40, 1))]))
    space = Box(np.float32([-np.pi, -1, -1, -1, -1]), np.float32([np.pi, 1, 1, 1, 1]))
    clone = clone_of(episodes, space, 60, head="regression")
    assert clone.position_targets == ({0: 0} if observed else {})
    for seen in (3.1, -3.1):
        roll, *q = ext.Agent(clone).act(np.float32([seen * observed, 5]))
        assert abs(wrapped(roll - seen)) < (0.05 if observed else 0.4)
        assert np.linalg.norm(q) == pytest.approx(1, 1e-5)
        assert (Rotation.from_quat(q) * usual.inv()).magnitude() < 0.1


@given(targets=st.lists(st.integers(-1, 2), min_size=4, max_size=4), size=st.floats(1e-4, 1))
def test_actions_survive_normalising(targets, size):
    obs, act = 3 * torch.rand(30, 3), size * (2 * torch.rand(30, 4) - 1)
    act[:, 1] = torch.tensor([-1, 0.25, 0.5]).repeat(10)
    normalizer = ActionNormalizer(4, {1: [-1, 0.25, 0.5]}, {3: 2 * math.pi})
    normalizer.fit(obs, act, torch.tensor([[0, -1, -1, -math.pi], [512, 1, 1, math.pi]]), targets)
    error = normalizer.denormalize(obs, normalizer.clamp(normalizer.normalize(obs, act))) - act
    error[:, 3] = wrapped(error[:, 3], 2)
    assert error.abs().max() < 1e-4


# Waits and pauses


def steps_of(episodes):
    space = infer_observation_space(ext.Episodes(episodes))
    return Demonstrations(episodes, 8, ObservationPreprocessor(space))


@pytest.mark.parametrize(("wait", "pause", "left_out"), [(0, 0, 0), (40, 0, 40), (0, 30, 26), (4, 5, 4)])
def test_waits_and_long_pauses_are_left_out_and_a_final_rest_is_not(wait, pause, left_out):
    episodes = reaches(wait=wait, pause=pause)
    steps = steps_of(episodes)
    assert steps.n_paused / len(episodes) == pytest.approx(left_out, abs=1.5)
    assert all(
        kept[-12:].tolist() == list(range(one.n_steps - 12, one.n_steps))
        for kept, one in zip(steps.steps, episodes, strict=True)
    )


@pytest.mark.parametrize("moving", [False, True])
def test_waiting_for_something_that_a_camera_shows_is_no_pause(moving):
    def filmed(episode):
        frames = np.zeros((len(episode.obs), 16, 64, 3), np.uint8)
        frames[np.arange(len(frames)), :, moving * np.arange(len(frames)) % 64] = 255
        return replace(episode, obs={"joints": episode.obs, "top": frames})

    assert bool(steps_of(list(map(filmed, reaches(4, wait=20)))).n_paused) != moving


def test_a_clone_of_people_who_wait_sets_off_at_once():
    clone = clone_of(reaches(wait=60), updates=150, head="regression")
    assert ext.Agent(clone).act(np.float32([0, 1]))[0] > 0.01


# Buttons, and other spaces of actions


def test_a_button_that_is_tapped_at_no_set_time_is_pressed_fully():
    episodes = []
    for _ in range(30):
        act = np.c_[np.random.uniform(-1, 1, 20), np.zeros(20)]
        act[np.random.randint(20), 1] = -1
        episodes.append(ext.Episode(np.random.randn(21, 1), act))
    agent = ext.Agent(clone_of(episodes, Box(-1, 1, (2,)), 300))
    pressed = np.array([agent.act(np.zeros(1))[1] for _ in range(1_000)])
    assert set(pressed) == {0, -1}
    assert 0.01 < -pressed.mean() < 0.2


@pytest.mark.parametrize("name", slow_except(PADS, ["Dict"]))
def test_choices_and_mixed_actions_are_cloned_saved_and_exported(name, tmp_path):
    env = Pad(name)
    data = env.demonstrations()
    clone_of(data, env.action_space, 400, head="regression").save(path := tmp_path / "clone.pt")
    agent = ext.Agent.load(path)
    for obs in np.float32([[-0.8, 0.7], [0.6, -0.5]]):
        agent.reset()
        np.testing.assert_allclose(to_row(env.action_space, agent.act(obs)), env.right(*obs), atol=0.3)
    assert ext.evaluate(path, env=partial(Pad, name), episodes=2)["length"] == 5
    errors = ext.evaluate(path, data=data)
    assert errors["action_error"] < 0.4 * errors["constant_action_error"]
    if name in ("MultiDiscrete", "Dict"):
        ext.export(path, tmp_path / "clone.onnx")
        assert_plays_as_its_agent(tmp_path / "clone.onnx", agent, env)


def test_columns_of_integers_are_choices_without_an_environment(tmp_path):
    result = ext.train(
        "bc", data=Pad("MultiDiscrete").demonstrations(), out=tmp_path, steps=2, progress=False
    )
    assert result.agent.policy.action_space == PADS["MultiDiscrete"][0]


# Wild readings, failures, and actions that are none


@pytest.mark.parametrize("column", [0, 1])
@pytest.mark.parametrize("code", [65535, -999])
def test_a_wild_reading_changes_no_scale(column, code):
    episodes = reaches()
    clean = clone_of(episodes)
    episodes[7].obs[12, column] = code
    clone = clone_of(episodes)
    assert clone.findings.n_wild == 1
    assert clone.position_targets == clean.position_targets == {0: 0}
    torch.testing.assert_close(
        clone.observations.standardizer.std, clean.observations.standardizer.std, rtol=0.01, atol=0
    )
    torch.testing.assert_close(clone.actions.scale, clean.actions.scale, rtol=0.05, atol=0)


@pytest.mark.filterwarnings("ignore:the data's actions lie outside")
def test_a_wild_action_is_no_bound_but_a_knock_in_every_episode_is_a_signal():
    episodes = swings()
    episodes[3].act[5] = 65535
    for one in episodes[::2]:
        one.obs[9, 0] = 500
    clone = clone_of(episodes, Box(-np.inf, np.inf, (1,)))
    assert clone.action_space.high < 3
    assert clone.findings.n_wild == 0


@pytest.mark.parametrize(
    ("rewards", "terminated", "failed"),
    [
        ([[0, 0, 1], [0, 0, 0]], [True, False], [False, True]),
        ([[-1, 0, 0], [-1, -1, -1], [-1, -1, 0]], [False] * 3, [False, True, False]),
        ([[-1, -1], [-1, -1, -1]], [True, False], [False, True]),
        ([[1, 1], [1, 1, 1]], [True, False], [False, False]),  # here an early end is no success
        ([[0, 0], [0, 0]], [False, False], [False, False]),
        ([np.linspace(0, 1, 30), np.linspace(0, -1, 30)], [False, False], [False, False]),
    ],
)
def test_a_failure_is_an_episode_that_missed_a_sparse_reward(rewards, terminated, failed):
    assert (
        failures([ext.Episode(None, None, *one) for one in zip(rewards, terminated, strict=True)]) == failed
    )


@pytest.mark.parametrize("keep", [False, True])
def test_failed_episodes_are_not_cloned(keep):
    episodes = [
        replace(one, rew=1.0 * (one.obs[1:, 0] >= 0.8))
        for action in (3, 1)
        for one in record(Line(), lambda _, a=action: np.float32([a + (2 - a) * np.random.rand() / 5]), 10)
    ]
    agent = ext.Agent(clone_of(episodes, Line().action_space, 100, head="regression", keep_failures=keep))
    assert (agent.act(np.float32([-0.15, 1]))[0] > 2.7) != keep


def test_actions_that_repeat_the_state_are_refused(tmp_path, capsys):
    ext.Episodes(replace(one, act=one.obs[:-1, :1]) for one in reaches()).save(data := tmp_path / "takes.npz")
    assert run(f"train bc --data {data} --out {tmp_path / 'run'}") == 2
    assert "action 0 only repeats number 0 of its own observation" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()
    assert run(f"inspect {data}") == 0
    assert "only repeats" in capsys.readouterr().out


def test_the_position_of_a_goal_is_a_command_even_if_it_moves():
    episodes = []
    for goal in np.cumsum(np.random.normal(0, 0.1, (8, 40)), 1):
        hand = [0.0]
        for at in goal[:-1]:
            hand.append((hand[-1] + at) / 2)
        episodes.append(ext.Episode(np.c_[hand, goal], goal[:-1, None]))
    assert clone_of(episodes).position_targets == {0: 1}


# History and noise


@pytest.mark.parametrize("sees_velocity", [True, False])
def test_history_is_read_only_where_the_observation_lacks_it(sees_velocity):
    episodes = [replace(one, obs=one.obs[:, : 1 + sees_velocity]) for one in swings()]
    assert clone_of(episodes).findings.history != sees_velocity


def test_a_missing_velocity_is_found_although_the_last_action_tells_nearly_as_much():
    def swing():
        states, act = [np.random.uniform(-1, 1, 2)], []
        for _ in range(40):
            (x, v), push = states[-1], np.tanh(3 * states[-1][1])
            v += 0.2 * (-0.2 * push - x) + np.random.normal(0, 0.15)
            states.append([x + 0.2 * v, v])
            act.append([push])
        return ext.Episode(np.float32(states)[:, :1], np.float32(act))

    assert clone_of([swing() for _ in range(24)]).findings.history


def test_smooth_motion_alone_brings_no_history():
    def drift():
        act = np.convolve(np.random.randn(80), np.ones(20) / 20, "valid")[:, None]
        return ext.Episode(np.cumsum(np.r_[[[0]], act], 0), act)

    assert not clone_of([drift() for _ in range(24)]).findings.history


def test_history_starts_anew_with_each_episode_also_in_an_export(tmp_path):
    def coasting(speed):
        x = np.random.uniform(-1, 1) + 0.05 * speed * np.arange(12)
        return ext.Episode(np.c_[x, 0 * x + 1], 2 + np.r_[0, np.full(10, speed)][:, None])

    episodes = [coasting(speed) for speed in np.random.uniform(-1, 1, 40)]
    clone = clone_of(episodes, Line().action_space, 200, history=True, head="regression", chunk_size=1)
    agent = ext.Agent(clone)
    for _ in range(2):
        agent.reset()
        actions = [agent.act(np.float32([x, 1]))[0] for x in (0.3, 0.34, 0.3)]
        np.testing.assert_allclose(actions, [2, 2.8, 1.2], atol=0.25)
    clone.save(tmp_path / "clone.pt")
    ext.export(tmp_path / "clone.pt", tmp_path / "clone.onnx")
    assert_plays_as_its_agent(tmp_path / "clone.onnx", agent, Line())


@pytest.mark.parametrize("tremor", [0, 0.5])
def test_input_noise_and_dropout_are_left_out_where_they_would_blur_clean_data(tremor):
    episodes = []
    for hand, goal in np.random.uniform(-1, 1, (40, 2, 2)):
        obs, act = [np.r_[hand, goal]], []
        for _ in range(30):
            act.append(np.clip(3 * (goal - obs[-1][:2]), -1, 1) + tremor * np.random.randn(2))
            obs.append(np.r_[obs[-1][:2] + 0.1 * act[-1], goal])
        episodes.append(ext.Episode(np.array(obs), np.array(act)))
    clone = clone_of(episodes)
    assert (bool(clone.input_noise.any()), clone.dropout) == (bool(tremor), 0.5 if tremor else 0)


@given(order=st.permutations(range(3)))
def test_the_findings_do_not_depend_on_the_order_of_the_columns(order):
    np.random.seed(0)
    episodes = [replace(one, obs=np.c_[one.obs, wrapped(3 + one.obs[:, :1])]) for one in reaches(8)]
    clone = clone_of([replace(one, obs=one.obs[:, order]) for one in episodes], Box(-4, 4, (1,)), width=4)
    assert list(clone.findings.angles) == [order.index(2)]
    assert clone.position_targets == {0: order.index(0)}


def test_a_new_run_from_saved_weights_keeps_their_bounds(tmp_path):
    def data(high):
        observations = np.float32(np.random.uniform(-1, high, (20, 20, 1)))
        return ext.Episodes(ext.Episode(obs, -100 * obs) for obs in observations)

    options, obs = {"progress": False, "policy": {"width": 8, "head": "regression"}}, np.float32([0.5])
    first = ext.train("bc", data=data(1), out=tmp_path / "a", steps=50, **options).agent
    options["policy"]["lr"] = 1e-9
    second = ext.train(
        "bc", data=data(0.6), out=tmp_path / "b", init=tmp_path / "a", steps=1, **options
    ).agent
    assert second.act(obs) == pytest.approx(first.act(obs), abs=0.01)


def test_a_network_of_ones_own_keeps_its_shapes_whatever_is_found():
    episodes = [ext.Episode(turning(), np.random.randint(3, size=60)) for _ in range(8)]
    clone = clone_of(episodes, Discrete(3), 2, network=torch.nn.Linear(4, 3), width=256)
    assert (clone.samplings, clone.findings.quaternions) == ([("regression", 1, 1)], [])


def test_a_choice_is_played_one_at_a_time_where_the_next_cannot_be_foreseen():
    observations = np.random.uniform(-1, 1, (12, 40, 1))
    clone = clone_of([ext.Episode(obs, 1 * (obs[:, 0] > 0)) for obs in observations], Discrete(2))
    assert clone.sampling == ("regression", 1, 1)


def test_the_probe_of_few_wide_rows_is_the_ridge_regression_of_all_features():
    """Rows that are repeated change no fit, and make it one of many rows."""
    inputs, targets, tested = torch.randn(24, 40), torch.randn(24, 2), torch.arange(24) < 6
    repeated = held_out_errors(inputs.repeat(10, 1), targets.repeat(10, 1), tested.repeat(10))
    torch.testing.assert_close(held_out_errors(inputs, targets, tested), repeated[:6], rtol=1e-3, atol=1e-3)
