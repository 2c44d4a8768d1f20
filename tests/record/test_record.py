"""What `record` writes, read back by us and by Minari, through crashes and appends."""

import json
import os
import shutil
import signal
from functools import partial
from pathlib import Path

import gymnasium as gym
import minari
import numpy as np
import pytest
from gymnasium import spaces

import tianshou_ext as ext
from tests.commands import exit_status, forked, run
from tests.record.stand_ins import go_right
from tests.tasks import CameraLine, Line
from tianshou_ext.data.formats import minari_writer
from tianshou_ext.nn.observations import leaves

RECORD = "record --env tests.tasks:Line --person tests.record.stand_ins:go_right --out demos"


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Echo(gym.Env):
    """Gives random observations, and keeps them and the actions."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space, self.seen, self.taken = (
            observation_space,
            action_space,
            [],
            [],
        )

    def observe(self):
        self.seen.append(self.observation_space.sample())
        return self.seen[-1]

    def reset(self, *, seed=None, options=None):
        return self.observe(), {}

    def step(self, action):
        self.taken.append(action)
        return self.observe(), 0.5, False, len(self.taken) == 3, {}


BOX = spaces.Box(-1, 1, (2,))


def numbers(tree):
    parts = [tree[key] for key in sorted(tree)] if isinstance(tree, dict) else tree
    return np.concatenate(list(map(numbers, parts))) if isinstance(tree, dict | tuple) else np.ravel(tree)


@pytest.mark.parametrize(
    ("observed", "acted"),
    [
        (BOX, BOX),
        (spaces.Box(0, 255, (8, 6, 3), np.uint8), spaces.Discrete(3, start=-1)),
        (spaces.Dict(arm=spaces.Dict(x=BOX), grid=spaces.Box(0, 1, (2, 3))), spaces.MultiBinary(2)),
        (CameraLine.observation_space, spaces.Dict(grip=spaces.Discrete(2), move=BOX)),
        (spaces.Tuple((BOX, spaces.Discrete(4))), spaces.Tuple((BOX, spaces.Discrete(2)))),
    ],
)
def test_every_number_is_read_back(observed, acted):
    env = Echo(observed, acted)
    ext.record("demos", env=lambda: env, person=lambda _: acted.sample(), episodes=1)
    (episode,) = ext.load_episodes("demos")
    assert [numbers({path: x[t] for path, x in leaves(episode.obs).items()}).tolist() for t in range(4)] == [
        numbers(obs).tolist() for obs in env.seen
    ]
    assert episode.act.reshape(3, -1).tolist() == [numbers(act).tolist() for act in env.taken]
    assert (episode.rew.tolist(), episode.terminated, episode.success) == ([0.5] * 3, False, None)


def test_minari_reads_the_set_and_makes_its_environment(monkeypatch):
    push = {
        "env": "Pendulum-v1",
        "env_kwargs": {"g": 5.0, "max_episode_steps": 6},
        "person": lambda obs: obs[2:],
    }
    ext.record("swings-v0", **push, episodes=2)
    ext.record("swings-v0", **push, episodes=1)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path.cwd()))
    dataset = minari.load_dataset("swings-v0")
    assert (dataset.spec.total_episodes, dataset.total_steps) == (3, 18)
    env = dataset.recover_environment()
    for episode, metadata in zip(dataset, dataset.storage.get_episode_metadata(range(3)), strict=True):
        again = [env.reset(seed=metadata["seed"])[0], *(env.step(act)[0] for act in episode.actions)]
        assert np.array_equal(again, episode.observations)
        assert episode.truncations.tolist() == [False] * 5 + [True]
        assert episode.infos["is_intervention"].tolist() == [False] * 7
    ours = ext.load_episodes("swings-v0")
    assert (ours.env, ours.fps) == (("Pendulum-v1", {"g": 5.0, "max_episode_steps": 6}), None)


def test_recording_again_appends_with_new_starts(capsys):
    assert run(f"{RECORD} --episodes 2") == run(f"{RECORD} --episodes 3") == 0
    assert "3 episodes of " in (out := capsys.readouterr().out)
    assert out.endswith("the set has 5\n")
    assert len({float(one.obs[0, 0]) for one in ext.load_episodes("demos")}) == 5
    assert run(f"{RECORD} --seed 7 3") == 0
    starts = [one.obs[0, 0] for one in ext.load_episodes("demos")][-2:]
    assert starts == [Line().reset(seed=seed)[0][0] for seed in (7, 3)]


class Judge:
    """Goes right for two steps, and then gives the next of its verdicts."""

    def __init__(self, *verdicts):
        self.verdicts = iter(verdicts)

    def reset(self):
        self.answers = iter([[3.0], [3.0], next(self.verdicts)])

    def __call__(self, obs):
        return next(self.answers)


def test_a_verdict_ends_an_episode_and_a_discarded_one_is_not_counted():
    result = ext.record("demos", env=Line, person=Judge("failure", "discard", "success"), episodes=2)
    assert (result.successes, result.discarded, result.lengths) == ([False, True], 1, [2, 2])
    failed, succeeded = data = ext.load_episodes("demos")
    assert (failed.success, failed.terminated, failed.rew.tolist()) == (False, False, [0, 0])
    assert (succeeded.success, succeeded.terminated, succeeded.rew.tolist()) == (True, True, [0, 1])
    data.save("saved.npz")
    assert [one.success for one in ext.load_episodes("saved.npz")] == [False, True]


def test_a_success_adds_no_reward_to_a_task_that_pays():
    ext.record("demos", env=partial(Echo, BOX, Line().action_space), person=Judge("success"), episodes=1)
    assert ext.load_episodes("demos")[0].rew.tolist() == [0.5, 0.5]


def test_gym_hils_buttons_discard_and_confirm():
    class Buttons(Line):
        infos = iter([{"rerecord_episode": True}, {"succeed": False, "next.success": True}])

        def step(self, action):
            return self.observe(), 0.0, True, False, next(self.infos)

    result = ext.record("demos", env=Buttons, person=go_right, episodes=1)
    assert (result.discarded, result.successes) == (1, [True])


def kill_at(module, name, call):
    function, calls = getattr(module, name), iter(range(1, 1000))

    def fatal(*args, **kwargs):
        if next(calls) == call:
            os.kill(os.getpid(), signal.SIGKILL)
        return function(*args, **kwargs)

    setattr(module, name, fatal)


@pytest.mark.parametrize(
    ("moment", "kept"),
    [
        ((Line, "step", 9), 1),
        ((minari_writer, "write_text", 1), 0),
        ((minari_writer.MinariWriter, "_write_draft", 4), 2),
        ((os, "fsync", 4), 1),
        ((minari_writer, "write_text", 3), 3),
    ],
)
def test_a_crash_loses_at_most_the_open_episode(moment, kept):
    assert exit_status(forked(f"{RECORD} --episodes 3", partial(kill_at, *moment))) == -signal.SIGKILL
    assert not kept or len(ext.load_episodes("demos")) == kept
    assert run(f"{RECORD} --episodes {4 - kept}") == run(f"{RECORD} --episodes 4 --out whole") == 0
    mended, whole = (minari.MinariDataset(f"{name}/data") for name in ("demos", "whole"))
    assert (mended.total_episodes, mended.total_steps) == (4, whole.total_steps)
    assert [one.observations.tolist() for one in mended] == [one.observations.tolist() for one in whole]


def test_a_signal_stops_the_actions_and_closes_the_environment(monkeypatch, capsys):
    events, step = [], Line.step

    def signalling(self, action):
        events.append("step")
        if len(events) == 9:
            signal.raise_signal(signal.SIGTERM)
        return step(self, action)

    monkeypatch.setattr(Line, "step", signalling)
    monkeypatch.setattr(Line, "close", lambda _: events.append("close"))
    assert run(RECORD) == 128 + signal.SIGTERM
    assert events == ["step"] * 9 + ["close"]
    assert "recording again appends" in capsys.readouterr().err
    assert len(ext.load_episodes("demos")) == 1


def named_line(names=("x", "one"), fps=10, high=3.0):
    env = Line()
    env.metadata, env.action_space = (
        {"observation_names": names, "render_fps": fps},
        spaces.Box(1.0, high, (1,)),
    )
    return env


def files():
    return {path: path.read_bytes() for path in Path("demos/data").rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (CameraLine, r"other columns: its obs is float32 \(2,\) of x, one, and the environment's absent"),
        (partial(named_line, names=("one", "x")), "of x, one, and the environment's .* of one, x"),
        (partial(named_line, fps=30), "30 steps a second, and the data set demos 10"),
        (partial(named_line, high=4.0), "other bounds"),
    ],
)
def test_another_task_is_not_appended(env, message):
    ext.record("demos", env=named_line, person=go_right, episodes=1)
    data, before = ext.load_episodes("demos"), files()
    assert (data.column_names, data.fps) == ({"obs": ["x", "one"]}, 10)
    with pytest.raises(ext.InputError, match=message):
        ext.record("demos", env=env, person=pytest.fail)
    assert files() == before


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda: shutil.rmtree("demos/data/0"), "has been taken out"),
        (lambda: Path("demos/data/metadata.json").write_text("{"), "damaged"),
        (lambda: Path("demos/data/1/metadata.json").unlink(), "damaged"),
        (lambda: Path("demos/data/metadata.json").write_text(json.dumps({"data_format": "hdf5"})), "Arrow"),
        (lambda: Path("demos/data/metadata.json").unlink(), "no Minari data set"),
    ],
)
def test_a_set_that_cannot_be_appended_to_is_left_alone(damage, message, capsys):
    assert run(f"{RECORD} --episodes 2") == 0
    damage()
    before = files()
    assert run(RECORD) == 2
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert files() == before


def test_one_process_records_at_a_time():
    with minari_writer.claimed(Path("demos")), pytest.raises(ext.InputError, match="another process"):
        ext.record("demos", env=Line, person=go_right)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"person": None}, "nobody would act"),
        ({"env": None}, "pass --env"),
        ({"person": "mouse"}, "keyboard, gamepad or module:function"),
        ({"person": "keyboard"}, "no display"),
        ({"person": "gamepad"}, "no gamepad is connected"),
        ({"person": lambda _: None}, "gave no action, and there is no policy"),
        ({"person": lambda _: [1, 2]}, "must give an action in Box"),
        ({"person": lambda _: [np.nan]}, "must give an action in Box"),
        ({"person": lambda _: 2, "env": "CartPole-v1"}, "must give an action in Discrete"),
        ({"person": lambda _: "done"}, "gave 'done'"),
        ({"person": lambda _: 1 / 0}, "the person's function raised ZeroDivisionError"),
        ({"person": lambda obs: "discard" if obs[0] > 0.5 else [3]}, "in a row were discarded"),
        ({"policy": "nowhere"}, "nowhere"),
        ({"episodes": 0}, "episodes must be"),
        ({"episodes": 3, "seed": [1, 2]}, "2 seeds were given, for 3"),
        ({"seed": -1}, "a seed must be"),
        ({"fps": 0}, "fps must be"),
        ({"env": named_line, "fps": 30, "robot": True}, "30 steps a second, and the robot 10"),
        ({"deterministic": True}, "needs --policy"),
        ({"position_targets": True}, "needs a keyboard or a gamepad"),
        ({"env_keys": {"win": "x"}}, "env_keys must name"),
        ({"env": partial(Echo, spaces.Sequence(BOX), BOX)}, "Minari cannot store"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_no_folder(options, message, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setattr("pygame._sdl2.controller.get_count", lambda: 0)
    with pytest.raises(ext.InputError, match=message) as refusal:
        ext.record("demos", **{"env": Line, "person": go_right} | options)
    assert "\n" not in str(refusal.value)
    assert not list(Path().iterdir())
