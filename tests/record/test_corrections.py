"""A person's take-overs and verdicts, from the recording into training."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tianshou_ext as ext
from tests.commands import run
from tests.record.stand_ins import go_right
from tests.tasks import Line
from tianshou_ext.algorithms.refine.report import describe_demonstrations
from tianshou_ext.data.sampling.corrections import shown_steps, stretches
from tianshou_ext.host.buffer import UniformVectorReplayBuffer

SMALL = {"steps": 150, "batch_size": 64, "progress": False}
SMALL["policy"] = {"width": 32, "lr": 1e-2, "head": "regression", "chunk_size": 1, "validation": 0}


def drift_left(obs):
    return [np.random.uniform(1, 1.2)]


class Rescuer:
    """Watches three steps, and then takes over to the end."""

    def reset(self):
        self.steps = 0

    def __call__(self, obs):
        self.steps += 1
        return [np.random.uniform(2.8, 3)] if self.steps > 3 else None


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With a clone that goes the wrong way, and its episodes: 6 alone, and 6 in which it is rescued."""
    folder = tmp_path_factory.mktemp("corrections")
    ext.record(folder / "wrong", env=Line, person=drift_left, episodes=6)
    ext.train("bc", data=folder / "wrong", out=folder / "clone", **SMALL)
    options = {"env": Line, "env_kwargs": {"limit": 20}, "policy": folder / "clone", "episodes": 6}
    assert ext.record(folder / "set", **options).successes == [False] * 6
    assert ext.record(folder / "set", **options, person=Rescuer).successes == [True] * 6
    return folder


def test_the_steps_of_a_takeover_are_marked_and_hold_the_persons_action(folder, capsys):
    data = ext.load_episodes(folder / "set")
    data.save(folder / "saved.npz")
    for episodes in (list(data), list(ext.load_episodes(folder / "saved.npz"))):
        assert all(one.takeover is None and (one.act < 2).all() for one in episodes[:6])
        for one in episodes[6:]:
            assert (
                one.takeover.tolist() == (one.act[:, 0] > 2).tolist() == [t >= 3 for t in range(one.n_steps)]
            )
    assert run(f"inspect {folder / 'set'}") == 0
    steps = sum(one.n_steps - 3 for one in episodes[6:])
    assert f"as a failure: 6\na person took over in 6 episodes, for {steps} steps" in capsys.readouterr().out


@pytest.mark.parametrize("is_marked", [True, False])
def test_a_clone_learns_the_takeovers_and_not_what_led_to_them(folder, tmp_path, is_marked):
    data = ext.load_episodes(folder / "set")
    data = data if is_marked else data.with_episodes(replace(one, takeover=None) for one in data)
    agent = ext.train("bc", data=data, out=tmp_path, **SMALL).agent
    assert (agent.act(np.float32([-0.2, 1]))[0] > 2.7) == is_marked


@pytest.mark.parametrize("assume_success", [False, True])
def test_the_refiner_takes_the_takeovers_as_demonstrations(folder, assume_success):
    data = ext.load_episodes(folder / "set")
    ext.train("bc", data=data, out=folder / "better", **SMALL)
    clone = ext.load(folder / "better")
    policy = ext.RefinePolicy(clone=clone, demonstrations=data, assume_success=assume_success)
    experience = policy.experience_of(UniformVectorReplayBuffer(10, 1))
    assert len(policy.demonstrations) == (6 if assume_success else 12)
    offsets = np.cumsum([0] + [len(one.act) for one in policy.demonstrations])[-7:]
    steered = [row for first, end in pairwise(offsets) for row in range(first + 3, end)]
    assert experience.human_rows.tolist() == steered
    assert describe_demonstrations(data, assume_success)["success"] == 0.5


def test_an_environments_own_takeover_is_marked_too(folder, tmp_path):
    class Pedal(Line):
        def step(self, action):
            pressed = self.t % 2 == 1
            *result, info = super().step(np.float32([3]) if pressed else action)
            return *result, info | {"pedal": pressed, "stick": [3]}

    keys = {"takeover": "pedal", "human_action": "stick"}
    ext.record(
        tmp_path / "set", env=Pedal, env_keys=keys, policy=ext.Agent.load(folder / "clone"), episodes=1
    )
    (episode,) = ext.load_episodes(tmp_path / "set")
    assert episode.takeover.tolist() == (episode.act[:, 0] == 3).tolist() == [False, True] * 6


def test_several_tasks_are_recorded_into_one_set_and_corrected_by_name(tmp_path):
    def make(task):
        return Line(goal={"near": 0.5, "far": 0.9}[task])

    for task, person in {"near": go_right, "far": drift_left}.items():
        ext.record(tmp_path / "set", env=make, person=person, task=task, episodes=3)
    ext.train("bc", data=tmp_path / "set", out=tmp_path / "both", **SMALL)
    options = {"env": make, "policy": tmp_path / "both", "episodes": 1}
    with pytest.raises(ext.InputError, match="must be told its task"):
        ext.record(tmp_path / "set", **options)
    for task in ("near", "far"):
        ext.record(tmp_path / "set", **options, person=Rescuer, task=task)
    *_, near, far = ext.load_episodes(tmp_path / "set")
    assert (near.task, far.task, near.obs.shape[1:]) == ("near", "far", (2,))
    assert near.act[0] > 2 > far.act[0]
    assert near.obs[-2, 0] < 0.5 <= near.obs[-1, 0]


def test_a_policy_is_held_to_the_environment_before_it_acts(folder, tmp_path):
    with pytest.raises(ext.InputError, match="obs has shape"):
        ext.record(tmp_path / "set", env="Pendulum-v1", policy=folder / "clone", person=go_right)
    assert not (tmp_path / "set").exists()


@pytest.mark.parametrize(
    ("verdicts", "paid", "shown"),
    [
        ([True, False], [0, 1], [True, False]),
        ([None, True], [0, 1], [False, True]),
        ([None, False], [0, 0], [True, False]),
        ([False, False], [0, 0], [True, True]),
    ],
)
def test_a_verdict_overrules_the_reward(verdicts, paid, shown):
    episodes = [
        ext.Episode(None, None, np.array([0, x]), success=one) for one, x in zip(verdicts, paid, strict=True)
    ]
    assert [steps.all() for steps in shown_steps(episodes)] == shown


@given(st.lists(st.booleans(), min_size=1, max_size=12))
def test_stretches_hold_each_shown_step_once_with_its_own_observations(flags):
    steps = np.arange(len(flags))
    episode = ext.Episode({"t": np.arange(len(flags) + 1)}, steps, steps, True)
    parts = stretches(episode, np.array(flags))
    assert [t for part in parts for t in part.act] == steps[flags].tolist()
    for part in parts:
        assert part.obs["t"].tolist() == [*part.rew, part.act[-1] + 1]
        assert part.terminated == (part.act[-1] == steps[-1])
