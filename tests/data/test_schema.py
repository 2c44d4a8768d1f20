"""Between training and use, columns and cameras are put right, or refused by name. Variation passes."""

import json
from dataclasses import dataclass, field

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict
from hypothesis import given, settings
from hypothesis import strategies as st

from tianshou_ext import Episode, Episodes, InputError, load_episodes
from tianshou_ext.data.episodes.matching import Matched, check_env, in_order_of, schema_of_env
from tianshou_ext.data.episodes.schema import Schema

HOME = {"pan": 0.9, "lift": -1.4, "elbow": 0.4, "height": 0.25}
CAMERAS = {"top": (40, 90, 160), "wrist": (170, 120, 60), "side": (90, 200, 90)}
DEGREES = 180 / np.pi


@dataclass
class Rig:
    """How an arm is wired: its joints in order, their labels and units, and each camera's true view."""

    joints: list = field(default_factory=lambda: list(HOME))
    labels: dict = field(default_factory=dict)
    scales: dict = field(default_factory=dict)
    cameras: dict = field(default_factory=lambda: {name: name for name in CAMERAS})
    fps: float = 30

    @property
    def names(self):
        return [self.labels.get(joint, joint) for joint in self.joints]

    def take(self, seed):
        rng, time = np.random.default_rng(seed), np.linspace(0, 1, 9)
        paths = {
            name: home + rng.normal(0, 0.01) + rng.uniform(0.1, 0.2) * time for name, home in HOME.items()
        }
        state = np.column_stack([paths[name] * self.scales.get(name, 1) for name in self.joints])
        seen = {name: (rng.integers(0, 20, (9, 8, 8, 3)) + CAMERAS[name]).astype("u1") for name in CAMERAS}
        return Episode(
            {"state": state} | {name: seen[view] for name, view in self.cameras.items()}, state[1:]
        )

    def record(self, seeds=(0, 1, 2)):
        episodes = Episodes(map(self.take, seeds))
        episodes.column_names, episodes.fps = {"obs/state": self.names, "act": self.names}, self.fps
        return episodes


class Arm(gym.Env):
    def __init__(self, rig, bound=np.inf):
        self.rig, self.action_space = rig, Box(-bound, bound, (len(rig.joints),), float)
        cameras = {name: Box(0, 255, (8, 8, 3), "u1") for name in rig.cameras}
        self.observation_space = Dict(cameras | {"state": self.action_space})
        names = {"observation_names": {"state": rig.names}, "action_names": rig.names}
        self.metadata = names | {"render_fps": rig.fps}

    def reset(self, *, seed=None, options=None):
        self.obs = {name: part[0] for name, part in self.rig.take(seed or 0).obs.items()}
        return self.obs, {}

    def step(self, action):
        self.sent = dict(zip(self.rig.joints, action, strict=True))
        return self.obs | {"state": action}, 0.0, False, False, {"human": action}


def trained(rig):
    return Schema.from_data(json.loads(json.dumps(Schema.of(rig.record()).to_data())))


@st.composite
def rewirings(draw):
    """The rig of the training, that of the use, and for a fault the word that its refusal must have."""
    before, after = Rig(), Rig(draw(st.permutations(list(HOME))))
    joint, (camera, other, _) = draw(st.sampled_from(list(HOME))), draw(st.permutations(list(CAMERAS)))
    match draw(st.sampled_from(["none", "rename", "drop", "rescale", "rate", "unplug", "relabel", "swap"])):
        case "none":
            return before, after, None
        case "rename":
            after.labels[joint] = "motor"
        case "drop":
            after.joints.remove(joint)
        case "rescale":
            draw(st.sampled_from([before, after])).scales[joint] = draw(st.sampled_from([DEGREES, 100, 1000]))
        case "rate":
            after.fps = draw(st.sampled_from([10, 15, 20, 50]))
            return before, after, "steps a second"
        case "swap":
            after.cameras |= {camera: other, other: camera}
            return before, after, camera
        case fault:
            view = after.cameras.pop(camera)
            after.cameras |= {"webcam": view} if fault == "relabel" else {}
            return before, after, camera
    return before, after, joint


@settings(max_examples=80, deadline=None, derandomize=True)
@given(rewirings(), st.integers(3, 99))
def test_a_rewired_rig_gives_the_clean_result_or_is_refused_by_name(rewiring, seed):
    before, after, fault = rewiring
    schema, arm, more = trained(before), Arm(after), after.record([seed, seed + 1])
    if fault:
        for use in (
            lambda: schema.match(more),
            lambda: before.record() + more,
            lambda: Matched(arm, schema).reset(seed=seed),
        ):
            with pytest.raises(InputError, match=fault):
                use()
        return
    clean = before.take(seed)
    for got in (schema.match(more)[0], (before.record() + more)[3]):
        np.testing.assert_equal(got.columns(), clean.columns())
    env = Matched(arm, schema, info_actions=["human"])
    np.testing.assert_equal(env.reset(seed=seed)[0], {name: part[0] for name, part in clean.obs.items()})
    obs, *_, info = env.step(clean.act[0])
    assert arm.sent == dict(zip(HOME, clean.act[0], strict=True))
    assert obs["state"].tolist() == info["human"].tolist() == clean.act[0].tolist()
    assert not check_env(schema, env)
    np.testing.assert_equal(in_order_of(arm, before.record([seed]))[0].columns(), more[0].columns())


def pushes(cube, unit, seed=0, push=0.0):
    """An arm goes to a cube that lies at `cube`, and pushes it a little."""
    rng, time = np.random.default_rng(seed), np.linspace(0, 1, 12)[:, None]
    episodes = []
    for _ in range(3):
        place, home = cube * rng.uniform(0.95, 1.05, 2), rng.normal([0.3, 0.2], 0.005)
        obs = unit * np.c_[home + time * (place - home), place + push * (time > 0.8)]
        episodes.append(Episode(obs, np.diff(obs[:, :2], axis=0)))
    return Episodes(episodes)


places = st.tuples(st.floats(-0.5, 0.5), st.floats(-0.5, 0.5)).map(np.array)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(places, places, st.sampled_from([1, 1000]), st.sampled_from([0, 0.01]))
def test_a_cube_somewhere_else_is_never_refused(first, second, unit, push):
    schema, more = Schema.of(pushes(first, unit, push=push)), pushes(second, unit, 1, push)
    assert schema.match(more) is more
    schema.check_start(more[0].obs[0])


def test_a_refusal_names_the_units():
    degrees = Rig(scales=dict.fromkeys(HOME, DEGREES))
    with pytest.raises(InputError, match=r"'pan' of obs/state starts at 51.* degrees in place of radians"):
        Matched(Arm(degrees), trained(Rig())).reset()
    with pytest.raises(InputError, match=r"'pan' of obs/state is bounded by -3\.142 to 3\.142"):
        check_env(trained(degrees), Arm(Rig(), bound=np.pi))


def test_a_dark_room_is_no_swap():
    obs = {name: part[0] for name, part in Rig().take(5).obs.items()}
    trained(Rig()).check_start(obs | {name: obs[name] // 4 for name in CAMERAS})


def test_a_schema_holds_no_recorded_number():
    episodes = Rig().record([0])
    text = json.dumps(Schema.of(episodes).to_data())
    assert not any(f"{value:.6f}"[:-1] in text for value in episodes[0].obs["state"].ravel())


def test_either_declared_rate_may_be_the_true_one():
    arm = Arm(Rig(fps=60))
    with pytest.raises(InputError, match="60 steps a second, and the training data 30"):
        check_env(trained(Rig()), arm)
    assert schema_of_env(arm).fps == 60
    arm.dt = 1 / 30
    assert not check_env(trained(Rig()), gym.Wrapper(arm))
    assert schema_of_env(arm).fps is None


def test_declared_names_must_be_those_of_columns():
    arm = Arm(Rig())
    arm.action_space = gym.spaces.Discrete(4)
    assert schema_of_env(arm).parts["act"].names is None
    arm.metadata["observation_names"] = {"state": ["pan", "lift"]}
    with pytest.raises(InputError, match="give each column a name of its own"):
        schema_of_env(arm)


def test_a_policy_without_data_knows_its_environments_names():
    schema = schema_of_env(Arm(Rig()), ["state"])
    orders = check_env(schema, Arm(Rig(list(HOME)[::-1], cameras={})))
    assert orders == {"obs/state": [3, 2, 1, 0], "act": [3, 2, 1, 0]}


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        (Rig(scales={"lift": DEGREES}), r"'lift' of obs/state is .* in 2\.npz, but is .* in 0\.npz"),
        (Rig(fps=10), r"2\.npz has 10 steps a second, and 0\.npz 30"),
        (Rig(cameras={"top": "wrist", "wrist": "top", "side": "side"}), r"swapped in 2\.npz"),
    ],
)
def test_one_odd_file_among_many_is_named(odd, message, tmp_path):
    rigs = [Rig(), Rig(list(HOME)[::-1]), odd, Rig()]
    for seed, rig in enumerate(rigs):
        rig.record([seed]).save(tmp_path / f"{seed}.npz")
    with pytest.raises(InputError, match=message):
        load_episodes(tmp_path)
    (tmp_path / "2.npz").unlink()
    np.testing.assert_equal(load_episodes(tmp_path)[1].columns(), Rig().take(1).columns())
