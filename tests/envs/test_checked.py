"""Whatever form an environment gives its values in, a learner sees the same or is told why not."""

import tempfile
from functools import cache, partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict
from hypothesis import given, settings
from hypothesis import strategies as st
from tianshou.data import Collector
from tianshou.env import DummyVectorEnv

import tianshou_ext as ext
from tests.cases import same, weights
from tests.commands import SHORT, run
from tianshou_ext.host.buffer import PrioritizedBuffer
from tianshou_ext.runs.resume.replay import ReplayFiles

BRIEF = f"{SHORT} --final-episodes 1 --eval-episodes 1 --eval-every 99 --n-envs 2 --steps 16 --batch-size 8"
ARRAYS = {
    "float32": np.float32,
    "float64": np.float64,
    "list": lambda x: np.float64(x).tolist(),
    "tensor": torch.tensor,
    "batched": lambda x: np.float32([x]),
}
STARTS = ARRAYS | {"int64": np.int64, "uint8": np.uint8}
REWARDS = {"float": float, "array": lambda x: np.float32([x]), "tensor": lambda x: torch.tensor([x])}
FLAGS = {"bool": bool, "int": int, "array": lambda x: np.array([x]), "tensor": lambda x: torch.tensor([x])}
INFOS = {
    "none": lambda t: {},
    "word": lambda t: {"cause": "limit" if t == 3 else 0},
    "fraction": lambda t: {"distance": t / 2 if t > 1 else 0},
    "growing": lambda t: {"contacts": np.zeros(t), "tasks": ["kettle"] * t},
    "nested": lambda t: {"episode": {"return": 1.0} if t == 2 else 0},
    "number key": lambda t: {1: 2},
}


class Walk(gym.Env):
    """Its values are multiples of 1/8, which every float type holds. The arguments choose their forms."""

    action_space = Box(-1, 1, (1,))

    def __init__(
        self, nested=False, reuse=False, start="float32", obs="float32", rew="float", flag="bool", info="none"
    ):
        self.observation_space = Dict(at=Box(-9, 9, (2,))) if nested else Box(-9, 9, (2,))
        self.nested, self.reuse = nested, reuse
        self.start, self.obs, self.rew, self.flag = STARTS[start], ARRAYS[obs], REWARDS[rew], FLAGS[flag]
        self.info, self.own_dict, self.own_array = INFOS[info], {}, np.zeros(2, np.float32)

    def observe(self, form):
        self.own_array[:] = self.x, self.t / 8
        array = self.own_array if self.reuse and form is np.float32 else form(self.own_array.tolist())
        self.own_dict["at"] = array
        return (self.own_dict if self.reuse else {"at": array}) if self.nested else array

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.t = 1.0, 0
        return self.observe(self.start), self.info(0)

    def step(self, action):
        self.x, self.t = self.x + round(4 * float(action[0])) / 8, self.t + 1
        action *= not self.reuse
        flags = self.flag(self.x < 0.5), self.flag(self.t == 4)
        return self.observe(self.obs), self.rew(-self.x), *flags, self.info(self.t)


@cache
def trained_weights(recipe, **forms):
    with tempfile.TemporaryDirectory() as out, pytest.MonkeyPatch.context() as patch:
        patch.setitem(globals(), "chosen", partial(Walk, **forms))
        assert run(f"train {recipe} --env {__name__}:chosen {BRIEF} --out {out}") == 0
        return weights(ext.load(out))


def forms(**choices):
    named = {name: st.sampled_from(list(options)) for name, options in choices.items()}
    return st.fixed_dictionaries(named | {"reuse": st.booleans()})


@pytest.mark.slow
@settings(max_examples=10)
@given(
    st.sampled_from(["sac", "ppo --rollout-steps 4"]),
    st.booleans(),
    forms(start=STARTS, obs=ARRAYS, rew=REWARDS, flag=FLAGS, info=INFOS),
)
def test_any_mix_of_forms_trains_to_the_weights_of_the_clean_environment(recipe, nested, chosen):
    assert same(trained_weights(recipe, nested=nested, **chosen), trained_weights(recipe, nested=nested))


def collected(new_env, buffer=None, steps=24):
    """With a stock collector, at random."""
    env = new_env()
    policy = ext.SACPolicy(observation_space=env.observation_space, action_space=env.action_space)
    buffer = ext.UniformVectorReplayBuffer(48, 2) if buffer is None else buffer
    collector = Collector(policy, DummyVectorEnv([new_env] * 2), buffer)
    Walk.action_space.seed(0)
    collector.collect(n_step=steps, random=True, reset_before_collect=True)
    return collector


def columns(buffer):
    rows = buffer[buffer.sample_indices(0)]
    observations = [obs if isinstance(obs, np.ndarray) else obs.at for obs in (rows.obs, rows.obs_next)]
    return [column.tolist() for column in (*observations, rows.rew, rows.terminated, rows.truncated)]


@pytest.mark.filterwarnings("ignore:.*different shape")
@given(
    st.booleans(),
    st.booleans(),
    forms(
        start=["float32", "float64", "int64", "uint8"],
        obs=["float32", "float64"],
        rew=REWARDS,
        flag=FLAGS,
        info=["none", "word", "fraction", "growing", "nested"],
    ),
)
def test_our_buffer_under_a_stock_collector_stores_the_same_or_names_the_wrapper(nested, prioritized, chosen):
    buffer = PrioritizedBuffer(48, 2, alpha=0.6, beta=0.4) if prioritized else None
    clean, odd = columns(collected(partial(Walk, nested)).buffer), partial(Walk, nested, **chosen)
    if nested and chosen["reuse"]:
        with pytest.raises(ext.InputError, match="CheckedEnv"):
            collected(odd, buffer)
    else:
        assert columns(collected(odd, buffer).buffer) == clean
    assert columns(collected(lambda: ext.CheckedEnv(odd())).buffer) == clean


@pytest.mark.filterwarnings("ignore:.*different shape")
@pytest.mark.parametrize(
    ("info", "kept"),
    [
        ("fraction", {"distance": [0, 1, 1.5]}),
        ("word", {"cause": [0, 0, "limit"]}),
        ("growing", {}),
        ("nested", {}),
    ],
)
def test_the_buffer_and_its_files_keep_the_info_that_can_be_stored(info, kept, tmp_path):
    buffer, loaded = (ext.UniformVectorReplayBuffer(48, 2) for _ in range(2))
    files, collector = (
        ReplayFiles(tmp_path, buffer),
        collected(partial(Walk, start="int64", info=info), buffer, 2),
    )
    for step in (1, 2):
        files.save(step, added=2)
        collector.collect(n_step=2, random=True)
    ReplayFiles(tmp_path, loaded).load(files.save(3, added=2))
    assert columns(loaded) == columns(buffer)
    assert set(buffer.info.keys()) == {"env_id", *kept}
    for one in (buffer, loaded):
        assert {key: one.info[key][:3].tolist() for key in kept} == kept


class Returns(gym.Env):
    observation_space = Dict(x=Box(-1, 1, (2,)), pixel=Box(0, 255, (1,), np.uint8), unread=Box(-1, 1, (1,)))
    action_space = Walk.action_space

    def __init__(self, **changes):
        self.changes = changes

    def reset(self, *, seed=None, options=None):
        return {"x": [0, 0], "pixel": [7.0], "unread": [np.nan]}, {}

    def step(self, action):
        obs = self.reset()[0] | {key: self.changes[key] for key in self.changes.keys() & {"x", "pixel"}}
        step = {"obs": obs, "reward": 0, "terminated": False, "truncated": False, "info": {}}
        if self.changes.get("slow"):
            raise TimeoutError
        return self.changes.get("all", [self.changes.get(name, value) for name, value in step.items()])


def test_values_take_their_spaces_types_and_info_keeps_what_is_read():
    info = {"is_success": np.nan, "goal": torch.ones(1), "other": 1}
    obs, *rest = ext.CheckedEnv(Returns(info=info), ["x", "pixel"], ["goal"]).step(np.zeros(1))
    assert (obs["x"].dtype, obs["pixel"].dtype, obs["pixel"][0]) == (np.float32, np.uint8, 7)
    assert rest == [0.0, False, False, {"is_success": False, "goal": np.ones(1)}]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"x": [0, np.nan]}, "observation 'x' holds NaN"),
        ({"x": [0, 1e300]}, r"observation 'x' holds 1e\+300, but its space is float32"),
        ({"x": [0, 0, 0]}, r"observation 'x' has shape \(3,\), but its space has \(2,\)"),
        ({"x": ["0", "1"]}, "observation 'x' must be numeric"),
        ({"pixel": [0.5]}, "observation 'pixel' holds 0.5, but its space is uint8"),
        ({"pixel": [300]}, "observation 'pixel' holds 300"),
        ({"obs": {"x": [0, 0]}}, "observation lacks 'pixel'"),
        ({"obs": np.zeros(3)}, "observation is ndarray, but its space is a Dict"),
        ({"reward": None}, "reward must be numeric, not None"),
        ({"reward": np.inf}, "reward is inf"),
        ({"reward": [1, 2]}, "reward must be one number"),
        ({"terminated": np.nan}, "terminated is nan"),
        ({"info": None}, "info must be a dict"),
        ({"info": {"success": "no"}}, r"info\['success'\] must be numeric"),
        ({"all": (0, 0, False, {})}, r"step must return \(obs, reward, terminated, truncated, info\)"),
        ({"slow": True}, r"step raised TimeoutError \(.*test_checked.py, line \d+\)"),
    ],
)
def test_a_value_that_does_not_fit_is_refused_with_its_cause(changes, cause):
    with pytest.raises(ext.InputError, match=f"^the environment's {cause}"):
        ext.CheckedEnv(Returns(**changes), ["x", "pixel"]).step(np.zeros(1))


@pytest.mark.parametrize("workers", ["inline", "subprocess"])
def test_a_refusal_is_one_line_wherever_the_environment_runs(workers, tmp_path, capfd):
    env = f"""--env {__name__}:Returns --env-kwargs '{{"reward": null}}' --policy.obs_keys [x]"""
    assert run(f"train sac {env} {BRIEF} --env-workers {workers} --out {tmp_path}") == 2
    assert capfd.readouterr().err == "error: the environment's reward must be numeric, not None\n"


def test_the_largest_float_is_no_bound():
    largest = np.finfo(np.float32).max
    spaces = {"observation_space": Box(-1, 1, (2,)), "action_space": Box(-largest, largest, (1,))}
    for kind in (ext.SACPolicy, ext.TDMPCPolicy):
        with pytest.raises(ext.InputError, match="bounded"):
            kind(**spaces)
    assert ext.ObjectCentricPPOPolicy(**spaces).map_action(np.float32([[3]])) == 3


@pytest.mark.parametrize("dtype", [np.int64, np.uint64, np.int8])
def test_the_widest_integer_space_is_saved_whole(dtype, tmp_path):
    space = Box(np.iinfo(dtype).min, np.full(2, np.iinfo(dtype).max, dtype), dtype=dtype)
    ext.SACPolicy(observation_space=space, action_space=Walk.action_space).save(tmp_path / "policy.pt")
    assert ext.load(tmp_path / "policy.pt").observation_space.high.tolist() == space.high.tolist()


class WithGoal(Walk):
    """Its goal is fixed in an episode, and is first given as float32, which cannot hold it."""

    def __init__(self):
        super().__init__()
        self.observation_space = Dict(at=self.observation_space, goal=Box(-9, 9, (1,)))

    def observe(self, form):
        self.goal = self.np_random.random(1) if self.t == 0 else self.goal
        return {"at": super().observe(form), "goal": self.goal.astype("f4" if self.t < 2 else "f8")}

    def step(self, action):
        obs, reward, *_, info = super().step(action)
        return obs, reward, False, self.t == 6, info


def test_a_part_that_stands_still_is_not_taken_for_a_reused_one():
    assert len(collected(WithGoal).buffer) == 24
